"""On a CPU, each vector's nearest centroid among those of its own group."""

import numba
import numpy as np

from lateshard.indexing.core.native import kernel, pointer, prefetch


@numba.njit(fastmath={"reassoc", "contract"})
def _products(a: int, b: int, c: int, d: int, rows: int, width: int) -> tuple:
    """The vectors at four addresses times the two rows at a fifth."""
    one, two = pointer(rows, np.float32), pointer(rows + 4 * width, np.float32)
    a1 = a2 = b1 = b2 = c1 = c2 = d1 = d2 = np.float32(0)
    for at in range(width):
        w, x = pointer(a, np.float32)[at], pointer(b, np.float32)[at]
        y, z = pointer(c, np.float32)[at], pointer(d, np.float32)[at]
        a1, b1, c1, d1 = a1 + w * one[at], b1 + x * one[at], c1 + y * one[at], d1 + z * one[at]
        a2, b2, c2, d2 = a2 + w * two[at], b2 + x * two[at], c2 + y * two[at], d2 + z * two[at]
    return (a1, b1, c1, d1), (a2, b2, c2, d2)


@numba.njit(fastmath={"reassoc", "contract"})
def _unpack(row: np.ndarray, zero: float, scale: float, out: np.ndarray) -> np.float32:
    """Fill `out` with a centroid, and give minus half of its squared norm."""
    squares = np.float32(0)
    for at in range(len(row)):
        out[at] = value = (np.float32(row[at]) - np.float32(zero)) * scale
        squares += value * value
    return -squares / np.float32(2)


@kernel
def _compare(
    vectors: np.ndarray,
    members: np.ndarray,
    rows: np.ndarray,
    offsets: np.ndarray,
    numbers: np.ndarray,
    best: np.ndarray,
    nearness: np.ndarray,
) -> None:
    """Some vectors against some centroids, four by two at a time."""
    base, width, last = np.int64(vectors.ctypes.data), vectors.shape[1], len(members) - 1
    for first in range(0, len(members), 4):
        for ahead in range(first + 4, min(first + 8, len(members))):
            for line in range(0, 4 * width, 64):
                prefetch(base + 4 * width * members[ahead] + line)
        four = members[first], members[min(first + 1, last)], members[min(first + 2, last)]
        a, b, c = base + 4 * width * four[0], base + 4 * width * four[1], base + 4 * width * four[2]
        d = base + 4 * width * members[min(first + 3, last)]
        for pair in range(0, len(numbers), 2):
            products = _products(a, b, c, d, np.int64(rows.ctypes.data) + 4 * width * pair, width)
            for place in range(min(4, len(members) - first)):
                member = members[first + place]
                for side in range(min(2, len(numbers) - pair)):
                    value = products[side][place] + offsets[pair + side]
                    if value > nearness[member]:
                        best[member], nearness[member] = numbers[pair + side], value


@kernel
def assign(
    vectors: np.ndarray,
    groups: np.ndarray,
    order: np.ndarray,
    centroids: np.ndarray,
    zero: float,
    scales: np.ndarray,
    centroid_groups: np.ndarray,
    centroid_order: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """As `clustering.nearest_in_group`. Each `order` sorts its groups, and a centroid is `(row - zero) * scale`."""
    best, nearness = np.zeros(len(vectors), np.int64), np.full(len(vectors), -np.inf, np.float32)
    room = 256  # Centroids that are unpacked at a time. They stay in the CPU's cache.
    rows, offsets = np.zeros((room, vectors.shape[1]), np.float32), np.empty(room, np.float32)
    start = low = 0
    while start < len(order):
        group, end = groups[order[start]], start + 1
        while end < len(order) and groups[order[end]] == group:
            end += 1
        while low < len(centroid_order) and centroid_groups[centroid_order[low]] < group:
            low += 1
        high = low
        while high < len(centroid_order) and centroid_groups[centroid_order[high]] == group:
            high += 1
        centroid_order[low:high].sort()  # Of equals, the first wins.
        for first in range(low, high, room):
            numbers = centroid_order[first : min(first + room, high)]
            for at in range(len(numbers)):
                offsets[at] = _unpack(centroids[numbers[at]], zero, scales[numbers[at]], rows[at])
            _compare(vectors, order[start:end], rows, offsets, numbers, best, nearness)
        start, low = end, high
    return best, nearness
