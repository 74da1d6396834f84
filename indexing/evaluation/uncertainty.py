"""How far a mean over queries can be trusted, and whether two means differ by more than chance.

A difference is real if its 95% interval excludes zero and a paired randomisation test gives p < 0.05. That takes at
least six queries on which the two differ.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

RESAMPLES = 2000
LEVEL = 0.05


def interval(values: np.ndarray) -> tuple[float, float]:
    """The 95% bootstrap interval of the mean over queries."""
    generator = np.random.default_rng(0)
    means = [values[generator.integers(len(values), size=len(values))].mean() for _ in range(RESAMPLES)]
    low, high = np.percentile(means, [50 * LEVEL, 100 - 50 * LEVEL])
    return float(low), float(high)


def differences(values: Mapping[str, np.ndarray]) -> dict[str, dict[str, Any]]:
    """Each of the others against the one with the highest mean.

    Pairing by query cancels how hard each one is, so it tells apart modes whose own intervals overlap.
    """
    top = max(values, key=lambda name: values[name].mean())
    return {name: {"from": top, **_gap(each - values[top])} for name, each in values.items() if name != top}


def _gap(gaps: np.ndarray) -> dict[str, Any]:
    low, high = interval(gaps)
    return {"mean": float(gaps.mean()), "interval": [low, high], "real": high < 0 and _chance(gaps) < LEVEL}


def _chance(gaps: np.ndarray) -> float:
    """How often gaps with random signs add up to as much. An interval alone is too sure of a few queries."""
    generator = np.random.default_rng(0)
    sums = np.array([gaps @ generator.choice((-1.0, 1.0), len(gaps)) for _ in range(RESAMPLES)])
    return float(np.mean(np.abs(sums) >= abs(gaps.sum()) - 1e-9))
