"""One chunk's MaxSim score, from its centroids and residuals."""

from typing import Any, NamedTuple

import numba
import numpy as np

from lateshard.indexing.maxsim import lanes, layout
from lateshard.indexing.maxsim.fixed_point import BLOCK
from lateshard.indexing.maxsim.layout import codes_of, number_at
from lateshard.indexing.maxsim.query import Query, block_products
from lateshard.indexing.maxsim.table import Table, best_bytes, rows_address, score_codes
from lateshard.indexing.native import kernel, pointer, prefetch
from lateshard.indexing.registers import count_bits, lowest_bit

_RUN = 512
"""A chunk's vectors are taken this many at a time, so that scratch space has a fixed size."""
_MOST_SINGLES = 14
"""A vector that contests more query vectors than this costs less against their whole block."""


class Scratch(NamedTuple):
    centroids: np.ndarray  # int64 [_RUN]
    contests: (
        np.ndarray
    )  # int64 [_RUN]: a vector's number, then a bit for each query vector it may be best for
    residual: np.ndarray  # uint8 [width]
    best: np.ndarray  # float32 [blocks * 32]: each query vector's best integer product


class _Stored(NamedTuple):
    """The addresses of a chunk's arrays."""

    codes: int
    code_size: int
    scales: int
    residuals: int


@kernel
def new_scratch(book: np.ndarray, query: Query) -> Scratch:
    residual = np.empty(book[layout.WIDTH], np.uint8)
    return Scratch(np.empty(_RUN, np.int64), np.empty(_RUN, np.int64), residual, np.empty_like(query.weights))


@numba.njit(inline="always")
def _unpacked(residual: int, first: int, bits: int, levels: Any) -> Any:
    """The 32 dimensions from `first` of the residual at an address."""
    place = residual + (first * bits >> 3)
    if bits == 2:
        return lanes.unpack_2(place, levels)
    if bits == 4:
        return lanes.unpack_4(place, levels)
    return lanes.unpack_1(place, levels)


@kernel
def _against_block(
    book: np.ndarray, query: Query, block: int, stored: _Stored, vectors: np.ndarray, scratch: Scratch
) -> None:
    width, bits, levels = book[layout.WIDTH], book[layout.BITS], lanes.load_bytes(book[layout.LEVELS])
    packed, starts = query.packed.ctypes.data + block * BLOCK * width, query.starts.ctypes.data + block * 128
    best, unpacked = scratch.best.ctypes.data + block * 128, np.int64(scratch.residual.ctypes.data)
    for vector in vectors:
        centroid = number_at(stored.codes, stored.code_size, vector)
        residual = stored.residuals + vector * (width * bits >> 3)
        for first in range(0, width, BLOCK):
            lanes.store_bytes(unpacked + first, _unpacked(residual, first, bits, levels))
        scale = pointer(book[layout.CENTROID_SCALES], np.float32)[centroid]
        coarse = block_products(packed, starts, width, book[layout.CENTROIDS] + centroid * width, scale)
        scale = lanes.from_bfloat16(pointer(stored.scales, np.uint16)[vector])
        fine = block_products(packed, starts, width, unpacked, scale)
        for part in range(4):
            lanes.keep_larger_sum(best + 32 * part, coarse[part], fine[part])


@numba.njit(inline="always")
def _singly(
    book: np.ndarray,
    query: Query,
    block: int,
    stored: _Stored,
    count: int,
    scratch: Scratch,
    width: int,
    bits: int,
) -> None:
    """Each round settles one contest of every vector that has any left, so that no branch is a guess."""
    levels, centroids = lanes.load_bytes(book[layout.LEVELS]), book[layout.CENTROIDS]
    centroid_scales = pointer(book[layout.CENTROID_SCALES], np.float32)
    contests, best = (
        pointer(scratch.contests.ctypes.data, np.int64),
        pointer(scratch.best.ctypes.data, np.float32),
    )
    singles, starts = np.int64(query.singles.ctypes.data), np.int64(query.single_starts.ctypes.data)
    while count:
        left = 0
        for at in range(count):
            contest = contests[at]
            vector, lane = contest >> 32, block * BLOCK + lowest_bit(contest)
            contests[left] = contest = contest & (contest - 1)
            left += contest & 0xFFFFFFFF != 0

            centroid = number_at(stored.codes, stored.code_size, vector)
            residual = stored.residuals + vector * (width * bits >> 3)
            coarse = fine = lanes.load_sums(starts + 32 * lane)
            for first in range(0, width, BLOCK):
                single = lanes.load_bytes(singles + lane * width + first)
                coarse = lanes.add_pairs(
                    coarse, lanes.load_bytes(centroids + centroid * width + first), single
                )
                fine = lanes.add_pairs(fine, _unpacked(residual, first, bits, levels), single)
            scale = lanes.from_bfloat16(pointer(stored.scales, np.uint16)[vector])
            best[lane] = max(
                best[lane], lanes.weighted_totals(coarse, centroid_scales[centroid], fine, scale)
            )
        count = left


@kernel
def _against_singles(
    book: np.ndarray, query: Query, block: int, stored: _Stored, count: int, scratch: Scratch
) -> None:
    width, bits = book[layout.WIDTH], book[layout.BITS]
    if width == 128 and bits == 2:  # With constants, the compiler unrolls the usual cases.
        _singly(book, query, block, stored, count, scratch, 128, 2)
    elif width == 128 and bits == 4:
        _singly(book, query, block, stored, count, scratch, 128, 4)
    else:
        _singly(book, query, block, stored, count, scratch, width, bits)


@kernel
def score_chunk(
    book: np.ndarray,
    shards: np.ndarray,
    query: Query,
    table: Table,
    chunk: int,
    reach: float,
    scratch: Scratch,
) -> np.float32:
    """A chunk's score. `scratch.best` is left holding each query vector's best product.

    A vector is passed over for a query vector when its centroid trails the chunk's best centroid by more than
    `reach` deviations of its residual's product. With an infinite reach, none is.
    """
    shard, first, length, codes, size = codes_of(shards, chunk)
    residual_size = book[layout.WIDTH] * book[layout.BITS] >> 3
    scales = shards[shard, layout.SCALES] + 2 * first
    stored = _Stored(codes, size, scales, shards[shard, layout.RESIDUALS] + first * residual_size)
    pruning = reach < np.inf
    if pruning:
        for line in range(0, min(2 * length, 1024), 64):
            prefetch(scales + line)
        score_codes(book, query, table, codes, size, length, scratch.centroids)

    scratch.best[:] = -np.inf
    margin, row_of = np.float32(reach * query.spread), pointer(table.row_of.ctypes.data, np.uint32)
    singles, crowded = (
        pointer(scratch.contests.ctypes.data, np.int64),
        pointer(scratch.centroids.ctypes.data, np.int64),
    )
    for block in range(len(query.packed)):
        rows, real = rows_address(table, block), query.real[block]
        leaders = best_bytes(table, block, codes, size, length if pruning else 0)
        for start in range(0, length, _RUN):
            few = many = 0
            for vector in range(start, min(start + _RUN, length)):
                contests = real
                if pruning:
                    prefetch(stored.residuals + vector * residual_size)
                    slack = lanes.from_bfloat16(pointer(scales, np.uint16)[vector]) * margin
                    row = lanes.load_bytes(rows + np.int64(row_of[number_at(codes, size, vector)]) * BLOCK)
                    hope = lanes.plus(row, lanes.same_bytes(np.int64(min(slack, np.float32(254))) + 1))
                    contests &= ~lanes.above(leaders, hope)
                if count_bits(contests) > _MOST_SINGLES:
                    crowded[many] = vector
                    many += 1
                else:
                    singles[few] = vector << 32 | contests
                    few += contests != 0
            if many:
                _against_block(book, query, block, stored, scratch.centroids[:many], scratch)
            _against_singles(book, query, block, stored, few, scratch)

    score = query.base
    for vector in range(len(scratch.best)):
        if query.real[vector // BLOCK] >> vector % BLOCK & 1:
            score += scratch.best[vector] * query.weights[vector]
    return np.float32(score)
