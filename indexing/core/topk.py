"""The best few of many scored chunks, inside a kernel. A tie goes to the lower chunk number.

Two arrays of equal length form a heap with the worst entry first, so `scores[0]` is the score to beat.
"""

import numpy as np

from lateshard.indexing.core.native import kernel


@kernel
def new_heap(count: int) -> tuple[np.ndarray, np.ndarray]:
    """Chunks and scores for the best `count` (at least 1), filled with entries that anything beats."""
    return np.full(count, -1, np.int64), np.full(count, -np.inf, np.float32)


@kernel
def _sink(chunks: np.ndarray, scores: np.ndarray, size: int, chunk: int, score: float) -> None:
    """Put an entry in place of the worst of the first `size`."""
    at = 0
    while 2 * at + 1 < size:
        child = 2 * at + 1
        other = min(child + 1, size - 1)
        tied = scores[other] == scores[child]
        child += (scores[other] < scores[child]) | (tied & (chunks[other] > chunks[child]))
        if scores[child] > score or (scores[child] == score and chunks[child] <= chunk):
            break
        chunks[at], scores[at] = chunks[child], scores[child]
        at = child
    chunks[at], scores[at] = chunk, score


@kernel
def offer(chunks: np.ndarray, scores: np.ndarray, chunk: int, score: float) -> None:
    """Keep a float32 score if it beats the worst one kept. Hot loops test `score >= scores[0]` first."""
    if score > scores[0] or (score == scores[0] and chunk < chunks[0]):
        _sink(chunks, scores, len(chunks), chunk, score)


@kernel
def highest(values: np.ndarray, count: int) -> np.ndarray:
    """The places of the `count` highest of some small whole numbers, highest first."""
    starts = np.zeros(values.max() + 1 if len(values) else 0, np.int32)
    for value in values:
        starts[np.uint32(value)] += 1
    taken, cut = 0, len(starts)
    while cut > 0 and taken < count:
        cut -= 1
        starts[cut], taken = taken, taken + starts[cut]
    places = np.empty(taken, np.int64)
    for at in range(len(values)):
        if values[at] >= cut:
            places[starts[values[at]]] = at
            starts[values[at]] += 1
    return places[:count]


@kernel
def drain(chunks: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """What was kept, best first. The heap is used up."""
    kept = len(chunks)
    for last in range(len(chunks) - 1, -1, -1):
        worst_chunk, worst_score = chunks[0], scores[0]
        _sink(chunks, scores, last, chunks[last], scores[last])
        chunks[last], scores[last] = worst_chunk, worst_score
        if worst_chunk < 0:
            kept = last
    return chunks[:kept], scores[:kept]
