"""Why a hit scored as it did."""

from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from lateshard.indexing.corpus.chunking import Passage
from lateshard.indexing.search.hit import Contribution, HeatMap, Hit
from lateshard.indexing.search.options import Mode, SearchOptions
from lateshard.indexing.search.query import Query
from lateshard.indexing.search.snapshot import Snapshot

if TYPE_CHECKING:
    from lateshard.indexing.encoders.models import Models

Span = tuple[str, str | None, int, int]
"""A token, whether it lies in the "text" or the "title", and where in the passage."""


class Explainer:
    def __init__(
        self,
        snapshot: Snapshot,
        query: Query,
        scorers: Mapping[Mode, Any],
        options: SearchOptions,
        models: "Models",
    ) -> None:
        self._snapshot = snapshot
        self._query = query
        self._scorers = scorers
        self._options = options
        self._models = models

    def explain(self, hit: Hit, chunk: int, shares: Mapping[Mode, float]) -> None:
        """Fill in a hit. In hybrid search, `shares` is what each mode gave to its score."""
        explanation = []
        for mode in self._scorers:
            parts = {"maxsim": self._maxsim, "splade": self._splade, "bm25": self._bm25}[mode](hit, chunk)
            whole = sum(part.score for part in parts)
            for part in parts if mode in shares and whole else []:
                part.score *= shares[mode] / whole
            explanation += parts
        if self._options.explain:
            hit.explanation = explanation

    @cached_property
    def _query_tokens(self) -> list[tuple[str, bool]]:
        """Each query vector's name, and whether it is a mask token."""
        encoder, text, vectors = self._models.maxsim, self._query.text, self._query.vectors
        count = 0 if vectors is None else len(vectors)
        names = encoder.query_tokens(text) if encoder and text else []
        if not encoder or not text or len(names) != count:
            return [(str(place), False) for place in range(count)]
        written = len(encoder.checkpoint.query_tokenizer.query_inputs([text.strip()])[0])
        return [(name, place >= written) for place, name in enumerate(names)]

    def _maxsim(self, hit: Hit, chunk: int) -> list[Contribution]:
        found = self._scorers["maxsim"].matches(chunk)
        if found is None:
            return []
        scores, similarities, places = found
        spans: list[Any] = [(str(place), None, 0, 0) for place in places]
        if self._models.maxsim:
            tokens = self._models.maxsim.token_spans(Passage(hit.title, hit.text))
            spans = [tokens[place] for place in places]
        if self._options.heat_map:
            names = [name for name, _ in self._query_tokens]
            hit.heat_map = HeatMap(
                names, [span[0] for span in spans], similarities.astype(float).round(3).tolist()
            )

        # The best match, unless pruning passed over it: then the one that was scored.
        best = similarities.argmax(axis=1)
        passed_over = similarities.max(axis=1) - scores > 0.02 * np.abs(similarities).max()
        best[passed_over] = np.abs(similarities - scores[:, None]).argmin(axis=1)[passed_over]
        return [
            Contribution("maxsim", name, score, similarity=score, expansion=is_mask, **_place(hit, spans[at]))
            for (name, is_mask), score, at in zip(self._query_tokens, scores.tolist(), best, strict=True)
        ]

    def _splade(self, hit: Hit, chunk: int) -> list[Contribution]:
        terms, encoder = self._scorers["splade"].contributions(chunk), self._models.splade
        if encoder is None:
            return [Contribution("splade", str(term), score) for term, score in terms]
        limit = self._snapshot.manifest.settings.chunk_tokens
        spans = encoder.checkpoint.document_tokenizer.spans(Passage(hit.title, hit.text), limit)
        spelled = {
            span.token: span for span in sorted(spans, key=lambda span: (span.field == "text", -span.start))
        }
        asked = encoder.literal_terms(self._query.text or "")
        parts = []
        for (term, score), name in zip(terms, encoder.term_names([term for term, _ in terms]), strict=True):
            place = _place(hit, spelled[name]) if name in spelled else {}
            parts.append(
                Contribution("splade", name, score, expansion=not (place and term in asked), **place)
            )
        return parts

    def _bm25(self, hit: Hit, chunk: int) -> list[Contribution]:
        spelled: dict[int, tuple[str, Span]] = {}
        for field, text in (("text", hit.text), ("title", hit.title)):
            for term, name, start, end in self._snapshot.analyzer.spans(text):
                spelled.setdefault(term, (name, (text[start:end], field, start, end)))
        return [
            # Folding can join neighbouring characters, as with loose Hangul letters, and then no span is exact.
            Contribution("bm25", spelled[term][0], score, **_place(hit, spelled[term][1]))
            if term in spelled
            else Contribution("bm25", "", score)
            for term, score in self._scorers["bm25"].contributions(chunk)
        ]


def _place(hit: Hit, span: Span) -> dict[str, Any]:
    token, field, start, end = span
    if field is None:
        return {"match": token}
    shift = hit.start if field == "text" else 0
    return {"match": token, "field": field, "start": start + shift, "end": end + shift}
