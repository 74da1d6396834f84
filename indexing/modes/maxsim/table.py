"""The score table: one query's scores against centroids, a byte for each query vector.

A row is 32 bytes, so a chunk's rough score costs one load and one maximum for each of its vectors. The first row
stands in for every centroid that was not scored, and holds scores of zero.
"""

from typing import Any, NamedTuple

import numpy as np

from lateshard.indexing.core.native import keep, kernel, prefetch
from lateshard.indexing.modes.maxsim import lanes
from lateshard.indexing.modes.maxsim.fixed_point import BLOCK
from lateshard.indexing.modes.maxsim.query import PackedQuery, block_products

ZERO_SCORE = 128
_DEEPEST = 127
"""Rows are counted in bytes."""


class Table(NamedTuple):
    rows: np.ndarray  # uint8 [blocks, 1 + scored, 32]
    scored: np.ndarray  # int64: the centroid of each row after the first
    is_scored: np.ndarray  # uint64: a bit for each centroid, which stays in a processor's nearest cache
    row_of: (
        np.ndarray
    )  # uint32 [centroids]: a scored one's row times 256, plus 255 if its subcentroids' rows follow


@kernel
def rows_by_centroid(scored: np.ndarray, centroids: int) -> np.ndarray:
    """A table's `row_of`, with no subcentroids."""
    row_of = np.empty(centroids, np.uint32)
    for row, number in enumerate(scored):
        row_of[np.uint64(number)] = row + 1 << 8
    return row_of


@kernel
def score_rows(query: PackedQuery, addresses: np.ndarray, scales: np.ndarray) -> np.ndarray:
    """A table's rows, for the stored rows at these addresses."""
    blocks, width, last = len(query.packed), 4 * query.packed.shape[1], len(addresses) - 1
    rows = np.empty((blocks, 1 + len(addresses), BLOCK), np.uint8)
    for block in range(blocks):
        packed = query.packed.ctypes.data + block * BLOCK * width
        starts = query.starts.ctypes.data + block * 128
        factors, out = lanes.load_scores(query.factors.ctypes.data + block * 128), rows_address(rows, block)
        lanes.store_bytes(out, lanes.same_bytes(ZERO_SCORE))
        for at in range(0, len(addresses), 2):
            for ahead in (addresses[np.uint32(min(at + 16, last))], addresses[np.uint32(min(at + 17, last))]):
                prefetch(ahead)
                prefetch(ahead + 64)
            one, two = np.uint32(at), np.uint32(min(at + 1, last))
            first, second = block_products(packed, starts, width, addresses[one], addresses[two])
            lanes.store_bytes(
                out + (one + 1) * BLOCK, lanes.to_bytes(lanes.scaled(first, scales[one]), factors)
            )
            lanes.store_bytes(
                out + (two + 1) * BLOCK, lanes.to_bytes(lanes.scaled(second, scales[two]), factors)
            )
    return rows


@kernel
def rows_address(rows: np.ndarray, block: int) -> Any:
    return np.int64(rows.ctypes.data) + block * rows.shape[1] * BLOCK


@kernel
def _floor(rows: int, count: int, depth: int) -> Any:
    """For each query vector, about the highest score that more than `depth` of the rows reach."""
    stride = depth // _DEEPEST + 1  # A deep floor is that of every few rows.
    count, depth = count // stride, depth // stride
    # Counting among the maxima of interleaved rows is quicker, and misses few: neighbours are alike.
    kept = min(count, max(8 * depth, 128))
    scratch = np.zeros((kept, BLOCK), np.uint8)
    maxima = np.int64(scratch.ctypes.data)
    for first in range(0, count, max(kept, 1)):
        for at in range(min(kept, count - first)):
            row, place = lanes.load_bytes(rows + (first + at) * stride * BLOCK), maxima + at * BLOCK
            lanes.store_bytes(place, lanes.larger(row, lanes.load_bytes(place)))

    zero, one = lanes.same_bytes(0), lanes.same_bytes(1)
    floor, enough = zero, lanes.same_bytes(depth + 1)
    for bit in range(7, -1, -1):
        trial, reached = lanes.plus(floor, lanes.same_bytes(1 << bit)), zero
        for at in range(kept):
            row = lanes.load_bytes(maxima + at * BLOCK)
            reached = lanes.plus(reached, lanes.where_at_least(row, trial, one, zero))
        floor = lanes.where_at_least(reached, enough, trial, floor)
    keep(scratch)
    return floor


@kernel
def best_rows(rows: np.ndarray, depth: int) -> tuple[np.ndarray, np.ndarray]:
    """Which rows after the first are among the `depth` best for some query vector, and each vector's floor."""
    count = rows.shape[1] - 1
    chosen, floors = np.zeros(count, np.bool_), np.empty((len(rows), BLOCK), np.uint8)
    for block in range(len(rows)):
        first = rows_address(rows, block) + BLOCK
        floor = _floor(first, count, depth)
        lanes.store_bytes(floors.ctypes.data + block * BLOCK, floor)
        for at in range(count):
            chosen[at] |= lanes.above(lanes.load_bytes(first + at * BLOCK), floor) != 0
    return chosen, floors
