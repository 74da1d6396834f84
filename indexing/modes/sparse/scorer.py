"""A sparse query bound to a snapshot's windows."""

from dataclasses import dataclass, field

import numpy as np

from lateshard.indexing.modes.scorer import Selection
from lateshard.indexing.modes.sparse.pruning import LEAST_COUNT, MOST_TERMS, likely_best
from lateshard.indexing.modes.sparse.rescore import score_chunks
from lateshard.indexing.modes.sparse.scan import best_chunks
from lateshard.indexing.modes.sparse.table import Windows

NO_SLOTS = np.zeros((0, 0), np.int64)
PRUNED_FROM = 1 << 15  # Chunks, and more for many hits. With fewer, an exact search is about as quick.
LEAST_WORK, WORK_A_HIT = 60_000, 2500  # The same, in the postings that an exact search would add up.


@dataclass(slots=True)
class SparseScorer:
    """A `Scorer` for SPLADE or BM25. It changes no state, so threads can share it."""

    windows: Windows
    terms: np.ndarray
    weights: np.ndarray
    """What one unit of each term's stored weight adds to a score."""
    ceiling: float
    average_length: float = 0.0
    looked_up: np.ndarray = field(default_factory=lambda: NO_SLOTS)
    """The terms' slots in the first windows, if making the query took them."""

    def top(self, count: int, allowed: Selection | None, exact: bool) -> tuple[np.ndarray, np.ndarray]:
        windows = self.windows
        mask = allowed.address(windows.chunks) if allowed else 0
        count = max(min(int(count), windows.chunks), 1)
        floor = 0.0
        is_large = windows.filled >= PRUNED_FROM + 1024 * count
        if is_large and windows.ranked and not exact and len(self.terms) <= MOST_TERMS:
            chunks, scores, settled = self.likely_best(count, mask)
            if settled:
                return chunks[:count], scores[:count]
            floor = float(scores[count - 1]) if len(scores) >= count else 0.0
        return best_chunks(
            windows.table, self.terms, self.weights, self.average_length, count, mask, floor, self.looked_up
        )

    def likely_best(self, count: int, mask: int) -> tuple[np.ndarray, np.ndarray, bool]:
        wanted = max(count, LEAST_COUNT)
        return likely_best(
            self.windows.table, self.terms, self.weights, wanted, mask, LEAST_WORK + WORK_A_HIT * wanted
        )

    def score(self, chunks: np.ndarray) -> np.ndarray:
        chunks = np.asarray(chunks, np.int64)
        order = chunks.argsort()
        scores = np.empty(len(chunks), np.float32)
        scores[order] = self._score(slice(None), chunks[order])
        return scores

    def contributions(self, chunk: int) -> list[tuple[int, float]]:
        """Each term that the chunk shares with the query and its part of the score, the largest first."""
        chunks = np.array([chunk], np.int64)
        parts: dict[int, float] = {}
        for at, term in enumerate(self.terms.tolist()):
            parts[term] = parts.get(term, 0) + float(self._score(slice(at, at + 1), chunks)[0])
        return sorted((part for part in parts.items() if part[1] > 0), key=lambda part: -part[1])

    def _score(self, terms: slice, chunks: np.ndarray) -> np.ndarray:
        return score_chunks(
            self.windows.table, self.terms[terms], self.weights[terms], self.average_length, chunks
        )
