"""Putting chunks in order by their centroids alone: first from inverted lists, then from all their codes."""

from typing import Any

import numba
import numpy as np

from lateshard.indexing.core.native import keep, kernel, pointer, prefetch
from lateshard.indexing.modes.maxsim import lanes, layout
from lateshard.indexing.modes.maxsim.fixed_point import BLOCK
from lateshard.indexing.modes.maxsim.layout import centroid_at, codes_of, number_at
from lateshard.indexing.modes.maxsim.table import Table, best_rows, rows_address


@kernel
def _highest(values: np.ndarray, count: int) -> np.ndarray:
    """The places of the `count` highest of some small whole numbers, highest first."""
    starts = np.zeros(values.max() + 1 if len(values) else 0, np.int32)
    for value in values:
        starts[np.uint32(value)] += 1
    taken, least = 0, len(starts)
    while least > 0 and taken < count:
        least -= 1
        starts[least], taken = taken, taken + starts[least]
    places = np.empty(taken, np.int64)
    for at in range(len(values)):
        if values[at] >= least:
            places[starts[values[at]]] = at
            starts[values[at]] += 1
    return places[:count]


@kernel
def _find_lists(span: np.ndarray, trained: int, probes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Which of some centroids a span has lists for, and where those are."""
    shift, low = span[layout.SHIFT], trained + span[layout.SHIFT]
    probes = probes[(probes < trained) | (probes >= low)]
    numbers = probes - shift * (probes >= trained)
    centroids, size = span[layout.LIST_CENTROIDS], span[layout.LIST_CENTROIDS + 1]
    # All the binary searches advance together, so that their cache misses overlap and nothing branches.
    places, length = np.zeros(len(probes), np.int64), span[layout.LISTS]
    while length > 1:
        half = length // 2
        for at in range(len(probes)):
            places[at] += half * (number_at(centroids, size, places[at] + half) <= numbers[at])
        length -= half
    found = 0
    for at in range(len(probes)):
        probes[found], places[found] = probes[at], places[at]
        found += number_at(centroids, size, places[at]) == numbers[at]
    return probes[:found], places[:found]


@kernel
def _add_lists(
    span: np.ndarray, probes: np.ndarray, places: np.ndarray, table: Table, block: int, best: int
) -> None:
    """Raise each chunk's row at `best` to the rows of the probed centroids that it holds."""
    rows, offsets = rows_address(table.rows, block), pointer(span[layout.LIST_OFFSETS], np.uint32)
    chunks, size = span[layout.LIST_CHUNKS], span[layout.LIST_CHUNKS + 1]
    for at in range(len(probes)):
        prefetch(chunks + offsets[places[min(at + 8, len(places) - 1)]] * size)
        row = lanes.load_bytes(rows + table.row_of[probes[at]] * BLOCK)
        for posting in range(np.int64(offsets[places[at]]), np.int64(offsets[places[at] + 1])):
            place = best + number_at(chunks, size, posting) * BLOCK
            lanes.store_bytes(place, lanes.larger(row, lanes.load_bytes(place)))


@kernel
def from_lists(
    book: np.ndarray, lists: np.ndarray, table: Table, allowed: np.ndarray, depth: int, count: int
) -> np.ndarray:
    """At most `count` allowed chunks that hold some query vector's `depth` best centroids, the best first.

    A chunk counts, for each query vector, how far its best such centroid is above all the others.
    """
    chosen, floors = best_rows(table.rows, depth)
    probes = table.scored[chosen].astype(np.int64)
    scratch = np.zeros((lists[:, layout.CHUNKS].max(), BLOCK), np.uint8)
    sums, zero = np.zeros(len(scratch), np.int32), lanes.same_bytes(0)
    chunks, values, found = np.empty(len(allowed) + 1, np.int32), np.empty(len(allowed) + 1, np.int32), 0
    best = np.int64(scratch.ctypes.data)
    for span in lists:
        own, places = _find_lists(span, book[layout.TRAINED], probes)
        first, size = span[layout.FIRST_CHUNK], span[layout.CHUNKS]
        for block in range(len(floors)):
            _add_lists(span, own, places, table, block, best)
            floor = lanes.load_bytes(floors.ctypes.data + block * BLOCK)
            for chunk in range(size):
                sums[chunk] += lanes.total(lanes.minus(lanes.load_bytes(best + chunk * BLOCK), floor))
                lanes.store_bytes(best + chunk * BLOCK, zero)
        for chunk in range(size):
            chunks[np.uint32(found)], values[np.uint32(found)] = first + chunk, sums[chunk]
            found += (sums[chunk] > 0) & allowed[np.uint32(first + chunk)]
            sums[chunk] = 0
    keep(scratch)
    keep(floors)
    return chunks[_highest(values[:found], count)].astype(np.int64)


@kernel
def rare_holders(
    book: np.ndarray,
    lists: np.ndarray,
    tokens: np.ndarray,
    by_token: np.ndarray,
    token_ids: np.ndarray,
    most: int,
) -> np.ndarray:
    """The chunks on the lists of each of some tokens, where those have `most` postings or fewer in all.

    `tokens` ascend, and `by_token` has the centroid of each.
    """
    token_ids = np.unique(token_ids)
    holders, kept = np.empty(len(token_ids) * most, np.int64), 0
    for token in token_ids:
        centroids = by_token[np.searchsorted(tokens, token) : np.searchsorted(tokens, token, "right")]
        found = most + 1 if len(centroids) > most else 0
        for span in lists:
            if found > most:
                break
            offsets = pointer(span[layout.LIST_OFFSETS], np.uint32)
            for place in _find_lists(span, book[layout.TRAINED], centroids)[1]:
                for posting in range(np.int64(offsets[place]), np.int64(offsets[place + 1])):
                    found += 1
                    if found > most:
                        break
                    chunk = number_at(span[layout.LIST_CHUNKS], span[layout.LIST_CHUNKS + 1], posting)
                    holders[kept + found - 1] = span[layout.FIRST_CHUNK] + chunk
        kept += found if found <= most else 0
    return np.unique(holders[:kept])


@numba.njit(inline="always")
def _best_bytes(rows: int, row_of: Any, codes: int, size: int, count: int, trained: int, shift: int) -> Any:
    """For each query vector, its best score among the centroids of a chunk's codes."""
    front = back = lanes.same_bytes(0)  # From both ends, so that no maximum waits for the one before.
    for at in range((count + 1) // 2):
        one = np.int64(row_of[centroid_at(codes, size, at, trained, shift)])
        two = np.int64(row_of[centroid_at(codes, size, count - 1 - at, trained, shift)])
        front = lanes.larger(front, lanes.load_bytes(rows + one * BLOCK))
        back = lanes.larger(back, lanes.load_bytes(rows + two * BLOCK))
    return lanes.larger(front, back)


@kernel
def rank_roughly(
    book: np.ndarray, shards: np.ndarray, table: Table, chunks: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The places of some chunks in the order of their scores by centroids alone, and those, in the table's steps."""
    row_of, trained = pointer(table.row_of.ctypes.data, np.uint32), book[layout.TRAINED]
    steps = np.zeros(len(chunks), np.int32)
    for at in range(len(chunks)):
        _, _, length, codes, size = codes_of(shards, chunks[min(at + 3, len(chunks) - 1)])
        for line in range(0, length * size + 63, 64):
            prefetch(codes + line)
        shard, _, length, codes, size = codes_of(shards, chunks[at])
        for block in range(len(table.rows)):
            rows, shift = rows_address(table.rows, block), shards[shard, layout.SHIFT]
            if size == 2 and not shift:  # With constants, the compiler shortens the usual case.
                best = _best_bytes(rows, row_of, codes, 2, length, trained, 0)
            else:
                best = _best_bytes(rows, row_of, codes, size, length, trained, shift)
            steps[at] += lanes.total(best)
    order = _highest(steps, len(steps))
    return order, steps[order]
