"""A query in the forms that the kernels multiply: bytes, in a codebook's basis."""

from typing import Any, NamedTuple

import numba
import numpy as np

from lateshard.indexing.maxsim import lanes
from lateshard.indexing.maxsim.codebook import Codebook
from lateshard.indexing.maxsim.fixed_point import BLOCK, ROW_ZERO, padded
from lateshard.indexing.maxsim.integers import to_integers
from lateshard.indexing.native import kernel, pointer

_FREE_DIMENSIONS = 96
"""Wider vectors vary in about this many directions at most, so their residuals line up with a query more
often than random ones would."""


class Query(NamedTuple):
    """Query vectors in blocks of 32, each four groups of 8. Vectors that fill the last block are zero."""

    packed: np.ndarray  # int8 [blocks, 4, width / 4, 8, 4]: to multiply a row by a whole block
    starts: np.ndarray  # int16 [blocks, 4, 8, 2]: where each of those sums starts, to cancel ROW_ZERO
    singles: np.ndarray  # int8 [blocks * 32, width]: to multiply a row by one vector
    single_starts: np.ndarray  # int16 [blocks * 32, 16]
    real: np.ndarray  # int64 [blocks]: a bit for each vector that is not zero
    weights: np.ndarray  # float32 [blocks * 32]: from an integer product to a similarity
    factors: np.ndarray  # float32 [blocks * 32]: from an integer product to the table's steps
    step: float  # the similarity that one step in the table stands for
    spread: float  # the deviation, in steps, of a product with a residual of scale 1
    base: float  # the sum of every query vector's product with the codebook's mean


def prepare(vectors: np.ndarray, codebook: Codebook, residual_gain: float) -> Query:
    gain = residual_gain * max(codebook.width / _FREE_DIMENSIONS, 1) ** 0.5
    radius = max(codebook.radius, 1e-15)
    return Query(*_prepare(vectors, codebook.query_basis, codebook.mean, padded(len(vectors)), radius, gain))


@kernel
def _prepare(
    vectors: np.ndarray, basis: np.ndarray, mean: np.ndarray, rows: int, radius: float, gain: float
) -> tuple:
    stored = _project(vectors, basis, rows)
    longest, base = 1e-15, 0.0
    for row in range(len(vectors)):
        longest = max(longest, np.sqrt(_dot(stored[row], stored[row])))
        base += _dot(vectors[row], mean)
    singles, weights = to_integers(stored, 127)
    packed, starts, single_starts, real = _pack(singles)
    step = longest * radius / 127
    factors = (weights / step).astype(np.float32)
    return packed, starts, singles, single_starts, real, weights, factors, step, longest * gain / step, base


@numba.njit(fastmath={"reassoc"})
def _dot(first: np.ndarray, second: np.ndarray) -> float:
    total = 0.0
    for at in range(len(first)):
        total += first[at] * second[at]
    return total


@kernel
def _project(vectors: np.ndarray, basis: np.ndarray, rows: int) -> np.ndarray:
    """`vectors @ basis` with rows of zeros added.

    BLAS would wake threads for this, and they then spin on cores that the encoder needs.
    """
    dimensions, width = basis.shape
    stored = np.zeros((rows, width), np.float32)
    for row in range(0, len(vectors), 2):
        other = min(row + 1, len(vectors) - 1)
        for first in range(0, width, BLOCK):
            a = b = c = d = e = f = g = h = lanes.same_floats(0)
            for at in range(dimensions):
                upper, lower = lanes.same_floats(vectors[row, at]), lanes.same_floats(vectors[other, at])
                place = basis.ctypes.data + 4 * (at * width + first)
                w, x = lanes.load_floats(place), lanes.load_floats(place + 32)
                y, z = lanes.load_floats(place + 64), lanes.load_floats(place + 96)
                a, b = lanes.add_times(a, upper, w), lanes.add_times(b, upper, x)
                c, d = lanes.add_times(c, upper, y), lanes.add_times(d, upper, z)
                e, f = lanes.add_times(e, lower, w), lanes.add_times(f, lower, x)
                g, h = lanes.add_times(g, lower, y), lanes.add_times(h, lower, z)
            for part, (mine, theirs) in enumerate(((a, e), (b, f), (c, g), (d, h))):
                lanes.store_floats(stored.ctypes.data + 4 * (row * width + first + 8 * part), mine)
                lanes.store_floats(stored.ctypes.data + 4 * (other * width + first + 8 * part), theirs)
    return stored


@kernel
def _pack(singles: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    count, width = singles.shape
    packed = np.empty((count // BLOCK, 4, width // 4, 8, 4), np.int8)
    starts, single_starts = np.zeros((count // BLOCK, 4, 8, 2), np.int16), np.zeros((count, 16), np.int16)
    real = np.zeros(count // BLOCK, np.int64)
    quads, packed_quads = pointer(singles.ctypes.data, np.int32), pointer(packed.ctypes.data, np.int32)
    for vector in range(count):
        block, group, lane = vector // BLOCK, vector // 8 % 4, vector % 8
        for quad in range(width // 4):
            packed_quads[(vector - lane) * (width // 4) + 8 * quad + lane] = quads[
                vector * (width // 4) + quad
            ]
        for pair in range(width // 2):
            single_starts[vector, pair & 15] -= ROW_ZERO * (
                singles[vector, 2 * pair] + singles[vector, 2 * pair + 1]
            )
        for pair in range(16):
            starts[block, group, lane, pair & 1] += single_starts[vector, pair]
        real[block] |= np.int64(singles[vector].any()) << vector % BLOCK
    return packed, starts, single_starts, real


@numba.njit(inline="always")
def block_products(packed: int, starts: int, width: int, row: int, scale: float) -> tuple[Any, Any, Any, Any]:
    """A stored row's products with the block whose `packed` and `starts` are at these addresses."""
    a, b = lanes.load_sums(starts), lanes.load_sums(starts + 32)
    c, d = lanes.load_sums(starts + 64), lanes.load_sums(starts + 96)
    for first in range(0, width, BLOCK):
        for quad in range(8):
            place, group = row + first + 4 * quad, packed + 8 * first + 32 * quad
            a = lanes.add_products(a, place, group)
            b = lanes.add_products(b, place, group + 8 * width)
            c = lanes.add_products(c, place, group + 16 * width)
            d = lanes.add_products(d, place, group + 24 * width)
    return lanes.scaled(a, scale), lanes.scaled(b, scale), lanes.scaled(c, scale), lanes.scaled(d, scale)
