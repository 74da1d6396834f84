"""Uncompressed token vectors: checking those that a user brings, and measuring them."""

from typing import Any

import numpy as np

from lateshard.indexing.errors import InputError
from lateshard.indexing.maxsim.fixed_point import MAX_DIMENSIONS

LARGEST = 1e9
"""Far above any model's output, and low enough that no sum of squares leaves float32."""


def lengths_of(vectors: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("ij,ij->i", vectors, vectors))


def ceiling_of(query: np.ndarray) -> float:
    """The score of a chunk of unit vectors that holds every query vector."""
    return float(lengths_of(query).sum()) or 1.0


def usual_and_greatest(norms: np.ndarray) -> tuple[float, float] | None:
    """Rows of zeros, which some models pad with, do not count."""
    return (float(np.median(norms[norms > 0])), float(norms.max())) if norms.any() else None


def as_matrix(vectors: Any, owner: str) -> np.ndarray:
    """float32 [vectors, dimensions], from an array, a tensor or nested lists."""
    if hasattr(vectors, "detach"):
        vectors = vectors.detach().float().cpu().numpy()
    try:
        matrix = np.ascontiguousarray(vectors, np.float32)
    except (TypeError, ValueError) as error:
        raise InputError(f"{owner} has `vectors` that are not a matrix of numbers: {error}") from None
    if matrix.ndim != 2 or not matrix.size or matrix.shape[1] > MAX_DIMENSIONS:
        raise InputError(
            f"{owner} has `vectors` of shape {matrix.shape}. Give a row for each token, "
            f"of at most {MAX_DIMENSIONS:,} dimensions."
        )
    if not -LARGEST <= matrix.min() <= matrix.max() <= LARGEST:
        raise InputError(f"{owner} has `vectors` with a value that is NaN or beyond {LARGEST:g}.")
    return matrix
