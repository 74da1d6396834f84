"""MaxSim search over a snapshot's shards, whichever codebooks they use."""

import sys
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from lateshard.indexing.errors import InputError
from lateshard.indexing.maxsim import codes
from lateshard.indexing.maxsim.chunk_score import new_scratch, score_chunk
from lateshard.indexing.maxsim.family import Family
from lateshard.indexing.maxsim.layout import shard_of
from lateshard.indexing.maxsim.own import ceiling_of
from lateshard.indexing.maxsim.query import prepare
from lateshard.indexing.maxsim.table import new_table
from lateshard.indexing.search.scorer import Scored, best_first


class Matches(NamedTuple):
    parts: np.ndarray
    """Each query vector's part of a chunk's score."""
    similarities: np.ndarray
    """[query vectors, the chunk's vectors]"""
    places: np.ndarray
    """Which of the chunk's tokens each of its vectors stands for."""


class MaxSimScorer:
    """A `Scorer`. `vectors` is float32 [query vectors, dimensions]; `exact` governs `score` and `matches`."""

    def __init__(self, families: Sequence[Family], vectors: np.ndarray, exact: bool = False) -> None:
        for family in families:
            if vectors.shape[1] != family.codebook.dimensions:
                raise InputError(
                    f"The query's vectors have {vectors.shape[1]} dimensions, and the index's have "
                    f"{family.codebook.dimensions}. Encode both with the same model."
                )
        self._vectors = vectors
        self._exact = exact
        self._ranked: tuple[np.ndarray | None, Scored] | None = None
        self._queries = [(family, prepare(vectors, family.codebook, family.gain)) for family in families]

    @cached_property
    def ceiling(self) -> float:
        return ceiling_of(self._vectors)

    def top(self, count: int, allowed: np.ndarray | None, exact: bool) -> Scored:
        if not exact:
            return self._top(count, allowed, exact)
        # A search that finds too few separate hits asks again, and one pass over the index serves each time.
        if self._ranked is None or self._ranked[0] is not allowed:
            self._ranked = allowed, self._top(sys.maxsize, allowed, exact)
        chunks, scores = self._ranked[1]
        return chunks[:count], scores[:count]

    def _top(self, count: int, allowed: np.ndarray | None, exact: bool) -> Scored:
        found = [family.top(query, count, allowed, exact) for family, query in self._queries]
        if len(found) == 1:
            return found[0]
        chunks = np.concatenate([np.zeros(0, np.int64), *(chunks for chunks, _ in found)])
        scores = np.concatenate([np.zeros(0, np.float32), *(scores for _, scores in found)])
        return best_first(chunks, scores, count)

    def score(self, chunks: np.ndarray) -> np.ndarray:
        """Zero for a chunk that has no vectors."""
        scores = np.zeros(len(chunks), np.float32)
        for family, query in self._queries:
            held = family.holds[chunks]
            scores[held] = family.score(query, chunks[held], self._exact)
        return scores

    def matches(self, chunk: int) -> Matches | None:
        for family, query in self._queries:
            if not family.holds[chunk]:
                continue
            scratch, table = new_scratch(family.book, query), new_table(family.codebook, query)
            reach = family.reach(query, chunk, self._exact)
            score_chunk(family.book, family.shards, query, table, chunk, reach, scratch)
            products = np.nan_to_num(scratch.best, neginf=0) * query.weights
            parts = products[: len(self._vectors)] + self._vectors @ family.codebook.mean

            first, arrays = family.arrays[shard_of(family.shards, chunk)]
            stored = codes.from_arrays(arrays).take(np.array([chunk - first]))
            similarities = self._vectors @ codes.decompress(stored, family.codebook).T
            return Matches(parts, similarities, stored.columns.get("places", np.arange(stored.offsets[-1])))
        return None
