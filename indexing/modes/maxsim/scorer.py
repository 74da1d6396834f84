"""MaxSim search over a snapshot's shards, whichever codebooks they use."""

import sys
from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from lateshard.indexing.core.errors import InputError
from lateshard.indexing.core.vectors import ceiling_of
from lateshard.indexing.modes.maxsim.group import ShardGroup
from lateshard.indexing.modes.maxsim.pruning import likely_best
from lateshard.indexing.modes.maxsim.query import PackedQuery, prepare
from lateshard.indexing.modes.scorer import Scored, Selection, best_first, common


class MaxSimScorer:
    """A `Scorer`. `vectors` is float32 [query vectors, dimensions], and `token_ids` has one for each."""

    def __init__(
        self, groups: Sequence[ShardGroup], vectors: np.ndarray, token_ids: np.ndarray | None = None
    ) -> None:
        for group in groups:
            if vectors.shape[1] != group.codebook.dimensions:
                raise InputError(
                    f"The query's vectors have {vectors.shape[1]} dimensions, and the index's have "
                    f"{group.codebook.dimensions}. Encode both with the same model."
                )
        self.vectors = vectors
        self._token_ids = token_ids
        self._ranked: tuple[Selection | None, Scored] | None = None
        self.queries = [(group, prepare(vectors, group.codebook, group.router.radius)) for group in groups]

    @cached_property
    def ceiling(self) -> float:
        return ceiling_of(self.vectors)

    def top(self, count: int, allowed: Selection | None, exact: bool) -> Scored:
        if not exact:
            return self._top(count, allowed, exact)
        # A search that finds too few separate hits asks again, and one pass over the index serves each time.
        if self._ranked is None or self._ranked[0] is not allowed:
            self._ranked = allowed, self._top(sys.maxsize, allowed, exact)
        chunks, scores = self._ranked[1]
        return chunks[:count], scores[:count]

    def _top(self, count: int, allowed: Selection | None, exact: bool) -> Scored:
        found = [
            part for group, query in self.queries for part in self._found(group, query, count, allowed, exact)
        ]
        if len(found) == 1:
            return found[0]
        chunks = np.concatenate([np.zeros(0, np.int64), *(chunks for chunks, _ in found)])
        scores = np.concatenate([np.zeros(0, np.float32), *(scores for _, scores in found)])
        return best_first(chunks, scores, count)

    def _found(
        self, group: ShardGroup, query: PackedQuery, count: int, allowed: Selection | None, exact: bool
    ) -> Iterator[Scored]:
        chunks = np.flatnonzero(group.holds) if exact else group.long
        if len(chunks):
            chunks = chunks if allowed is None else chunks[allowed.mask[chunks]]
            yield best_first(chunks, group.score(query, chunks), count)
        if not exact:
            yield likely_best(group, query, self._token_ids, count, common(group.routed, allowed))

    def score(self, chunks: np.ndarray) -> np.ndarray:
        """Zero for a chunk that has no vectors."""
        chunks, scores = np.asarray(chunks, np.int64), np.zeros(len(chunks), np.float32)
        for group, query in self.queries:
            held = group.vector_counts(chunks) > 0
            scores[held] = group.score(query, chunks[held])
        return scores
