"""Search over learned sparse vectors: a SPLADE model's, or a user's own."""

from collections.abc import Sequence

import numpy as np

from lateshard.indexing.core.errors import InputError
from lateshard.indexing.core.native import kernel
from lateshard.indexing.core.vectors import LARGEST_WEIGHT, WEIGHT_RULE
from lateshard.indexing.modes.sparse.postings import Arrays
from lateshard.indexing.modes.sparse.scorer import SparseScorer
from lateshard.indexing.modes.sparse.table import Windows
from lateshard.indexing.modes.sparse.weights import MEDIAN_STEPS

STRONG_STEPS = 4 * MEDIAN_STEPS  # A perfect match has this weight, 2 for a SPLADE model, on every query term.


class SpladeIndex:
    def __init__(self, shards: Sequence[Arrays | None], chunk_base: np.ndarray, step: float) -> None:
        self._windows = Windows(shards, chunk_base)
        self._step = float(step)

    def scorer(
        self, terms: Sequence[int] | np.ndarray, weights: Sequence[float] | np.ndarray
    ) -> SparseScorer:
        try:
            ids, scaled = np.array(terms, np.uint64), np.array(weights, np.float64)
        except (TypeError, ValueError, OverflowError) as error:
            raise InputError(f"A sparse query maps term ids, from 0 up, to weights: {error}.") from None
        if ids.ndim != 1 or ids.shape != scaled.shape:
            raise InputError("A sparse query needs one weight for each term id.")
        total = _scale(scaled, self._step)
        if total < 0:
            raise InputError(f"The query has a weight out of range. {WEIGHT_RULE}")
        return SparseScorer(self._windows, ids, scaled, total * STRONG_STEPS or 1.0)


@kernel
def _scale(weights: np.ndarray, step: float) -> float:
    """Multiply by the step in place, and give the sum; -1 if a weight is out of range."""
    total = 0.0
    for at in range(len(weights)):
        if not 0 <= weights[at] <= LARGEST_WEIGHT:
            return -1.0
        weights[at] *= step
        total += weights[at]
    return total
