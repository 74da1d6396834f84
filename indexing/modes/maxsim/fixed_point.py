"""The 8-bit forms of centroids, residuals and queries, and the bounds that keep their products exact.

A dot product is summed in two 16-bit lanes: one takes dimensions 0 and 1 of every four, and the other takes
2 and 3. If each such half of both vectors has a norm of at most 181, neither sum can leave 16 bits, by the
Cauchy-Schwarz inequality. Stored rows keep to 7 bits, so that x86's multiply-add of pairs cannot saturate.
"""

import numpy as np

BLOCK = 32
"""Vectors are padded to a multiple of this many dimensions, and queries are scored this many at a time."""
ROW_ZERO = 64
"""Stored rows are unsigned: this byte stands for zero."""
_HALF_NORM = 181

# The positive Lloyd-Max levels of a unit Gaussian (Max, "Quantizing for minimum distortion", 1960).
_GAUSSIAN_LEVELS = {
    1: [0.7979],
    2: [0.4528, 1.5104],
    4: [0.1284, 0.3881, 0.6568, 0.9424, 1.2562, 1.6181, 2.0690, 2.7326],
}


def padded(dimensions: int) -> int:
    return -(-dimensions // BLOCK) * BLOCK


def half_norm_limit(width: int) -> float:
    """The bound before rounding, which may add a half to every component."""
    return _HALF_NORM - 0.5 * (width / 2) ** 0.5


def blend_weight(width: int) -> int:
    """Two rows whose weights add up to this many 256ths give one that keeps within the bound after rounding."""
    return int(256 * half_norm_limit(width) / _HALF_NORM)


def from_rows(rows: np.ndarray, scales: np.ndarray) -> np.ndarray:
    return (rows.astype(np.float32) - ROW_ZERO) * scales[:, None]


def residual_gain(width: int) -> float:
    """What one standard deviation of a residual is worth in integer levels."""
    # Moving a component to its level adds at most a third of a deviation, so a half's norm grows by under 1.25.
    return min(half_norm_limit(width) / (1.25 * width**0.5), (ROW_ZERO - 1) / _GAUSSIAN_LEVELS[4][-1])


def residual_levels(bits: int, width: int) -> np.ndarray:
    """The 2**bits integer values that a residual's component may take, ascending."""
    positive = np.rint(np.array(_GAUSSIAN_LEVELS[bits]) * residual_gain(width))
    return np.concatenate([-positive[::-1], positive]).astype(np.float32)
