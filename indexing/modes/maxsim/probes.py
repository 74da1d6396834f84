"""Which inverted lists a query reads: those of each query vector's best centroids, or of their best subcentroids."""

from typing import NamedTuple

import numpy as np

from lateshard.indexing.core.native import keep, kernel
from lateshard.indexing.modes.maxsim import lanes
from lateshard.indexing.modes.maxsim.codebook import Codebook
from lateshard.indexing.modes.maxsim.fixed_point import BLOCK
from lateshard.indexing.modes.maxsim.query import PackedQuery
from lateshard.indexing.modes.maxsim.table import (
    ZERO_SCORE,
    Table,
    best_rows,
    rows_address,
    rows_by_centroid,
    score_rows,
)

_BASE = 0.7
"""A chunk on none of a query vector's lists mostly scores far under their floor. So gains count from this share of
the floor, and a chunk on the lists of many query vectors comes before one that is high on few."""


class Probes(NamedTuple):
    keys: np.ndarray  # int64 [probes]: as the lists have them, by the group's numbering
    gains: np.ndarray  # uint8 [blocks, probes, 32]: what being on each list adds for each query vector


def probe(
    codebook: Codebook, query: PackedQuery, table: Table, greatest_scale: float, centroids: int, lists: int
) -> tuple[Probes, Table]:
    """Each query vector's best `lists` under its best `centroids`, and the table with their subcentroids' rows."""
    split = codebook.subcentroids, codebook.subcentroid_scales, codebook.subcentroid_offsets
    keys, gains, rows, row_of = _probe(*split, query, table, greatest_scale, centroids, lists)
    return Probes(keys, gains), table._replace(rows=rows, row_of=row_of)


@kernel
def _probe(
    subcentroids: np.ndarray,
    scales: np.ndarray,
    offsets: np.ndarray,
    query: PackedQuery,
    table: Table,
    greatest_scale: float,
    centroids: int,
    lists: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    chosen, floors = best_rows(table.rows, centroids)
    places = np.flatnonzero(chosen)
    numbers, counts = table.scored[places], np.zeros(len(places), np.int64)
    for at, number in enumerate(numbers):
        if number < len(offsets) - 1:
            counts[at] = offsets[number + 1] - offsets[number]
    total = counts.sum()
    if total == 0:
        return numbers << 8, _gains(table.rows, places + 1, _lowered(floors)), table.rows, table.row_of

    # `sources` has each list's row: a subcentroid's, or that of a centroid which has none.
    addresses, factors = np.empty(total, np.int64), np.empty(total, np.float32)
    keys = np.empty(total + np.count_nonzero(counts == 0), np.int64)
    sources, row_of = np.empty_like(keys), rows_by_centroid(table.scored, len(table.row_of))
    first, done, listed = table.rows.shape[1] + 1, 0, 0
    for at, number in enumerate(numbers):
        if counts[at] == 0:
            keys[listed], sources[listed] = number << 8, places[at] + 1
            listed += 1
            continue
        row_of[number] = first + done - 1 << 8 | 255
        for rank in range(counts[at]):
            place = offsets[number] + rank
            addresses[done] = np.int64(subcentroids.ctypes.data) + place * subcentroids.shape[1]
            factors[done] = min(scales[place], greatest_scale)
            keys[listed], sources[listed] = number << 8 | rank + 1, first + done
            done, listed = done + 1, listed + 1
    rows = _joined(table.rows, score_rows(query, addresses, factors))

    nothing = np.zeros_like(floors)
    chosen, own_floors = best_rows(_gains(rows, np.append(0, sources), nothing), lists)
    return (
        keys[chosen],
        _gains(rows, sources[chosen], _lowered(np.maximum(floors, own_floors))),
        rows,
        row_of,
    )


@kernel
def _lowered(floors: np.ndarray) -> np.ndarray:
    return (ZERO_SCORE + _BASE * (floors - np.float64(ZERO_SCORE))).astype(np.uint8)


@kernel
def _joined(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    rows = np.empty((len(first), first.shape[1] + second.shape[1], BLOCK), np.uint8)
    for block in range(len(rows)):
        out = rows_address(rows, block)
        for part in (first, second):
            source = rows_address(part, block)
            for place in range(0, part.shape[1] * BLOCK, BLOCK):
                lanes.store_bytes(out + place, lanes.load_bytes(source + place))
            out += part.shape[1] * BLOCK
    keep(first)
    keep(second)
    return rows


@kernel
def _gains(rows: np.ndarray, places: np.ndarray, floors: np.ndarray) -> np.ndarray:
    """How far some rows are above each query vector's floor."""
    gains = np.empty((len(rows), len(places), BLOCK), np.uint8)
    for block in range(len(rows)):
        floor = lanes.load_bytes(floors.ctypes.data + block * BLOCK)
        source, out = rows_address(rows, block), rows_address(gains, block)
        for at, place in enumerate(places):
            lanes.store_bytes(out + at * BLOCK, lanes.minus(lanes.load_bytes(source + place * BLOCK), floor))
    return gains
