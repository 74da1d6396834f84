"""One chunk's MaxSim score, from its centroids and residuals. It depends on nothing else in the index."""

from typing import Any, NamedTuple

import numba
import numpy as np

from lateshard.indexing.core.native import kernel, pointer, prefetch, row_at
from lateshard.indexing.modes.maxsim import lanes, layout
from lateshard.indexing.modes.maxsim.fixed_point import BLOCK, ROW_ZERO
from lateshard.indexing.modes.maxsim.layout import centroid_places, code_at, codes_of
from lateshard.indexing.modes.maxsim.query import PackedQuery, block_products

_RUN = 64
"""A chunk's vectors are decompressed this many at a time, so that they stay in the nearest cache."""


class Scratch(NamedTuple):
    rows: np.ndarray  # uint8 [_RUN, width]
    scales: np.ndarray  # float32 [_RUN]
    ahead: np.ndarray  # int64 [_RUN]: the addresses of the next run's centroids, to fetch meanwhile
    best: np.ndarray  # float32 [blocks * 32]: each query vector's best integer product


@kernel
def new_scratch(book: np.ndarray, query: PackedQuery) -> Scratch:
    rows = np.empty((_RUN, book[layout.WIDTH]), np.uint8)
    return Scratch(rows, np.empty(_RUN, np.float32), np.zeros(_RUN, np.int64), np.empty_like(query.weights))


@numba.njit(inline="always")
def _unpacked(residuals: int, first: int, bits: int, levels: Any) -> Any:
    """The 32 dimensions from `first` of the residuals at an address."""
    place = residuals + (first * bits >> 3)
    if bits == 2:
        return lanes.unpack_2(place, levels)
    if bits == 4:
        return lanes.unpack_4(place, levels)
    return lanes.unpack_1(place, levels)


@numba.njit(inline="always")
def decompress_run(
    book: Any, shard: Any, first: int, count: int, scratch: Scratch, width: int, bits: int
) -> None:
    """Add some vectors' centroids and residuals into one row each, which halves the products that they need."""
    levels, weight = lanes.load_bytes(book[layout.LEVELS]), book[layout.BLEND_WEIGHT]
    start = (256 - weight) * ROW_ZERO + 128
    codes, size, rows = shard[layout.CODES], shard[layout.CODES + 1], np.int64(scratch.rows.ctypes.data)
    for at in range(count):
        row, scale = centroid_places(book, shard, code_at(codes, size, first + at), width)
        coarse = pointer(scale, np.float32)[0]
        fine = lanes.from_bfloat16(pointer(shard[layout.SCALES], np.uint16)[first + at])
        scratch.scales[at] = (coarse + fine) * np.float32(256 / weight)
        share = np.int64(coarse / (coarse + fine) * np.float32(weight) + np.float32(0.5))
        residual = shard[layout.RESIDUALS] + (first + at) * (width * bits >> 3)
        for place in range(0, width, BLOCK):
            parts = lanes.load_bytes(row + place), _unpacked(residual, place, bits, levels)
            joined = lanes.blend(parts[0], parts[1], share + 256 * (weight - share), start)
            lanes.store_bytes(rows + at * width + place, joined)


@kernel
def raise_best(query: PackedQuery, width: int, count: int, scratch: Scratch) -> None:
    """By the vectors in `scratch`."""
    rows = np.int64(scratch.rows.ctypes.data)
    for block in range(len(query.packed)):
        packed = query.packed.ctypes.data + block * BLOCK * width
        starts, place = query.starts.ctypes.data + block * 128, scratch.best.ctypes.data + block * 128
        best = lanes.load_scores(place)
        for at in range(0, count, 2):
            other = min(at + 1, count - 1)
            for line in (0, 64):
                prefetch(scratch.ahead[at] + line)
                prefetch(scratch.ahead[other] + line)
            first, second = block_products(packed, starts, width, rows + at * width, rows + other * width)
            best = lanes.higher(best, lanes.scaled(first, scratch.scales[at]))
            best = lanes.higher(best, lanes.scaled(second, scratch.scales[other]))
        lanes.store_scores(place, best)


@numba.njit(inline="always")
def _note_ahead(book: Any, shard: Any, codes: int, size: int, count: int, scratch: Scratch) -> None:
    for at in range(min(_RUN, count)):
        scratch.ahead[at], scale = centroid_places(book, shard, code_at(codes, size, at), book[layout.WIDTH])
        prefetch(scale)


@kernel
def _fetch_chunk(book: np.ndarray, shards: np.ndarray, chunk: int) -> None:
    shard, first, length, codes, code_size = codes_of(shards, chunk)
    size = book[layout.WIDTH] * book[layout.BITS] >> 3
    for line in range(0, min(length * code_size, 256) + 63, 64):
        prefetch(codes + line)
    for line in range(0, min(2 * length, 512), 64):
        prefetch(shards[shard, layout.SCALES] + 2 * first + line)
    for line in range(0, min(length * size, 2048), 64):
        prefetch(shards[shard, layout.RESIDUALS] + first * size + line)


@kernel
def score_chunk(
    book: np.ndarray, shards: np.ndarray, query: PackedQuery, chunk: int, following: int, scratch: Scratch
) -> np.float32:
    """What the `following` chunk needs is fetched meanwhile."""
    _fetch_chunk(book, shards, following)
    number, first, length, codes, size = codes_of(shards, chunk)
    group, shard = pointer(np.int64(book.ctypes.data), np.int64), row_at(shards, number)
    width, bits = book[layout.WIDTH], book[layout.BITS]
    scratch.best[:] = -np.inf
    for start in range(0, length, _RUN):
        count = min(_RUN, length - start)
        if width == 128 and bits == 2:  # With constants, the compiler unrolls the usual case.
            decompress_run(group, shard, first + start, count, scratch, 128, 2)
        else:
            decompress_run(group, shard, first + start, count, scratch, width, bits)
        if start + count < length:
            _note_ahead(group, shard, codes + (start + count) * size, size, length - start - count, scratch)
        else:
            number, _, ahead, codes, size = codes_of(shards, following)
            _note_ahead(group, row_at(shards, number), codes, size, ahead, scratch)
        raise_best(query, width, count, scratch)

    score = query.base
    for vector in range(len(scratch.best)):
        score += scratch.best[vector] * query.weights[vector]
    return np.float32(score)
