"""Every window of a snapshot in one table of addresses, and how a kernel finds a term in a window."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from lateshard.indexing.core.native import address_table, kernel, pointer, prefetch
from lateshard.indexing.modes.sparse.postings import (
    BANDS,
    TILE,
    Arrays,
    column_tiles,
    head_length,
    windows_of,
)

_ARRAYS = ("offsets", "slots", "weights", "lists", "chunks", "bounds", "columns")
OFFSETS, SLOTS, WEIGHTS, LISTS, CHUNKS, BOUNDS, COLUMNS = range(7)
_OPTIONAL = ("terms", "buckets", "lengths", "heads")
TERMS, BUCKETS, LENGTHS, HEADS = range(7, 11)
SHIFT, TOTAL_LENGTH, FILLED, FIRST, SIZE, SLOT_BYTES, WEIGHT_BYTES, LIST_BYTES = range(11, 19)
SLOT_COUNT, BUCKET_COUNT, WIDTH = range(19, 22)
PROFILE = 12  # Where a ranked term's bytes for `BANDS` start, in its entry in `lists`.
_column_tiles, _head_length = kernel(column_tiles), kernel(head_length)


class Windows:
    """The table, and the arrays that it points into. Windows with no terms are left out."""

    def __init__(self, shards: Sequence[Arrays | None], chunk_base: np.ndarray) -> None:
        self.chunks = int(chunk_base[-1])
        self.arrays: list[Arrays] = []
        rows = []
        for shard, first, end in zip(shards, chunk_base[:-1].tolist(), chunk_base[1:].tolist(), strict=True):
            for window in windows_of(shard or {}):
                size = len(window["offsets"]) - 1
                if first + size > end:
                    raise ValueError("A shard's postings have more chunks than the shard")
                if len(window["lists"]):
                    self.arrays.append(window)
                    rows.append(_row(window, first, size))
                first += size
        self.table = address_table(rows, WIDTH)
        self.filled = int(self.table[:, FILLED].sum())
        self.ranked = all("heads" in window for window in self.arrays)


def _row(window: Arrays, first: int, size: int) -> list[Any]:
    arrays = [*(window[name] for name in _ARRAYS), *(window.get(name, 0) for name in _OPTIONAL)]
    entry = PROFILE + len(BANDS) * ("heads" in window)
    widths = [window["slots"].itemsize, window["weights"].itemsize, entry]
    counts = [window["lists"].nbytes // entry, len(window.get("buckets", ())) - 1]
    return [*arrays, *window["header"].tolist(), first, size, *widths, *counts]


@kernel
def entry_address(window: Any, slot: int) -> int:
    return window[LISTS] + window[LIST_BYTES] * slot


@kernel
def _bucket_address(window: Any, term: Any) -> int:
    """A term beyond the last bucket gets the address of that bucket's end."""
    bucket = min(term >> np.uint64(window[SHIFT]), np.uint64(window[BUCKET_COUNT]))
    return window[BUCKETS] + 4 * np.int64(bucket)


@kernel
def _slot_of(window: Any, term: Any) -> Any:
    if not window[TERMS]:
        return np.int64(term) if term < np.uint64(window[SLOT_COUNT]) else -1
    known, bucket = pointer(window[TERMS], np.uint64), pointer(_bucket_address(window, term), np.uint32)
    low = np.int64(bucket[0])
    if low == window[SLOT_COUNT]:
        return -1
    high = np.int64(bucket[1])
    while high - low > 2:
        middle = (low + high) >> 1
        low, high = (middle, high) if known[middle] <= term else (low, middle)
    # Most buckets hold two terms at most, and these steps need no branch that the processor could get wrong.
    low += (known[max(high - 1, low)] == term) & (high - low == 2)
    return (low + 1) * (known[low] == term) - 1


@kernel
def all_slots(table: np.ndarray, terms: np.ndarray) -> np.ndarray:
    """For each window, each term's slot or -1."""
    slots = np.empty((len(table), len(terms)), np.int64)
    # A look-up is two cache misses in a row. Taking three windows at different stages lets them all overlap.
    for number in range(-2, len(table)):
        window = window_at(table, min(number + 2, len(table) - 1))
        if number + 2 < len(table) and window[TERMS]:
            for at in range(len(terms)):
                prefetch(_bucket_address(window, terms[at]))
        if 0 <= number + 1 < len(table):
            window = window_at(table, number + 1)
            for at in range(len(terms)):
                near = np.int64(terms[at])
                if window[TERMS]:
                    near = np.int64(pointer(_bucket_address(window, terms[at]), np.uint32)[0])
                    prefetch(window[TERMS] + 8 * near)
                prefetch(entry_address(window, near))
        if number >= 0:
            window = window_at(table, number)
            for at in range(len(terms)):
                slots[number, at] = _slot_of(window, terms[at])
    return slots


@kernel
def batch_size(terms: np.ndarray) -> int:
    """How many windows to look up at a time, so that their slots stay in the cache."""
    return 4096 // (len(terms) + 1) + 1


@kernel
def list_of(window: Any, slot: int) -> tuple[Any, Any, Any]:
    """A term's start (negative for a column), its number of chunks, and its greatest weight."""
    entry = entry_address(window, slot)
    numbers = pointer(entry, np.int32)
    return np.int64(numbers[0]), np.int64(numbers[1]), np.float64(pointer(entry, np.float32)[2])


@kernel
def column_address(window: Any, start: int) -> int:
    return window[COLUMNS] + ~start * _column_tiles(window[SIZE]) * (TILE // 2)


@kernel
def ranked_list(window: Any, start: int, count: int) -> tuple[Any, Any]:
    """The address of the chunks in a term's list, or in its column's head, and their number."""
    if start >= 0:
        return window[CHUNKS] + 2 * start, count
    length = _head_length(_column_tiles(window[SIZE]))
    return window[HEADS] + 2 * ~start * length, length


@kernel
def window_at(table: np.ndarray, number: int) -> Any:
    """A row of the table as a pointer, which unlike an array is passed on without counting references."""
    return pointer(np.int64(table.ctypes.data) + 8 * WIDTH * number, np.int64)
