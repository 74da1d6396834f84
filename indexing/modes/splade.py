"""Learned sparse search: a SPLADE model's weights for terms, or a user's own."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from lateshard.indexing.core.errors import InputError
from lateshard.indexing.modes.explanation import (
    Contribution,
    Explanation,
    matching,
)
from lateshard.indexing.modes.mode import (
    Explaining,
    Query,
    VersionFiles,
)
from lateshard.indexing.modes.sparse.mode import SparseMode

if TYPE_CHECKING:
    import numpy as np

    from lateshard.indexing.chunking.chunker import Passage
    from lateshard.indexing.core.ragged import Ragged
    from lateshard.indexing.core.settings import IndexSettings, ModelPin
    from lateshard.indexing.models.loaded import Models
    from lateshard.indexing.modes.encoding import Chunks, Encoding
    from lateshard.indexing.modes.sparse.scorer import SparseScorer
    from lateshard.indexing.modes.sparse.splade_index import SpladeIndex
    from lateshard.indexing.storage.manifest import Manifest


class Splade(SparseMode["SpladeIndex"]):
    """An encoded query is its terms and their weights."""

    name = "splade"
    weight = 0.2
    merge_bytes = 48 << 20
    without_model = (
        "This index has no SPLADE model. Rebuild it with --splade, or pass your own `sparse` vector"
    )

    def model(self, settings: IndexSettings) -> ModelPin | None:
        return settings.splade

    def is_in(self, manifest: Manifest) -> bool:
        return bool(manifest.settings.splade or manifest.settings.sparse_step)

    def encode(self, chunks: Chunks, encoding: Encoding) -> Ragged | None:
        from lateshard.indexing.modes.sparse.weights import SPLADE_STEP, quantise
        from lateshard.indexing.sources.own import joined

        if encoder := encoding.models.splade:
            rows: Ragged | None = encoder.encode_documents(chunks.passages, encoding.advance, encoding.count)
        else:
            rows = joined(chunks.own, "terms", "weights")
        return rows and quantise(rows, encoding.models.settings.sparse_step or SPLADE_STEP)

    def own_query(self, manifest: Manifest, given: Mapping[str, Any]) -> tuple[Any, Any] | None:
        if (sparse := given["sparse"]) is None:
            return None
        if not isinstance(sparse, Mapping):
            raise InputError("`sparse` maps term ids to weights, as in {17: 1.2}.")
        if manifest.shards and not self.is_in(manifest):
            raise InputError(
                "This index holds no sparse vectors. Upsert documents with them, or search by text."
            )
        return [*sparse], [*sparse.values()]

    def encode_queries(self, texts: Sequence[str], models: Models) -> Sequence[Any]:
        return models.splade.encode_queries(texts) if models.splade else ()

    def open(self, version: VersionFiles, live: np.ndarray | None) -> SpladeIndex:
        from lateshard.indexing.modes.sparse.opening import PostingFiles
        from lateshard.indexing.modes.sparse.splade_index import SpladeIndex
        from lateshard.indexing.modes.sparse.weights import SPLADE_STEP

        step = version.manifest.settings.sparse_step or SPLADE_STEP
        files = PostingFiles(version, self.name)
        return SpladeIndex(files.arrays, files.chunk_base, step)

    def warm(self, opened: SpladeIndex) -> None:
        scorer = opened.scorer([0], [1.0])
        scorer.score(scorer.top(1, None, False)[0])
        if scorer.windows.ranked and scorer.windows.filled:
            scorer.likely_best(1, 0)  # Only a large index is pruned, and this one may grow.

    def scorer(self, opened: SpladeIndex, query: Query, statistics: None) -> SparseScorer:
        return opened.scorer(*query.encoded[self.name])

    def explain(
        self, opened: SpladeIndex, asked: Explaining, chunks: Sequence[tuple[int, Passage]]
    ) -> Iterator[Explanation]:
        for chunk, passage in chunks:
            yield Explanation(list(self._contributions(asked, asked.scorer.contributions(chunk), passage)))

    def _contributions(
        self, asked: Explaining, terms: list[tuple[int, float]], passage: Passage
    ) -> Iterator[Contribution]:
        encoder = asked.models.splade
        if encoder is None:
            yield from (Contribution(self.name, str(term), score) for term, score in terms)
            return
        spans = encoder.checkpoint.document_tokenizer.spans(passage, asked.models.settings.chunk_tokens)
        spelled = {
            span.token: span for span in sorted(spans, key=lambda span: (span.field == "text", -span.start))
        }
        literal = encoder.literal_terms(asked.query.text or "")
        for (term, score), name in zip(terms, encoder.term_names([term for term, _ in terms]), strict=True):
            match = matching(spelled[name]) if name in spelled else {}
            yield Contribution(self.name, name, score, expansion=not (match and term in literal), **match)
