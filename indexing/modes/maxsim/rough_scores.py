"""Putting chunks in order by the table's rows for all their codes."""

from typing import Any

import numba
import numpy as np

from lateshard.indexing.core.native import keep, kernel, pointer, prefetch
from lateshard.indexing.core.topk import highest
from lateshard.indexing.modes.maxsim import lanes, layout
from lateshard.indexing.modes.maxsim.codes import NUMBER_BITS
from lateshard.indexing.modes.maxsim.fixed_point import BLOCK
from lateshard.indexing.modes.maxsim.layout import NUMBER_MASK, codes_of
from lateshard.indexing.modes.maxsim.table import Table

_AHEAD = 10


@numba.njit(inline="always")
def _list_scored(codes: Any, count: int, trained: int, shift: int, is_scored: Any, out: Any) -> int:
    """Note those of a chunk's codes whose centroids were scored, by the group's numbering, and count them.

    Most were not. Nothing here branches, and nothing leaves the nearest cache.
    """
    for at in range(count):
        code = np.uint32(codes[at])
        out[at] = code + (
            np.uint32(shift) if code & np.uint32(NUMBER_MASK) >= np.uint32(trained) else np.uint32(0)
        )
    listed: Any = 0
    for at in range(count):
        number = np.uint64(out[at])
        word = is_scored[(number & np.uint64(NUMBER_MASK)) >> np.uint64(6)]
        out[listed] = number
        listed += np.int64(word >> (number & np.uint64(63)) & np.uint64(1))
    return listed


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
    scratch = np.empty(places[:, 0].max() if len(chunks) else 0, np.uint32)
    listed, is_scored = (
        pointer(scratch.ctypes.data, np.uint32),
        pointer(table.is_scored.ctypes.data, np.uint64),
    )
    first_row, blocks, stride = np.int64(table.rows.ctypes.data), len(table.rows), table.rows.shape[1] * BLOCK
    for at in range(len(chunks)):
        ahead = min(at + _AHEAD, len(chunks) - 1)
        for line in range(0, min(places[ahead, 0] * places[ahead, 2], 1024) + 63, 64):
            prefetch(places[ahead, 1] + line)
        length, codes, shift = places[at, 0], places[at, 1], places[at, 3]
        if places[at, 2] == 2:
            count = _list_scored(pointer(codes, np.uint16), length, trained, shift, is_scored, listed)
        else:
            count = _list_scored(pointer(codes, np.uint32), length, trained, shift, is_scored, listed)
        for block in range(blocks):
            rows = first_row + block * stride
            best = lanes.load_bytes(rows) if count < length else lanes.same_bytes(0)
            for place in range(count):
                code = np.int64(listed[place])
                entry = np.int64(row_of[code & NUMBER_MASK])
                best = lanes.larger(
                    best, lanes.load_bytes(rows + ((entry >> 8) + (entry & code >> NUMBER_BITS)) * BLOCK)
                )
            steps[at] += lanes.total(best)
    keep(scratch)
    order = highest(steps, len(steps))
    return order, steps[order]
