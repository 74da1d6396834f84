"""Rounding vectors to bytes, within the bounds of `fixed_point.py`."""

import numba
import numpy as np

from lateshard.indexing.core.native import kernel
from lateshard.indexing.modes.maxsim.fixed_point import ROW_ZERO, half_norm_limit

_TINY = np.finfo(np.float32).tiny
_half_norm_limit = numba.njit(half_norm_limit)


@kernel
def to_integers(vectors: np.ndarray, largest: int) -> tuple[np.ndarray, np.ndarray]:
    """int8 rows [n, width] within the bounds, and float32 scales [n] that bring them back to `vectors`."""
    count, width = vectors.shape
    integers, scales = np.empty((count, width), np.int8), np.empty(count, np.float32)
    limit = _half_norm_limit(width)
    for row in range(count):
        low = high = peak = np.float32(0)
        for first in range(0, width, 4):
            a, b = vectors[row, first] ** 2, vectors[row, first + 1] ** 2
            c, d = vectors[row, first + 2] ** 2, vectors[row, first + 3] ** 2
            low, high, peak = low + (a + b), high + (c + d), max(peak, max(max(a, b), max(c, d)))
        scales[row] = scale = np.float32(max(np.sqrt(max(low, high)) / limit, np.sqrt(peak) / largest, _TINY))
        for at in range(width):
            integers[row, at] = np.int32(np.rint(vectors[row, at] / scale))
    return integers, scales


def to_rows(vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Stored rows (uint8) and their scales."""
    integers, scales = to_integers(np.ascontiguousarray(vectors, np.float32), ROW_ZERO - 1)
    return (integers + ROW_ZERO).astype(np.uint8), scales
