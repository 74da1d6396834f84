"""Finding the chunks worth rescoring: parents, then centroids, then inverted lists, then rough scores."""

from typing import Any

import numpy as np

from lateshard.indexing.maxsim import lanes, layout
from lateshard.indexing.maxsim.fixed_point import BLOCK
from lateshard.indexing.maxsim.layout import codes_of, number_at
from lateshard.indexing.maxsim.query import Query
from lateshard.indexing.maxsim.table import (
    Table,
    best_bytes,
    rows_address,
    score_centroids,
    score_codes,
    score_rows,
)
from lateshard.indexing.native import keep, kernel, pointer, prefetch
from lateshard.indexing.search.topk import drain, new_heap, offer

_FEW_CENTROIDS = 2048
"""A codebook of this many is scored whole."""
_DEEPEST = 254
"""Rows are counted in bytes, so a greater depth takes them all."""


@kernel
def _floor(rows: int, count: int, depth: int) -> Any:
    """For each query vector, about the highest score that more than `depth` of the rows reach."""
    if depth > _DEEPEST:
        return lanes.same_bytes(0)
    # Counting among the maxima of interleaved rows is quicker, and misses few: neighbours are alike.
    kept = min(count, max(8 * depth, 128))
    scratch = np.zeros((kept, BLOCK), np.uint8)
    maxima = np.int64(scratch.ctypes.data)
    for first in range(0, count, max(kept, 1)):
        for at in range(min(kept, count - first)):
            row, place = lanes.load_bytes(rows + (first + at) * BLOCK), maxima + at * BLOCK
            lanes.store_bytes(place, lanes.larger(row, lanes.load_bytes(place)))

    zero, one = lanes.same_bytes(0), lanes.same_bytes(1)
    floor, enough = zero, lanes.same_bytes(depth + 1)
    for bit in range(7, -1, -1):
        trial, reached = lanes.plus(floor, lanes.same_bytes(1 << bit)), zero
        for at in range(kept):
            row = lanes.load_bytes(scratch.ctypes.data + at * BLOCK)
            reached = lanes.plus(reached, lanes.where_at_least(row, trial, one, zero))
        floor = lanes.where_at_least(reached, enough, trial, floor)
    keep(scratch)
    return floor


@kernel
def _best_rows(table: Table, first: int, count: int, depth: int) -> tuple[np.ndarray, np.ndarray]:
    """Which of a run of rows are among the `depth` best for some query vector, and each vector's floor."""
    chosen, floors = np.zeros(count, np.bool_), np.empty((len(table.rows), BLOCK), np.uint8)
    for block in range(len(table.rows)):
        rows = rows_address(table, block) + first * BLOCK
        floor = _floor(rows, count, depth)
        lanes.store_bytes(floors.ctypes.data + block * BLOCK, floor)
        for at in range(count):
            chosen[at] |= lanes.above(lanes.load_bytes(rows + at * BLOCK), floor) != 0
    return chosen, floors


@kernel
def _open_parents(book: np.ndarray, query: Query, table: Table, depth: int, least: int) -> np.ndarray:
    """Score the parents, then the children of the best. Gives those children, in their rows' order."""
    parents = book[layout.PARENT_COUNT]
    table.used[0] = 0
    numbers = np.arange(parents)
    score_rows(query, table, book[layout.WIDTH], book[layout.PARENTS], book[layout.PARENT_SCALES], numbers)
    chosen, _ = _best_rows(table, 0, parents, depth)
    # A query of few distinct vectors opens few parents, and can afford to look deeper.
    while chosen.sum() * len(table.row_of) < least * parents and depth < _DEEPEST:
        depth += depth // 2 + 1
        chosen, _ = _best_rows(table, 0, parents, depth)
    chosen |= len(table.row_of) <= _FEW_CENTROIDS

    children, count = np.empty(len(table.row_of), np.int64), 0
    for centroid in range(len(table.row_of)):
        children[np.uint32(count)] = centroid
        count += chosen[np.uint32(table.row_of[centroid])]
    score_centroids(book, query, table, children[:count])
    return children[:count]


@kernel
def _add_lists(span: np.ndarray, probes: np.ndarray, table: Table, block: int, best: int) -> None:
    """Raise each chunk's row at `best` to the rows of the probed centroids (ascending) that it holds."""
    rows, offsets = rows_address(table, block), pointer(span[layout.LIST_OFFSETS], np.uint32)
    centroids, centroid_size = span[layout.LIST_CENTROIDS], span[layout.LIST_CENTROIDS + 1]
    chunks, chunk_size = span[layout.LIST_CHUNKS], span[layout.LIST_CHUNKS + 1]

    # All the binary searches advance together, so that their cache misses overlap and nothing branches.
    places, length = np.zeros(len(probes), np.int64), span[layout.LISTS]
    while length > 1:
        half = length // 2
        for at in range(len(probes)):
            places[at] += half * (number_at(centroids, centroid_size, places[at] + half) <= probes[at])
        length -= half
    for place in places:
        prefetch(chunks + offsets[place] * chunk_size)
    for at in range(len(probes)):
        if number_at(centroids, centroid_size, places[at]) != probes[at]:
            continue
        row = lanes.load_bytes(rows + table.row_of[probes[at]] * BLOCK)
        for posting in range(np.int64(offsets[places[at]]), np.int64(offsets[places[at] + 1])):
            place = best + number_at(chunks, chunk_size, posting) * BLOCK
            lanes.store_bytes(place, lanes.larger(row, lanes.load_bytes(place)))


@kernel
def probe(
    book: np.ndarray,
    lists: np.ndarray,
    query: Query,
    table: Table,
    allowed: np.ndarray,
    parent_depth: int,
    centroids: int,
    depth: int,
    count: int,
) -> np.ndarray:
    """The `count` allowed chunks that do best on each query vector's `depth` nearest centroids.

    The table must be new. A query vector that finds nothing in a chunk counts its floor there.
    """
    children = _open_parents(book, query, table, parent_depth, centroids)
    chosen, floors = _best_rows(table, book[layout.PARENT_COUNT], len(children), depth)
    probes = children[chosen]

    most = lists[:, layout.CHUNKS].max()
    scratch, sums = np.zeros((most, BLOCK), np.uint8), np.empty(most, np.int32)
    best, zero = np.int64(scratch.ctypes.data), lanes.same_bytes(0)
    chunks, scores = new_heap(count)
    for span in lists:
        size, first_chunk = span[layout.CHUNKS], span[layout.FIRST_CHUNK]
        sums[:size] = 0
        for block in range(len(floors)):
            _add_lists(span, probes, table, block, best)
            floor = lanes.load_bytes(floors.ctypes.data + block * BLOCK)
            for chunk in range(size):
                sums[chunk] += lanes.total(lanes.larger(floor, lanes.load_bytes(best + chunk * BLOCK)))
                lanes.store_bytes(best + chunk * BLOCK, zero)
        for chunk in range(size):
            if sums[chunk] > scores[0] and allowed[first_chunk + chunk]:
                offer(chunks, scores, first_chunk + chunk, np.float32(sums[chunk]))
    keep(scratch)
    keep(floors)
    return chunks[chunks >= 0]


@kernel
def rank_roughly(
    book: np.ndarray, shards: np.ndarray, query: Query, table: Table, candidates: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """The best `count` candidates by their centroids alone, and those scores less a constant."""
    routed = table.used[0] > book[layout.PARENT_COUNT]  # Otherwise the parents have no rows to stand in.
    scratch = np.empty(256, np.int64)
    chunks, scores = new_heap(count)
    for at in range(len(candidates)):
        _, _, length, codes, size = codes_of(shards, candidates[min(at + 2, len(candidates) - 1)])
        for line in range(0, length * size, 64):
            prefetch(codes + line)
        _, _, length, codes, size = codes_of(shards, candidates[at])
        if not routed:
            score_codes(book, query, table, codes, size, length, scratch)
        steps = 0
        for block in range(len(table.rows)):
            steps += lanes.total(best_bytes(table, block, codes, size, length))
        offer(chunks, scores, candidates[at], np.float32(steps * query.step))
    return drain(chunks, scores)
