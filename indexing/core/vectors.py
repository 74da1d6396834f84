"""Uncompressed token vectors and sparse weights: their limits, and checks of those that a user brings."""

from typing import Any

import numpy as np

from lateshard.indexing.core.errors import InputError

NO_TOKEN = -1
"""The token id of a vector that has none."""
MAX_DIMENSIONS = 2048
LARGEST = 1e9
"""Far above any model's output, and low enough that no sum of squares leaves float32."""
LARGEST_WEIGHT = 1e15
"""The product of two, summed over a query, still fits a float32 score."""
WEIGHT_RULE = f"Sparse weights must be finite numbers from 0 to {LARGEST_WEIGHT:g}."


def ceiling_of(query: np.ndarray) -> float:
    """The score of a chunk of unit vectors that holds every query vector."""
    return float(np.sqrt(np.einsum("ij,ij->i", query, query)).sum()) or 1.0


def as_matrix(vectors: Any, owner: str) -> np.ndarray:
    """float32 [vectors, dimensions], from an array, a tensor or nested lists."""
    if hasattr(vectors, "detach"):
        vectors = vectors.detach().float().cpu().numpy()
    elif getattr(vectors, "dtype", None) == np.dtype(object):  # How pandas holds a list of lists.
        vectors = vectors.tolist()
    try:
        matrix = np.ascontiguousarray(vectors, np.float32)
    except (TypeError, ValueError) as error:
        raise InputError(f"{owner} has `vectors` that are not a matrix of numbers: {error!s:.200}") from None
    if matrix.ndim != 2 or not matrix.size or matrix.shape[1] > MAX_DIMENSIONS:
        raise InputError(
            f"{owner} has `vectors` of shape {matrix.shape}. Give a row for each token, "
            f"of at most {MAX_DIMENSIONS:,} dimensions."
        )
    if not -LARGEST <= matrix.min() <= matrix.max() <= LARGEST:
        raise InputError(f"{owner} has `vectors` with a value that is NaN or beyond {LARGEST:g}.")
    return matrix


def as_whole_numbers(values: Any, subject: str) -> np.ndarray:
    """int64 token or term ids, from an array, a tensor or a list."""
    try:
        ids = np.asarray(values.tolist() if hasattr(values, "detach") else values)
    except ValueError:
        ids = np.zeros((1, 1))
    if ids.ndim != 1 or (ids.size and (ids.dtype.kind not in "iu" or ids.astype(np.int64).min() < 0)):
        raise InputError(f"{subject} that are not a list of whole numbers from 0 up.")
    return ids.astype(np.int64)


def as_token_ids(values: Any, vectors: int, owner: str) -> np.ndarray:
    ids = as_whole_numbers(values, f"{owner} has `token_ids`")
    if len(ids) != vectors:
        raise InputError(f"{owner} has {len(ids)} `token_ids` for {vectors} `vectors`.")
    return ids


def as_weights(weights: np.ndarray, owner: str = "A vector") -> np.ndarray:
    weights = weights.astype(np.float64, copy=False)
    if len(weights) and not 0 <= weights.min() <= weights.max() <= LARGEST_WEIGHT:
        wrong = weights[~((weights >= 0) & (weights <= LARGEST_WEIGHT))][0]
        raise InputError(f"{owner} has a sparse weight of {wrong:g}. {WEIGHT_RULE}")
    return weights
