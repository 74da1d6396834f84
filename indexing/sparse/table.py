"""Every window of a snapshot in one table of addresses, and how a kernel finds a term in a window."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from lateshard.indexing.native import address_table, kernel, pointer, prefetch
from lateshard.indexing.sparse.postings import TILE, Arrays, column_tiles, windows_of

_ARRAYS = ("offsets", "slots", "weights", "terms", "buckets", "lists", "chunks", "bounds", "columns")
OFFSETS, SLOTS, WEIGHTS, TERMS, BUCKETS, LISTS, CHUNKS, BOUNDS, COLUMNS = range(9)
SHIFT, TOTAL_LENGTH, FILLED, LENGTHS, FIRST, SIZE, SLOT_BYTES, WEIGHT_BYTES, BUCKET_COUNT, WIDTH = range(
    9, 19
)
_column_tiles = kernel(column_tiles)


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
                if len(window["terms"]):
                    self.arrays.append(window)
                    rows.append(_row(window, first, size))
                first += size
        self.table = address_table(rows, WIDTH)

    def address_of(self, mask: np.ndarray) -> int:
        """Kernels check no bounds, so a mask is checked before they get its address."""
        if mask.shape != (self.chunks,) or mask.dtype != np.bool_ or not mask.flags.c_contiguous:
            raise ValueError(f"A mask must be a contiguous array of {self.chunks} booleans")
        return mask.ctypes.data


def _row(window: Arrays, first: int, size: int) -> list[Any]:
    stored = [*(window[name] for name in _ARRAYS), *window["header"].tolist(), window.get("lengths", 0)]
    widths = [window["slots"].itemsize, window["weights"].itemsize]
    return [*stored, first, size, *widths, len(window["buckets"]) - 1]


@kernel
def find_slots(window: Any, terms: np.ndarray, slots: np.ndarray) -> None:
    """Each term's place in a window's `terms`, or -1."""
    known, buckets = pointer(window[TERMS], np.uint64), pointer(window[BUCKETS], np.uint32)
    shift, bucket_count = np.uint64(window[SHIFT]), np.uint64(window[BUCKET_COUNT])
    # A first pass with no branches lets the cache misses of all terms overlap.
    for at in range(len(terms)):
        slot = np.int64(buckets[min(terms[at] >> shift, bucket_count)])
        prefetch(window[TERMS] + 8 * slot)
        prefetch(window[LISTS] + 12 * slot)
    for at in range(len(terms)):
        slots[at] = -1
        bucket = terms[at] >> shift
        if bucket >= bucket_count:
            continue
        low, high = np.int64(buckets[bucket]), np.int64(buckets[bucket + np.uint64(1)])
        while high - low > 1:
            middle = (low + high) >> 1
            if known[middle] <= terms[at]:
                low = middle
            else:
                high = middle
        if low < high and known[low] == terms[at]:
            slots[at] = low


@kernel
def list_of(window: Any, slot: int) -> tuple[Any, Any, Any]:
    """A term's start (negative for a column), its number of chunks, and its greatest weight."""
    numbers, peaks = pointer(window[LISTS], np.int32), pointer(window[LISTS], np.float32)
    return np.int64(numbers[3 * slot]), np.int64(numbers[3 * slot + 1]), np.float64(peaks[3 * slot + 2])


@kernel
def column_address(window: Any, start: int) -> int:
    return window[COLUMNS] + ~start * _column_tiles(window[SIZE]) * (TILE // 2)


@kernel
def window_at(table: np.ndarray, number: int) -> Any:
    """A row of the table as a pointer, which unlike an array is passed on without counting references."""
    return pointer(np.int64(table.ctypes.data) + 8 * WIDTH * number, np.int64)
