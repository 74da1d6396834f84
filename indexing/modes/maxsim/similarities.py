"""The terms of one chunk's MaxSim score: each query vector's similarity to each of the chunk's vectors.

They come from the scoring kernel's own 8-bit products, so each row's largest is that query vector's part of the score.
"""

from typing import NamedTuple

import numpy as np

from lateshard.indexing.core.native import kernel
from lateshard.indexing.modes.maxsim import layout
from lateshard.indexing.modes.maxsim.chunk_score import decompress_run, new_scratch, raise_best
from lateshard.indexing.modes.maxsim.layout import codes_of
from lateshard.indexing.modes.maxsim.query import PackedQuery
from lateshard.indexing.modes.maxsim.scorer import MaxSimScorer


class Similarities(NamedTuple):
    values: np.ndarray
    """[query vectors, the chunk's vectors]"""
    places: np.ndarray
    """Which of the chunk's tokens each of its vectors stands for."""


def similarities(scorer: MaxSimScorer, chunk: int) -> Similarities | None:
    """None for a chunk that has no vectors."""
    for group, query in scorer.queries:
        if group.vector_counts(np.array([chunk])).any():
            products = _products(group.book, group.shard_table, query, chunk) * query.weights
            values = products[:, : len(scorer.vectors)] + scorer.vectors @ group.codebook.mean
            number, first, length, _, _ = codes_of(group.shard_table, chunk)
            places = group.shards[number].arrays.get("places")
            return Similarities(
                values.T, np.arange(length) if places is None else places[first : first + length]
            )
    return None


def vector_counts(scorer: MaxSimScorer, chunks: np.ndarray) -> np.ndarray:
    return sum((group.vector_counts(chunks) for group, _ in scorer.queries), np.zeros(len(chunks), np.int64))


@kernel
def _products(book: np.ndarray, shards: np.ndarray, query: PackedQuery, chunk: int) -> np.ndarray:
    """[the chunk's vectors, query vectors]: what `score_chunk` takes the maxima of."""
    number, first, length, _, _ = codes_of(shards, chunk)
    width, scratch = book[layout.WIDTH], new_scratch(book, query)
    products = np.empty((length, len(scratch.best)), np.float32)
    for at in range(length):
        scratch.best[:] = -np.inf
        decompress_run(book, shards[number], first + at, 1, scratch, width, book[layout.BITS])
        raise_best(query, width, 1, scratch)
        for vector in range(len(scratch.best)):
            products[at, vector] = scratch.best[vector]
    return products
