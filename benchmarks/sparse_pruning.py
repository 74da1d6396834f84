"""The default SPLADE search against `exact`, on real vectors and on those that suit pruning worst.

In those, each topic has 20 terms that rise and fall together.
"""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

import lateshard
from benchmarks.common import duration, print_table, quality, time_queries
from benchmarks.sparse_inputs import LARGE, SMALL, as_dicts, index_of, query_vectors
from tests.sparse.vectors import correlated_rows, matrix_of

QUERIES = 500
CORRELATED = [(60_000, 10, 0), (60_000, 10, 30), (240_000, 10, 30), (240_000, 40, 30)]
"""Vectors, topics, and unrelated terms in each vector."""


def _sets(data: Path) -> Iterator[tuple[str, lateshard.Index, list[dict]]]:
    for size in (SMALL, LARGE):
        yield f"{size:,} passages", index_of(data, size), as_dicts(query_vectors(data))
    for size, topics, others in CORRELATED:
        random = np.random.default_rng(7)
        vectors, queries = (
            as_dicts(matrix_of(correlated_rows(random, count, topics, terms)))
            for count, terms in [(size, others), (QUERIES, others // 3)]
        )
        with tempfile.TemporaryDirectory() as folder:
            index = lateshard.create(folder, model=None)
            index.upsert({"id": at, "sparse": vector} for at, vector in enumerate(vectors))
            yield f"{size:,} in {topics} topics, {others} other terms", index, queries


def _search(index: lateshard.Index, exact: bool, query: dict) -> list[str]:
    return [hit.id for hit in index.search(sparse=query, exact=exact)]


def print_pruning(data: Path) -> None:
    rows = []
    for name, index, queries in _sets(data):
        turns = [time_queries(partial(_search, index, exact), queries) for exact in (False, True) * 3]
        default, exact = (min(seconds for _, seconds in turns[first::2]) for first in (0, 1))
        found = quality(turns[0][0], turns[1][0])
        rows.append([name, found, duration(default), duration(exact), f"{default / exact:.2f}"])
    print_table(["Vectors", "Recall@10 / best found", "Default", "`exact`", "Ratio"], rows)
