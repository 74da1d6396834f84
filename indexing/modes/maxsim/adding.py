"""New centroids for the vectors of a write that no centroid fits."""

import numpy as np

from lateshard.indexing.core.native import kernel

_TRIED = 256
"""A vector is compared with only this many of its group's newest centroids, so that the cost is linear."""


@kernel
def _distance(first: np.ndarray, second: np.ndarray, limit: float) -> np.float32:
    """The squared distance, or some figure over `limit` where it is."""
    total = np.float32(0)
    for start in range(0, len(first), 32):
        for at in range(start, start + 32):
            total += (first[at] - second[at]) ** 2
        if total > limit:
            break
    return total


@kernel
def gather(vectors: np.ndarray, groups: np.ndarray, limits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Centroids for some vectors, and the number of each vector's.

    In turn, a vector joins the nearest centroid of its group whose squared distance is within its limit, or
    else starts one.
    """
    centroids, sizes = np.zeros_like(vectors), np.zeros(len(vectors), np.float32)
    numbers, order = np.empty(len(vectors), np.int64), np.argsort(groups, kind="mergesort")
    count = first = 0
    for place, member in enumerate(order):
        if place and groups[member] != groups[order[place - 1]]:
            first = count
        chosen, least = count, limits[member]
        for number in range(max(first, count - _TRIED), count):
            distance = _distance(vectors[member], centroids[number], least)
            if distance <= least:
                chosen, least = number, distance
        count += chosen == count
        numbers[member] = chosen
        sizes[chosen] += 1
        for at in range(vectors.shape[1]):
            centroids[chosen, at] += (vectors[member, at] - centroids[chosen, at]) / sizes[chosen]
    return centroids[:count], numbers
