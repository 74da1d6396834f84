"""A query in the forms that the kernels multiply: bytes, in a codebook's basis."""

from typing import Any, NamedTuple

import numba
import numpy as np

from lateshard.indexing.core.native import kernel, pointer
from lateshard.indexing.modes.maxsim import lanes
from lateshard.indexing.modes.maxsim.codebook import Codebook
from lateshard.indexing.modes.maxsim.fixed_point import BLOCK, ROW_ZERO, padded
from lateshard.indexing.modes.maxsim.integers import to_integers


class PackedQuery(NamedTuple):
    """PackedQuery vectors in blocks of 32. Vectors that fill the last block are zero."""

    packed: np.ndarray  # int8 [blocks, width / 4, 32, 4]: to multiply a row by a whole block
    starts: np.ndarray  # int16 [blocks, 32, 2]: where each of those sums starts, to cancel ROW_ZERO
    weights: np.ndarray  # float32 [blocks * 32]: from an integer product to a similarity
    factors: np.ndarray  # float32 [blocks * 32]: from an integer product to the table's steps
    step: float  # the similarity that one step in the table stands for
    base: float  # the sum of every query vector's product with the codebook's mean


def prepare(vectors: np.ndarray, codebook: Codebook, radius: float) -> PackedQuery:
    """`radius` is a norm that nearly all centroids keep within. It sets the table's steps, and changes no score."""
    return PackedQuery(
        *_prepare(vectors, codebook.query_basis, codebook.mean, padded(len(vectors)), max(radius, 1e-15))
    )


@kernel
def _prepare(vectors: np.ndarray, basis: np.ndarray, mean: np.ndarray, rows: int, radius: float) -> tuple:
    stored = _project(vectors, basis, rows)
    longest, base = 1e-15, 0.0
    for row in range(len(vectors)):
        longest = max(longest, np.sqrt(_dot(stored[row], stored[row])))
        base += _dot(vectors[row], mean)
    integers, weights = to_integers(stored, 127)
    packed, starts = _pack(integers)
    step = longest * radius / 127
    return packed, starts, weights, (weights / step).astype(np.float32), step, base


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
def _pack(integers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    count, width = integers.shape
    packed = np.empty((count // BLOCK, width // 4, BLOCK, 4), np.int8)
    starts = np.empty((count // BLOCK, BLOCK, 2), np.int16)
    quads, packed_quads = pointer(integers.ctypes.data, np.int32), pointer(packed.ctypes.data, np.int32)
    for vector in range(count):
        row, lane, low, high = integers[vector], vector % BLOCK, 0, 0
        for quad in range(width // 4):
            packed_quads[(vector - lane) * (width // 4) + BLOCK * quad + lane] = quads[
                vector * (width // 4) + quad
            ]
            low, high = low + row[4 * quad] + row[4 * quad + 1], high + row[4 * quad + 2] + row[4 * quad + 3]
        starts[vector // BLOCK, lane, 0], starts[vector // BLOCK, lane, 1] = -ROW_ZERO * low, -ROW_ZERO * high
    return packed, starts


@numba.njit(inline="always")
def block_products(packed: int, starts: int, width: int, one: int, two: int) -> tuple[Any, Any]:
    """Two stored rows' products with the block whose `packed` and `starts` are at these addresses.

    With one row at a time, loading the block would take longer than multiplying it.
    """
    first = second = lanes.load_sums(starts)
    for at in range(0, width, 8):
        for quad in (at, at + 4):
            first = lanes.add_products(first, one + quad, packed + BLOCK * quad)
            second = lanes.add_products(second, two + quad, packed + BLOCK * quad)
    return first, second
