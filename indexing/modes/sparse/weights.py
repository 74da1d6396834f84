"""What a posting weighs: a whole number of steps for SPLADE, and a saturated term frequency for BM25."""

from typing import Any

import numpy as np

from lateshard.indexing.core.errors import InputError
from lateshard.indexing.core.ragged import Ragged
from lateshard.indexing.core.vectors import as_weights

SPLADE_STEP = 2.0**-12  # Two bytes then hold any weight below 16.
MEDIAN_STEPS = 2048
MOST_STEPS = 2.0**53
_NEAR = 8

K1 = 1.5
B = 0.75


def saturate(frequency: Any, length: Any, average_length: float) -> Any:
    """BM25's weight for a term in a chunk, from 0 to 1. Takes numbers or arrays."""
    return frequency / (frequency + K1 * (1 - B + B * length / average_length))


def choose_step(weights: np.ndarray, current: float | None = None) -> float:
    """One that suits the scale of a user's vectors. The current one stays if it is near, so that shards still mix."""
    if not weights.any():
        return current or SPLADE_STEP
    # The median ignores outliers, and a power of two keeps whole-number weights exact.
    step = float(2.0 ** np.floor(np.log2(np.median(weights[weights > 0]) / MEDIAN_STEPS)))
    return current if current and 1 / _NEAR <= step / current <= _NEAR else step


def quantise(rows: Ragged, step: float) -> Ragged:
    """Weights as whole steps, terms in rising order. Zeros go, and every other weight is at least 1 step."""
    if (rows["terms"] < 0).any():
        raise InputError(f"Sparse term id {rows['terms'].min()} is negative. Number the terms from 0.")
    merged = merge_repeats(rows.offsets, rows["terms"].astype(np.uint64), as_weights(rows["weights"]))
    kept = np.flatnonzero(merged["weights"])
    steps = np.maximum(np.rint(merged["weights"][kept] / step), 1)
    if steps.max(initial=0) > MOST_STEPS:
        raise InputError(
            f"Sparse weight {merged['weights'].max():g} is above {MOST_STEPS * step:g}, the most that fits "
            "the scale of this index's first vectors. Scale it down, or write all vectors to a new index."
        )
    columns = {"terms": merged["terms"][kept], "weights": narrow(steps)}
    return Ragged(np.searchsorted(kept, merged.offsets), columns)


def merge_repeats(offsets: np.ndarray, terms: np.ndarray, weights: np.ndarray) -> Ragged:
    """Rows with each term once, in rising order. The weights of a repeated term add up."""
    row_of = np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))
    if ((terms[1:] > terms[:-1]) | (row_of[1:] > row_of[:-1])).all():
        return Ragged(offsets, {"terms": terms, "weights": weights})
    vocabulary, ranks = np.unique(terms, return_inverse=True)
    cells, cell_of = np.unique(row_of * len(vocabulary) + ranks, return_inverse=True)
    sums = np.bincount(cell_of, weights).astype(weights.dtype)
    merged_offsets = np.searchsorted(cells, np.arange(len(offsets)) * len(vocabulary))
    return Ragged(merged_offsets, {"terms": vocabulary[cells % len(vocabulary)], "weights": sums})


def narrow(values: np.ndarray) -> np.ndarray:
    """Whole numbers from 0 up, in the smallest unsigned type that holds them all."""
    return values.astype(np.min_scalar_type(int(values.max(initial=0))))
