"""A query bound to a snapshot, in one mode.

Chunks are numbered across a snapshot: shard after shard, in the manifest's order.
"""

from typing import Protocol

import numpy as np

Scored = tuple[np.ndarray, np.ndarray]
"""Chunks (int64) and their scores (float32)."""


def best_first(chunks: np.ndarray, scores: np.ndarray, count: int) -> Scored:
    order = np.lexsort((chunks, -scores))[:count]
    return chunks[order], scores[order]


class Scorer(Protocol):
    """One query, bound to one snapshot's shards."""

    def top(self, count: int, allowed: np.ndarray | None, exact: bool) -> Scored:
        """The best chunks, best first, ties by chunk number.

        `allowed` has one bool for each chunk, and None allows all. Fewer than `count` come back only when
        no other allowed chunk matches; more may.
        """
        ...

    def score(self, chunks: np.ndarray) -> np.ndarray:
        """The scores of these chunks, in the order given, equal to those that `top` gives them."""
        ...

    @property
    def ceiling(self) -> float:
        """A score that stands for a perfect match. It depends on no hit."""
        ...
