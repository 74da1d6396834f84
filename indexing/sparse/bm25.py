"""BM25 over the live chunks of a snapshot, however they are spread over shards."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lateshard.indexing.native import kernel, pointer
from lateshard.indexing.sparse import table as t
from lateshard.indexing.sparse.analysis import Analyzer
from lateshard.indexing.sparse.lanes import count_bits, in_column, lowest_bit, nonzero
from lateshard.indexing.sparse.postings import GROUP, Arrays
from lateshard.indexing.sparse.scorer import SparseScorer


@dataclass(frozen=True)
class Statistics:
    """What BM25 knows of the live chunks for one query. Partitions add theirs up, with `sum` too."""

    chunks: int
    total_length: int
    frequencies: tuple[int, ...]
    """How many chunks have each of the query's distinct terms."""

    def __add__(self, other: "Statistics") -> "Statistics":
        frequencies = tuple(a + b for a, b in zip(self.frequencies, other.frequencies, strict=True))
        return Statistics(self.chunks + other.chunks, self.total_length + other.total_length, frequencies)

    def __radd__(self, zero: int) -> "Statistics":
        return self if zero == 0 else NotImplemented


class Bm25Index:
    """`live` shapes the statistics only. To keep deleted chunks out of the hits, pass it to `top` too."""

    def __init__(
        self,
        shards: Sequence[Arrays | None],
        chunk_base: np.ndarray,
        live: np.ndarray | None,
        analyzer: Analyzer,
    ) -> None:
        self._windows = t.Windows(shards, chunk_base)
        self._analyzer = analyzer
        table = self._windows.table
        self._chunks, self._total_length = int(table[:, t.FILLED].sum()), int(table[:, t.TOTAL_LENGTH].sum())
        # For each window that has deleted chunks, the address of its part of `live`.
        self._live_addresses = np.zeros(len(table), np.int64)
        if live is None:
            return
        self._live = np.zeros(self._windows.chunks + GROUP, np.bool_)  # Kernels read it in whole groups.
        self._live[:-GROUP] = live
        address = self._live.ctypes.data
        for number, (window, first) in enumerate(zip(self._windows.arrays, table[:, t.FIRST], strict=True)):
            deleted = window["lengths"][~self._live[first : first + len(window["lengths"])]]
            self._chunks -= int(np.count_nonzero(deleted))
            self._total_length -= int(deleted.sum())
            self._live_addresses[number] = address + first if len(deleted) else 0

    def statistics(self, query: str) -> Statistics:
        terms, _ = self._parse(query)
        frequencies = _frequencies(self._windows.table, self._live_addresses, terms)
        return Statistics(self._chunks, self._total_length, tuple(frequencies.tolist()))

    def scorer(self, query: str, statistics: Statistics | None = None) -> SparseScorer:
        terms, weights = self._parse(query)
        if statistics is None:
            chunks, total_length = self._chunks, self._total_length
            frequencies = _frequencies(self._windows.table, self._live_addresses, terms)
        else:
            chunks, total_length = statistics.chunks, statistics.total_length
            frequencies = np.array(statistics.frequencies, np.int64).reshape(terms.shape)
        ceiling = _weigh(weights, frequencies, chunks)
        return SparseScorer(
            self._windows, terms, weights, ceiling or 1.0, total_length / chunks if chunks else 1.0
        )

    def holders(self, term: str) -> np.ndarray | None:
        """A bool for each chunk: whether it may hold the term. None if the postings cannot tell."""
        required = self._analyzer.required(term)
        if not required:
            return None
        holders = np.zeros(self._windows.chunks, np.bool_)
        _mark_holders(self._windows.table, np.array(required, np.uint64), holders)
        return holders

    def _parse(self, query: str) -> tuple[np.ndarray, np.ndarray]:
        """The distinct terms, and how often the query has each."""
        repeats = Counter(self._analyzer.query_terms(query))
        return np.array([*repeats], np.uint64), np.array([*repeats.values()], np.float64)


@kernel
def _weigh(weights: np.ndarray, frequencies: np.ndarray, chunks: int) -> float:
    """Multiply by the inverse document frequency in place, and give the sum. Unknown terms weigh nothing."""
    total = 0.0
    for at in range(len(weights)):
        frequency = frequencies[at]
        weights[at] *= np.log1p((chunks - frequency + 0.5) / (frequency + 0.5)) if frequency else 0.0
        total += weights[at]
    return total


@kernel
def _count_live(window: Any, start: int, count: int, live: int) -> int:
    total = 0
    if start < 0:
        column = t.column_address(window, start)
        for first in range(0, window[t.SIZE], GROUP):
            total += count_bits(in_column(column, first) & nonzero(live + first))
        return total
    chunks = pointer(window[t.CHUNKS], np.uint16)
    for entry in range(start, start + count):
        total += pointer(live, np.uint8)[chunks[entry]]
    return total


@kernel
def _frequencies(table: np.ndarray, live_addresses: np.ndarray, terms: np.ndarray) -> np.ndarray:
    """How many live chunks have each term."""
    frequencies, slots = np.zeros(len(terms), np.int64), np.empty(len(terms), np.int64)
    for number in range(len(table)):
        window = t.window_at(table, number)
        t.find_slots(window, terms, slots)
        for at in range(len(terms)):
            if slots[at] >= 0:
                start, count, _ = t.list_of(window, slots[at])
                if live_addresses[number]:
                    count = _count_live(window, start, count, live_addresses[number])
                frequencies[at] += count
    return frequencies


@kernel
def _mark_holders(table: np.ndarray, terms: np.ndarray, holders: np.ndarray) -> None:
    """Mark the chunks that have all the terms."""
    slots = np.empty(len(terms), np.int64)
    for number in range(len(table)):
        window = t.window_at(table, number)
        t.find_slots(window, terms, slots)
        held = np.zeros(window[t.SIZE], np.int32)
        for slot in slots:
            if slot < 0:
                break
            start, count, _ = t.list_of(window, slot)
            if start < 0:
                for first in range(0, len(held), GROUP):
                    bits = in_column(t.column_address(window, start), first)
                    while bits:
                        held[first + lowest_bit(bits)] += 1
                        bits &= bits - 1
            else:
                for entry in range(start, start + count):
                    held[pointer(window[t.CHUNKS], np.uint16)[entry]] += 1
        marks = holders[window[t.FIRST] :]
        for chunk in range(len(held)):
            marks[chunk] = held[chunk] == len(terms)
