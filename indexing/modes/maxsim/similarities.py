"""The terms of one chunk's MaxSim score: each query vector's similarity to each of the chunk's vectors.

They come from the scoring kernel's own 8-bit products, so each row's largest is that query vector's part of the score.
"""

from typing import NamedTuple

import numpy as np

from lateshard.indexing.core.native import kernel
from lateshard.indexing.modes.maxsim import codes, layout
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
        if group.holds[chunk]:
            products = _products(group.book, group.shard_table, query, chunk) * query.weights
            values = products[:, : len(scorer.vectors)] + scorer.vectors @ group.codebook.mean
            shard = group.shards[codes_of(group.shard_table, chunk)[0]]
            stored = codes.from_arrays(shard.arrays, shard.added).take(np.array([chunk - shard.first]))
            return Similarities(values.T, stored.vectors.columns.get("places", np.arange(len(values))))
    return None


def vector_counts(scorer: MaxSimScorer, chunks: np.ndarray) -> np.ndarray:
    counts = [
        sum(codes_of(group.shard_table, chunk)[2] for group, _ in scorer.queries if group.holds[chunk])
        for chunk in chunks.tolist()
    ]
    return np.array(counts, np.int64)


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
