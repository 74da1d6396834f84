"""Why a hit scored as it did."""

import re
from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from lateshard.indexing.chunking.chunker import Passage
from lateshard.indexing.search.hit import Contribution, HeatMap, Hit
from lateshard.indexing.search.options import Mode, SearchOptions
from lateshard.indexing.search.query import Query
from lateshard.indexing.search.snapshot import Snapshot

if TYPE_CHECKING:
    from lateshard.indexing.models.loaded import Models
    from lateshard.indexing.modes.maxsim.similarities import Comparer

Span = tuple[str, str | None, int, int]
"""A token, whether it lies in the "text" or the "title", and where in the passage."""

CONTRIBUTION_BYTES = 170
CELL_BYTES = 6
"""About what a contribution, and a cell of a heat map, take in JSON."""
SHARED_TERMS = 1024
"""However long the query, one chunk is taken to have no more of its terms than this."""

_STRETCH = re.compile(r".{1,16384}(?:\s|\Z)|.{16384}", re.DOTALL)
"""A title may be megabytes long, so it is analysed a stretch at a time. One ends at a space if it can."""


def explanation_sizes(
    snapshot: Snapshot, query: Query, scorers: Mapping[Mode, Any], options: SearchOptions, chunks: np.ndarray
) -> np.ndarray:
    """About how many bytes of JSON explaining each chunk would give."""
    rows = len(query.vectors) if "maxsim" in scorers and query.vectors is not None else 0
    terms = sum(min(len(scorer.terms), SHARED_TERMS) for mode, scorer in scorers.items() if mode != "maxsim")
    sizes = np.full(len(chunks), CONTRIBUTION_BYTES * (rows + terms) if options.explain else 0)
    if options.heat_map and rows:
        from lateshard.indexing.modes.maxsim.similarities import vector_count

        columns = np.array([vector_count(snapshot.maxsim, chunk) for chunk in chunks.tolist()], np.int64)
        sizes += CELL_BYTES * (rows + 1) * columns
    return sizes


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
        self._titles: dict[str, dict[int, tuple[str, Span]]] = {}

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

    @cached_property
    def _comparer(self) -> "Comparer":
        from lateshard.indexing.modes.maxsim.similarities import Comparer

        return Comparer(self._snapshot.maxsim, np.asarray(self._query.vectors))

    def _maxsim(self, hit: Hit, chunk: int) -> list[Contribution]:
        found = self._comparer.similarities(chunk)
        if found is None:
            return []
        similarities, places = found
        spans: list[Any] = [(str(place), None, 0, 0) for place in places]
        if self._models.maxsim:
            tokens = self._models.maxsim.token_spans(Passage(hit.title, hit.text))
            spans = [tokens[place] for place in places]
        if self._options.heat_map:
            names = [name for name, _ in self._query_tokens]
            hit.heat_map = HeatMap(
                names, [span[0] for span in spans], similarities.astype(float).round(3).tolist()
            )

        best, scores = similarities.argmax(axis=1), similarities.max(axis=1)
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
        if hit.title not in self._titles:
            self._titles[hit.title] = self._spelled(hit.title, "title")
        spelled = self._titles[hit.title] | self._spelled(hit.text, "text")
        return [
            # Folding can join neighbouring characters, as with loose Hangul letters, and then no span is exact.
            Contribution("bm25", spelled[term][0], score, **_place(hit, spelled[term][1]))
            if term in spelled
            else Contribution("bm25", "", score)
            for term, score in self._scorers["bm25"].contributions(chunk)
        ]

    def _spelled(self, text: str, field: str) -> dict[int, tuple[str, Span]]:
        """The name and the first place of each of the query's BM25 terms that a text has."""
        asked = set(self._scorers["bm25"].terms.tolist())
        spelled: dict[int, tuple[str, Span]] = {}
        for stretch in _STRETCH.finditer(text):
            for term, name, start, end in self._snapshot.analyzer.spans(stretch[0]):
                if term in asked and term not in spelled:
                    shift = stretch.start()
                    spelled[term] = name, (stretch[0][start:end], field, shift + start, shift + end)
            if len(spelled) == len(asked):
                break
        return spelled


def _place(hit: Hit, span: Span) -> dict[str, Any]:
    token, field, start, end = span
    if field is None:
        return {"match": token}
    shift = hit.start if field == "text" else 0
    return {"match": token, "field": field, "start": start + shift, "end": end + shift}
