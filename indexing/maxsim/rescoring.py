"""MaxSim scores from centroids and residuals."""

from typing import NamedTuple

import numpy as np

from lateshard.indexing.maxsim import lanes, layout
from lateshard.indexing.maxsim.fixed_point import BLOCK
from lateshard.indexing.maxsim.layout import number_at
from lateshard.indexing.maxsim.routing import best_bytes, codes_of
from lateshard.indexing.maxsim.table import Query, Table, rows_address, score_codes
from lateshard.indexing.native import kernel, pointer, prefetch
from lateshard.indexing.search.topk import drain, new_heap, offer

_RUN = 256
"""A chunk's vectors are taken this many at a time, so that scratch space has a fixed size."""


class Scratch(NamedTuple):
    centroids: np.ndarray  # int64 [_RUN]
    vectors: np.ndarray  # int64 [_RUN]: the vectors that may be some query vector's best
    contests: np.ndarray  # int64 [_RUN]: for each of those, a bit for each such query vector
    turns: np.ndarray  # int64 [_RUN]
    residuals: np.ndarray  # uint8 [_RUN, width]
    best: np.ndarray  # float32 [blocks * 32]: each query vector's best integer product


@kernel
def new_scratch(book: np.ndarray, query: Query) -> Scratch:
    lists = np.empty((4, _RUN), np.int64)
    residuals = np.empty((_RUN, book[layout.WIDTH]), np.uint8)
    return Scratch(lists[0], lists[1], lists[2], lists[3], residuals, np.empty_like(query.weights))


@kernel
def _unpack(book: np.ndarray, residuals: int, count: int, scratch: Scratch) -> None:
    width, bits, levels = book[layout.WIDTH], book[layout.BITS], lanes.load_bytes(book[layout.LEVELS])
    for at in range(count):
        packed = residuals + scratch.vectors[at] * (width * bits >> 3)
        out = scratch.residuals.ctypes.data + at * width
        for block in range(width // BLOCK):
            if bits == 2:
                values = lanes.unpack_2(packed + block * 8, levels)
            elif bits == 4:
                values = lanes.unpack_4(packed + block * 16, levels)
            else:
                values = lanes.unpack_1(packed + block * 4, levels)
            lanes.store_bytes(out + block * BLOCK, values)


@kernel
def _multiply(book: np.ndarray, query: Query, block: int, scales: int, count: int, scratch: Scratch) -> None:
    """Raise `scratch.best` with the listed vectors, each against the groups of 8 that it contests."""
    width, centroid_scales = book[layout.WIDTH], pointer(book[layout.CENTROID_SCALES], np.float32)
    turns, contests = pointer(scratch.turns.ctypes.data, np.int64), scratch.contests
    for part in range(4):
        waiting = 0
        for at in range(count):
            turns[waiting] = at
            waiting += (contests[at] >> 8 * part & 255) != 0
        group = 4 * block + part
        packed = query.packed.ctypes.data + group * 8 * width
        start = lanes.load_sums(query.starts.ctypes.data + group * 32)
        for turn in range(waiting):
            entry = np.uint32(turns[turn])
            centroid = book[layout.CENTROIDS] + scratch.centroids[entry] * width
            residual = scratch.residuals.ctypes.data + entry * width
            coarse = fine = start
            for first in range(0, width, BLOCK):
                for quad in range(8):
                    place = first + 4 * quad
                    coarse = lanes.add_products(coarse, centroid + place, packed + 8 * place)
                    fine = lanes.add_products(fine, residual + place, packed + 8 * place)
            scale = lanes.from_bfloat16(pointer(scales, np.uint16)[scratch.vectors[entry]])
            lanes.keep_larger_sum(
                scratch.best.ctypes.data + group * 32,
                lanes.scaled(coarse, centroid_scales[scratch.centroids[entry]]),
                lanes.scaled(fine, scale),
            )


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
    residuals = shards[shard, layout.RESIDUALS] + first * residual_size
    pruning = reach < np.inf
    if pruning:
        score_codes(book, query, table, codes, size, length, scratch.centroids)

    scratch.best[:] = -np.inf
    margin = np.float32(reach * query.spread)
    for block in range(len(query.packed)):
        rows, real = rows_address(table, block), query.real[block]
        leaders = best_bytes(table, block, codes, size, length if pruning else 0)
        for start in range(0, length, _RUN):
            count = np.uint32(0)
            for vector in range(start, min(start + _RUN, length)):
                centroid, contests = number_at(codes, size, vector), real
                if pruning:
                    slack = lanes.from_bfloat16(pointer(scales, np.uint16)[vector]) * margin
                    row = lanes.load_bytes(rows + table.row_of[np.uint32(centroid)] * BLOCK)
                    hope = lanes.plus(row, lanes.same_bytes(np.int64(min(slack, np.float32(254))) + 1))
                    contests &= ~lanes.above(leaders, hope)
                scratch.vectors[count], scratch.contests[count] = vector, contests
                scratch.centroids[count] = centroid
                count = np.uint32(count + (contests != 0))
            for at in range(count):
                prefetch(residuals + scratch.vectors[at] * residual_size)
                prefetch(book[layout.CENTROIDS] + scratch.centroids[at] * book[layout.WIDTH])
                prefetch(book[layout.CENTROIDS] + scratch.centroids[at] * book[layout.WIDTH] + 64)
            _unpack(book, residuals, np.int64(count), scratch)
            _multiply(book, query, block, scales, np.int64(count), scratch)

    score = query.base
    for vector in range(len(scratch.best)):
        if query.real[vector // BLOCK] >> vector % BLOCK & 1:
            score += scratch.best[vector] * query.weights[vector]
    return np.float32(score)


@kernel
def score_chunks(
    book: np.ndarray, shards: np.ndarray, query: Query, table: Table, chunks: np.ndarray, reach: float
) -> np.ndarray:
    scratch, scores = new_scratch(book, query), np.empty(len(chunks), np.float32)
    for at in range(len(chunks)):
        scores[at] = score_chunk(book, shards, query, table, chunks[at], reach, scratch)
    return scores


@kernel
def rescore(
    book: np.ndarray,
    shards: np.ndarray,
    query: Query,
    table: Table,
    candidates: np.ndarray,
    rough: np.ndarray,
    count: int,
    reach: float,
    caution: float,
) -> tuple[np.ndarray, np.ndarray, bool]:
    """The best `count` of candidates that come in order of their rough scores, and whether it stopped early.

    It learns how far true scores lie from rough ones as it goes, and stops once the next candidate would need
    `caution` deviations more than the usual gain to get in.
    """
    scratch = new_scratch(book, query)
    chunks, scores = new_heap(count)
    mean = squares = 0.0
    sure = False
    for at in range(len(candidates)):
        sure = at >= count + 8 and rough[at] + mean + caution * np.sqrt(squares / (at - 1)) < scores[0]
        if sure:
            break
        score = score_chunk(book, shards, query, table, candidates[at], reach, scratch)
        offer(chunks, scores, candidates[at], score)
        surprise = np.float64(score) - rough[at] - mean
        mean += surprise / (at + 1)
        squares += surprise * surprise * at / (at + 1)
    chunks, scores = drain(chunks, scores)
    return chunks, scores, sure
