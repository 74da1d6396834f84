"""Putting chunks in order by the table's rows for all their codes."""

from typing import Any

import numba
import numpy as np

from lateshard.indexing.core.native import kernel, pointer, prefetch
from lateshard.indexing.core.topk import highest
from lateshard.indexing.modes.maxsim import lanes, layout
from lateshard.indexing.modes.maxsim.codes import NUMBER_BITS
from lateshard.indexing.modes.maxsim.fixed_point import BLOCK
from lateshard.indexing.modes.maxsim.layout import NUMBER_MASK, code_at, codes_of
from lateshard.indexing.modes.maxsim.table import Table, rows_address

_AHEAD = 4


@numba.njit(inline="always")
def _row(rows: int, row_of: Any, code: int, trained: int, shift: int) -> Any:
    number = code & NUMBER_MASK
    entry = np.int64(row_of[number + (shift & (trained - 1 - number) >> 63)])
    return lanes.load_bytes(rows + ((entry >> 8) + (entry & code >> NUMBER_BITS)) * BLOCK)


@numba.njit(inline="always")
def _best_bytes(rows: int, row_of: Any, codes: int, size: int, count: int, trained: int, shift: int) -> Any:
    """For each query vector, its best score among a chunk's codes."""
    front = back = lanes.same_bytes(0)  # From both ends, so that no maximum waits for the one before.
    for at in range((count + 1) // 2):
        front = lanes.larger(front, _row(rows, row_of, code_at(codes, size, at), trained, shift))
        back = lanes.larger(back, _row(rows, row_of, code_at(codes, size, count - 1 - at), trained, shift))
    return lanes.larger(front, back)


@kernel
def rank_roughly(
    book: np.ndarray, shards: np.ndarray, table: Table, chunks: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The places of some chunks in the order of their rough scores, and those, in the table's steps."""
    row_of, trained = pointer(table.row_of.ctypes.data, np.uint32), book[layout.TRAINED]
    steps, places = np.zeros(len(chunks), np.int32), np.empty((len(chunks), 4), np.int64)
    for at, chunk in enumerate(chunks):  # In a loop of their own, these cache misses overlap.
        shard, _, places[at, 0], places[at, 1], places[at, 2] = codes_of(shards, chunk)
        places[at, 3] = shards[shard, layout.SHIFT]
    for at in range(len(chunks)):
        ahead = min(at + _AHEAD, len(chunks) - 1)
        for line in range(0, places[ahead, 0] * places[ahead, 2] + 63, 64):
            prefetch(places[ahead, 1] + line)
        length, codes, size, shift = places[at, 0], places[at, 1], places[at, 2], places[at, 3]
        for block in range(len(table.rows)):
            rows = rows_address(table.rows, block)
            if size == 2 and not shift:  # With constants, the compiler shortens the usual cases.
                best = _best_bytes(rows, row_of, codes, 2, length, trained, 0)
            elif size == 2:
                best = _best_bytes(rows, row_of, codes, 2, length, trained, shift)
            else:
                best = _best_bytes(rows, row_of, codes, 4, length, trained, shift)
            steps[at] += lanes.total(best)
    order = highest(steps, len(steps))
    return order, steps[order]
