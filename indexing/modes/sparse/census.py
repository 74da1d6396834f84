"""BM25's counts of live chunks apart from their postings, so that one process can hold those of all partitions."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lateshard.indexing.core.native import address_table, kernel, view
from lateshard.indexing.modes.sparse.analysis import Analyzer


class Census(NamedTuple):
    """Of one window."""

    chunks: int
    total_length: int
    terms: np.ndarray  # uint64, rising
    frequencies: np.ndarray  # uint32: how many chunks have each


class Statistics(NamedTuple):
    """What BM25 knows of the whole index for one query."""

    chunks: int
    total_length: int
    frequencies: list[int]
    """How many chunks have each of the query's distinct terms, in rising order of those."""


class WholeCensus:
    def __init__(self, windows: Sequence[Census], analyzer: Analyzer) -> None:
        self._windows = windows  # The table holds only their addresses.
        self._analyzer = analyzer
        self._table = address_table([[len(each.terms), each.terms, each.frequencies] for each in windows], 3)
        self._totals = sum(each.chunks for each in windows), sum(each.total_length for each in windows)
        self.statistics("")  # This loads the kernel.

    def statistics(self, query: str) -> Statistics:
        terms = np.unique(self._analyzer.query_terms(query))
        return Statistics(*self._totals, _frequencies(self._table, terms).tolist())


@kernel
def _frequencies(table: np.ndarray, terms: np.ndarray) -> np.ndarray:
    frequencies = np.zeros(len(terms), np.int64)
    for count, known, counts in table:
        own = view(known, count, np.uint64)
        for at, term in enumerate(terms):
            place = np.searchsorted(own, term)
            if place < count and own[place] == term:
                frequencies[at] += view(counts, count, np.uint32)[place]
    return frequencies
