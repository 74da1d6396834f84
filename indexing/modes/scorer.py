"""A query bound to a snapshot, in one mode.

Chunks are numbered across a snapshot: shard after shard, in the manifest's order.
"""

from functools import cached_property
from typing import Protocol

import numpy as np

Scored = tuple[np.ndarray, np.ndarray]
"""Chunks (int64) and their scores (float32)."""


def best_first(chunks: np.ndarray, scores: np.ndarray, count: int) -> Scored:
    order = np.lexsort((chunks, -scores))[:count]
    return chunks[order], scores[order]


class Selection:
    """Some of a snapshot's chunks. What takes a pass over them all is done once, for every query that shares this."""

    def __init__(self, mask: np.ndarray) -> None:
        self.mask = np.ascontiguousarray(mask, np.bool_)
        """A bool for each chunk."""

    @cached_property
    def count(self) -> int:
        return int(np.count_nonzero(self.mask))

    @cached_property
    def chunks(self) -> np.ndarray:
        return np.flatnonzero(self.mask)

    @cached_property
    def bits(self) -> np.ndarray:
        """The mask in an eighth of the room, for look-ups at random."""
        return np.packbits(self.mask, bitorder="little")

    def address(self, chunks: int) -> int:
        """Kernels check no bounds, so the mask's length is checked before they get its address."""
        if self.mask.shape != (chunks,):
            raise ValueError(f"A mask must have {chunks} booleans")
        return self.mask.ctypes.data


def common(first: Selection | None, second: Selection | None) -> Selection | None:
    """None stands for all chunks."""
    return Selection(first.mask & second.mask) if first and second else first or second


class Scorer(Protocol):
    """One query, bound to one snapshot's shards."""

    def top(self, count: int, allowed: Selection | None, exact: bool) -> Scored:
        """The best chunks, best first, ties by chunk number.

        None allows all. Fewer than `count` come back only when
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
