"""BM25 over the live chunks of a snapshot, however they are spread over shards."""

from collections.abc import Hashable, Sequence, Set
from functools import partial, reduce
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from lateshard.indexing.core.native import address_table, kernel, pointer, view
from lateshard.indexing.core.registers import lowest_bit
from lateshard.indexing.modes.scorer import Selection
from lateshard.indexing.modes.sparse import table as t
from lateshard.indexing.modes.sparse.analysis import ABRIDGED, WHOLE, Analyzer, term_hash
from lateshard.indexing.modes.sparse.census import Census, Statistics
from lateshard.indexing.modes.sparse.lanes import in_column
from lateshard.indexing.modes.sparse.opening import PostingFiles
from lateshard.indexing.modes.sparse.postings import GROUP, Arrays
from lateshard.indexing.modes.sparse.rescore import count_slots
from lateshard.indexing.modes.sparse.scorer import NO_SLOTS, SparseScorer


class Deleted(NamedTuple):
    """Of one window: how many chunks with terms, their lengths, and how many have each term."""

    chunks: int
    total_length: int
    frequencies: np.ndarray


class Bm25Index:
    """`live` shapes the statistics only. To keep deleted chunks out of the hits, pass it to `top` too.

    With the `files` that the postings are from, versions share their counts of deleted chunks.
    """

    def __init__(
        self,
        shards: Sequence[Arrays | None],
        chunk_base: np.ndarray,
        live: np.ndarray | None,
        analyzer: Analyzer,
        files: PostingFiles | None = None,
    ) -> None:
        self._windows = t.Windows(shards, chunk_base)
        self.analyzer = analyzer
        table = self._windows.table
        self._state = files.state if files else lambda first: first
        self._deleted: list[Deleted | None] = [None] * len(table)
        if live is not None:
            for number, first in enumerate(table[:, t.FIRST].tolist()):
                count = partial(self._count_deleted, number, live)
                self._deleted[number] = files.once(first, count) if files else count()
        deleted = [each for each in self._deleted if each]
        self._chunks = int(table[:, t.FILLED].sum()) - sum(each.chunks for each in deleted)
        self._total_length = int(table[:, t.TOTAL_LENGTH].sum()) - sum(each.total_length for each in deleted)
        self._abridged: tuple[np.ndarray, np.ndarray] | None = None
        self._totals = WeakKeyDictionary[Selection, tuple[int, int]]()
        gone = [each.frequencies if each else 0 for each in self._deleted]
        self._gone_addresses = address_table([gone], len(table))[0]

    def _count_deleted(self, number: int, live: np.ndarray) -> Deleted | None:
        table = self._windows.table
        chunks = np.flatnonzero(~live[table[number, t.FIRST] :][: table[number, t.SIZE]])
        if not len(chunks):
            return None
        lengths = self._windows.arrays[number]["lengths"][chunks]
        return Deleted(int(np.count_nonzero(lengths)), int(lengths.sum()), count_slots(table, number, chunks))

    def censuses(self, known: Set[Hashable]) -> dict[Hashable, Census | None]:
        states = map(self._state, self._windows.table[:, t.FIRST].tolist())
        return {state: None if state in known else self._census(at) for at, state in enumerate(states)}

    def _census(self, number: int) -> Census:
        window, deleted = self._windows.arrays[number], self._deleted[number] or Deleted(0, 0, np.zeros(1))
        frequencies = (window["lists"][1::3] - deleted.frequencies).astype(np.uint32)
        terms = window.get("terms", np.arange(len(frequencies), dtype=np.uint64))
        filled, length = self._windows.table[number, [t.FILLED, t.TOTAL_LENGTH]].tolist()
        return Census(filled - deleted.chunks, length - deleted.total_length, terms, frequencies)

    def statistics_among(self, query: str, visible: Selection) -> Statistics:
        table, mask = self._windows.table, visible.address(self._windows.chunks)
        if (totals := self._totals.get(visible)) is None:
            totals = self._totals[visible] = _totals_among(table, mask)
        terms = np.unique(self.analyzer.query_terms(query))
        return Statistics(totals[0], totals[1], _frequencies_among(table, terms, visible.bits).tolist())

    def scorer(self, query: str, statistics: Statistics | None = None) -> SparseScorer:
        windows, asked = self._windows, self.analyzer.weighted_terms(query)
        if statistics is None:
            chunks, total_length = self._chunks, self._total_length
            terms, weights, ceiling, slots = _weigh_here(asked, chunks, windows.table, self._gone_addresses)
        else:
            chunks, total_length = statistics.chunks, statistics.total_length
            (terms, weights), slots = _distinct(asked), NO_SLOTS
            ceiling = _weigh(weights, np.array(statistics.frequencies, np.int64).reshape(terms.shape), chunks)
        average_length = total_length / chunks if chunks else 1.0
        return SparseScorer(windows, terms, weights, ceiling or 1.0, average_length, slots)

    def holders(self, term: str) -> np.ndarray | None:
        """A bool for each chunk: whether it may hold the term. None if the postings cannot tell."""
        spellings = self.analyzer.required(term)
        if not spellings:
            return None
        if self._abridged is None:
            self._abridged = self._find_abridged()
        holders, (abridged, firsts) = reduce(np.logical_or, map(self._having, spellings)), self._abridged
        holders[abridged] |= holders[firsts]
        return holders

    def _find_abridged(self) -> tuple[np.ndarray, np.ndarray]:
        """The chunks that have only the start of their title, and for each the chunk that has all of it."""
        chunks = np.flatnonzero(self._having([term_hash(ABRIDGED)]))
        # They follow their document's first chunk in an unbroken run.
        begins_run = np.diff(chunks, prepend=-2) > 1
        return chunks, np.maximum.accumulate(np.where(begins_run, chunks - 1, 0))

    def _having(self, terms: list[int]) -> np.ndarray:
        holders = np.zeros(self._windows.chunks, np.bool_)
        _mark_holders(self._windows.table, np.array(terms, np.uint64), holders)
        return holders


@kernel
def _distinct(weighted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From `Analyzer.weighted_terms`: a query's terms in order, and the sum of each one's weights."""
    distinct, weights, count = np.sort(weighted[::2]), np.zeros(len(weighted) // 2), 0
    for term in distinct:
        count += count == 0 or term != distinct[count - 1]
        distinct[count - 1] = term
    for at in range(0, len(weighted), 2):
        weights[np.searchsorted(distinct[:count], weighted[at])] += weighted[at + 1] / WHOLE
    return distinct[:count], weights[:count]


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
def _frequencies(table: np.ndarray, gone: np.ndarray, terms: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """How many live chunks have each term, and the slots of the first batch of windows."""
    frequencies, batch = np.zeros(len(terms), np.int64), t.batch_size(terms)
    slots = np.empty((0, 0), np.int64)
    for first in range((len(table) - 1) // batch * batch, -1, -batch):
        slots = t.all_slots(table[first : first + batch], terms)
        for number in range(first, first + len(slots)):
            window, deleted = t.window_at(table, number), pointer(gone[number], np.uint32)
            for at in range(len(terms)):
                slot = slots[number - first, at]
                if slot >= 0:
                    frequencies[at] += t.list_of(window, slot)[1] - (deleted[slot] if gone[number] else 0)
    return frequencies, slots


@kernel
def _weigh_here(
    query: np.ndarray, chunks: int, table: np.ndarray, gone: np.ndarray
) -> tuple[np.ndarray, np.ndarray, float, np.ndarray]:
    """The three steps above in one call, since a call from Python takes about as long as one of them."""
    terms, weights = _distinct(query)
    frequencies, slots = _frequencies(table, gone, terms)
    return terms, weights, _weigh(weights, frequencies, chunks), slots


@kernel
def _totals_among(table: np.ndarray, mask: int) -> tuple[int, int]:
    """How many of a mask's chunks have terms, and the sum of their lengths."""
    chunks = total = 0
    for number in range(len(table)):
        window = t.window_at(table, number)
        lengths, marks = pointer(window[t.LENGTHS], np.uint32), pointer(mask + window[t.FIRST], np.uint8)
        for chunk in range(window[t.SIZE]):
            length = np.int64(lengths[chunk]) * marks[chunk]
            chunks, total = chunks + (length > 0), total + length
    return chunks, total


@kernel
def _frequencies_among(table: np.ndarray, terms: np.ndarray, bits: np.ndarray) -> np.ndarray:
    """How many of the chunks that have a bit have each term."""
    frequencies = np.zeros(len(terms), np.int64)
    for number in range(len(table)):
        window = t.window_at(table, number)
        words = _words(bits, window[t.FIRST], window[t.SIZE])
        for at, slot in enumerate(t.all_slots(table[number : number + 1], terms)[0]):
            if slot < 0:
                continue
            (start, count, _), found = t.list_of(window, slot), 0
            if start < 0:
                for group, word in enumerate(words):
                    both = np.int64(in_column(t.column_address(window, start), GROUP * group)) & word
                    while both:  # LLVM makes this one instruction.
                        both, found = both & (both - 1), found + 1
            else:
                for chunk in view(window[t.CHUNKS] + 2 * start, count, np.uint16):
                    found += words[chunk // GROUP] >> chunk % GROUP & 1
            frequencies[at] += found
    return frequencies


@kernel
def _words(bits: np.ndarray, first: int, count: int) -> np.ndarray:
    """Some bits, from any place on, a column's group at a time."""
    words = np.zeros(-(-count // GROUP), np.int64)
    for group in range(len(words)):
        word, start = np.int64(0), (first + GROUP * group) // 8
        for byte in range(start, min(start + GROUP // 8 + 1, len(bits))):
            word |= np.int64(bits[byte]) << 8 * (byte - start)
        words[group] = word >> first % 8 & ((1 << GROUP) - 1)
    return words


@kernel
def _mark_holders(table: np.ndarray, terms: np.ndarray, holders: np.ndarray) -> None:
    """Mark the chunks that have all the terms."""
    for number in range(len(table)):
        window = t.window_at(table, number)
        slots = t.all_slots(table[number : number + 1], terms)[0]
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
