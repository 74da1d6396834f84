"""Hybrid search's ranking. It looks only at scores, so it runs after shards and partitions are merged."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from lateshard.indexing.modes.registry import MODES

RRF_OFFSET = 60


class Fused(NamedTuple):
    parts: dict[str, np.ndarray]
    """Each mode's share of each candidate's score."""
    scores: np.ndarray
    normalized: np.ndarray


def fuse(
    scores: Mapping[str, np.ndarray],
    near: np.ndarray,
    far: np.ndarray,
    ceilings: Mapping[str, float],
    chosen_weights: Mapping[str, float] | None,
    fusion: str,
) -> Fused:
    """Fuse every mode's scores for the same candidates.

    The results for those at the places `near`, of which there is at least one, depend on no others. `far` has the
    places of all that may be hits.
    """
    given = {mode: MODES[mode].weight for mode in scores} | dict(chosen_weights or {})
    weights = {mode: given[mode] / sum(given[mode] for mode in scores) for mode in scores}
    relative = {mode: scores[mode].astype(np.float64) / ceilings[mode] for mode in scores}
    if fusion == "rrf":
        parts = {mode: weights[mode] * _reciprocal_ranks(scores[mode], near, far) for mode in scores}
    else:
        # Dividing by a mode's deviation gives it the say that its weight asks for, whatever its model's scale.
        some = {mode: values[near] for mode, values in relative.items()}
        say = {
            mode: weights[mode] / values.std() if _varies(values) else 0.0 for mode, values in some.items()
        }
        say = say if any(say.values()) else weights
        parts = {mode: say[mode] / sum(say.values()) * relative[mode] for mode in scores}
    normalized = np.sum([weights[mode] * relative[mode].clip(0, 1) for mode in scores], axis=0)
    return Fused(parts, np.sum(list(parts.values()), axis=0), normalized)


def _varies(scores: np.ndarray) -> bool:
    """By more than rounding, which division by a deviation would blow up."""
    return bool(np.ptp(scores) > 1e-5 * np.abs(scores).max())


def _reciprocal_ranks(scores: np.ndarray, near: np.ndarray, far: np.ndarray) -> np.ndarray:
    """Equal scores share a rank, and a score of zero is no match."""
    ranks = np.sort(-scores[far]).searchsorted(-scores) + 1
    ranks[near] = np.sort(-scores[near]).searchsorted(-scores[near]) + 1
    return (scores != 0) / (RRF_OFFSET + ranks)
