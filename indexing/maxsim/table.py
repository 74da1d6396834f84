"""The score table: one query's scores against centroids, a byte for each query vector.

A row is 32 bytes, so a chunk's rough score costs one load and one maximum for each of its vectors. Rows are
made on demand. Until a centroid has its own, its parent's row stands in.
"""

from typing import Any, NamedTuple

import numpy as np

from lateshard.indexing.maxsim import lanes
from lateshard.indexing.maxsim.codebook import Codebook
from lateshard.indexing.maxsim.fixed_point import BLOCK, ROW_ZERO, padded, to_integers
from lateshard.indexing.maxsim.layout import CENTROID_SCALES, CENTROIDS, PARENT_COUNT, WIDTH, number_at
from lateshard.indexing.native import kernel, pointer, prefetch

_FREE_DIMENSIONS = 96
"""Wider vectors vary in about this many directions at most, so their residuals line up with a query more
often than random ones would."""


class Query(NamedTuple):
    """Query vectors in blocks of 32, each four groups of 8. Vectors that fill the last block are zero."""

    packed: np.ndarray  # int8 [blocks, 4, width / 4, 8, 4]
    starts: np.ndarray  # int16 [blocks, 4, 8, 2]: where each sum starts, to cancel ROW_ZERO
    real: np.ndarray  # int64 [blocks]: a bit for each vector that is not zero
    weights: np.ndarray  # float32 [blocks * 32]: from an integer product to a similarity
    factors: np.ndarray  # float32 [blocks * 32]: from an integer product to the table's steps
    step: float  # the similarity that one step in the table stands for
    spread: float  # the deviation, in steps, of a product with a residual of scale 1
    base: float  # the sum of every query vector's product with the codebook's mean


class Table(NamedTuple):
    rows: np.ndarray  # uint8 [blocks, parents + centroids, 32]
    row_of: np.ndarray  # int32 [centroids]: below the number of parents until the centroid has its own
    used: np.ndarray  # int64 [1]: how many rows are taken


def prepare(vectors: np.ndarray, codebook: Codebook, residual_gain: float) -> Query:
    stored, longest, base = _project(vectors, codebook.query_basis, codebook.mean, padded(len(vectors)))
    integers, weights = to_integers(stored, 127)
    step = longest * max(codebook.radius, 1e-15) / 127
    spread = longest * residual_gain * max(codebook.width / _FREE_DIMENSIONS, 1) ** 0.5
    packed, starts, real = _pack(integers)
    return Query(packed, starts, real, weights, weights / step, step, spread / step, base)


@kernel
def _project(
    vectors: np.ndarray, basis: np.ndarray, mean: np.ndarray, rows: int
) -> tuple[np.ndarray, float, float]:
    """`vectors @ basis` with rows of zeros added, its greatest norm, and the sum of `vectors @ mean`.

    BLAS would wake threads for this, and they then spin on cores that the encoder needs.
    """
    (dimensions, width), longest, base = basis.shape, 1e-30, 0.0
    stored = np.zeros((rows, width), np.float32)
    for row in range(len(vectors)):
        vector, out = vectors[row], stored[row]
        for first in range(0, dimensions - 3, 4):
            a, b, c, d = vector[first], vector[first + 1], vector[first + 2], vector[first + 3]
            e, f, g, h = basis[first], basis[first + 1], basis[first + 2], basis[first + 3]
            for at in range(width):
                out[at] += a * e[at] + b * f[at] + c * g[at] + d * h[at]
        for rest in range(dimensions - dimensions % 4, dimensions):
            for at in range(width):
                out[at] += vector[rest] * basis[rest, at]
        squares = 0.0
        for at in range(width):
            squares += out[at] * out[at]
        for at in range(dimensions):
            base += vector[at] * mean[at]
        longest = max(longest, squares)
    return stored, np.sqrt(longest), base


@kernel
def _pack(integers: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    count, width = integers.shape
    packed = np.empty((count // BLOCK, 4, width // 4, 8, 4), np.int8)
    starts = np.zeros((count // BLOCK, 4, 8, 2), np.int16)
    real = np.zeros(count // BLOCK, np.int64)
    for vector in range(count):
        block, group, lane = vector // BLOCK, vector // 8 % 4, vector % 8
        low = high = 0
        for quad in range(width // 4):
            for at in range(4):
                packed[block, group, quad, lane, at] = integers[vector, 4 * quad + at]
            low += integers[vector, 4 * quad] + integers[vector, 4 * quad + 1]
            high += integers[vector, 4 * quad + 2] + integers[vector, 4 * quad + 3]
        starts[block, group, lane, 0], starts[block, group, lane, 1] = -ROW_ZERO * low, -ROW_ZERO * high
        real[block] |= np.int64(integers[vector].any()) << vector % BLOCK
    return packed, starts, real


@kernel
def score_rows(query: Query, table: Table, width: int, rows: int, scales: int, numbers: np.ndarray) -> None:
    """Score some of the stored rows at an address into the table's next free rows."""
    for block in range(len(query.packed)):
        packed = query.packed.ctypes.data + block * BLOCK * width
        starts, factors = query.starts.ctypes.data + block * 128, query.factors.ctypes.data + block * 128
        out = table.rows.ctypes.data + (block * table.rows.shape[1] + table.used[0]) * BLOCK
        for at in range(len(numbers)):
            ahead = rows + numbers[min(at + 4, len(numbers) - 1)] * width
            prefetch(ahead)
            prefetch(ahead + 64)
            row, scale = rows + numbers[at] * width, pointer(scales, np.float32)[numbers[at]]
            a, b = lanes.load_sums(starts), lanes.load_sums(starts + 32)
            c, d = lanes.load_sums(starts + 64), lanes.load_sums(starts + 96)
            for first in range(0, width, BLOCK):
                for quad in range(8):
                    place, group = row + first + 4 * quad, packed + 8 * first + 32 * quad
                    a = lanes.add_products(a, place, group)
                    b = lanes.add_products(b, place, group + 8 * width)
                    c = lanes.add_products(c, place, group + 16 * width)
                    d = lanes.add_products(d, place, group + 24 * width)
            e, f, g = lanes.scaled(a, scale), lanes.scaled(b, scale), lanes.scaled(c, scale)
            lanes.store_bytes(out + at * BLOCK, lanes.to_bytes(e, f, g, lanes.scaled(d, scale), factors))
    table.used[0] += len(numbers)


@kernel
def score_centroids(book: np.ndarray, query: Query, table: Table, centroids: np.ndarray) -> None:
    """Give each of these centroids a row of its own, unless it has one. The array is overwritten."""
    count, parents, used = 0, book[PARENT_COUNT], table.used[0]
    for centroid in centroids:
        row = table.row_of[np.uint32(centroid)]
        missing = row < parents
        table.row_of[np.uint32(centroid)] = row + missing * (used + count - row)
        centroids[np.uint32(count)] = centroid
        count += missing
    score_rows(query, table, book[WIDTH], book[CENTROIDS], book[CENTROID_SCALES], centroids[:count])


@kernel
def score_codes(
    book: np.ndarray, query: Query, table: Table, codes: int, size: int, length: int, scratch: np.ndarray
) -> None:
    """The same, for the centroids of a chunk's codes."""
    for start in range(0, length, len(scratch)):
        run = min(len(scratch), length - start)
        for at in range(run):
            scratch[at] = number_at(codes, size, start + at)
        score_centroids(book, query, table, scratch[:run])


def new_table(codebook: Codebook, query: Query) -> Table:
    """A table with room for every row. The parents' rows come first, and only routing fills them."""
    parents = len(codebook.parents)
    rows = np.empty((len(query.packed), parents + len(codebook), BLOCK), np.uint8)
    return Table(rows, codebook.parent_of.astype(np.int32), np.array([parents]))


@kernel
def rows_address(table: Table, block: int) -> Any:
    return np.int64(table.rows.ctypes.data) + block * table.rows.shape[1] * BLOCK
