"""The codebook: a change of basis, and centroids in up to three levels."""

from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np

from lateshard.indexing.modes.maxsim.centroids import Centroids
from lateshard.indexing.modes.maxsim.directory import Directory
from lateshard.indexing.modes.maxsim.fixed_point import from_rows

MAX_CENTROIDS = 1 << 18
MOST_SUBCENTROIDS = 255
"""For one centroid. A code has a byte for them."""


@dataclass(frozen=True, eq=False)
class Codebook:
    """A vector `v` is stored as `(v - mean) @ basis`: a centroid plus a residual. What is in use never changes.

    For a query vector, `q . v == q . mean + (q @ query_basis) . stored`, so scores under different codebooks
    compare. Shards refer to centroids by number; parents only speed up finding them.

    In a large corpus, a centroid with many vectors has subcentroids, each with a short inverted list. They grow in
    step with the corpus. They change no score: residuals are from the centroids, which stay in a processor's cache.
    """

    mean: np.ndarray  # float32 [dimensions]
    basis: np.ndarray  # float32 [dimensions, width]
    query_basis: np.ndarray  # float32 [dimensions, width]
    centroids: np.ndarray  # This and the next three are the arrays of `Centroids`.
    scales: np.ndarray
    tokens: np.ndarray
    parent_of: np.ndarray
    parents: np.ndarray  # uint8 [parents, width]
    parent_scales: np.ndarray  # float32 [parents]
    subcentroids: np.ndarray  # uint8 [subcentroids, width]
    subcentroid_scales: np.ndarray  # float32 [subcentroids]
    subcentroid_offsets: np.ndarray  # uint32 [centroids + 1]
    error_limits: np.ndarray  # float32 [2]: for a vector with a token id, and for one with none
    """An outlier has a greater squared distance from its centroid."""

    def __len__(self) -> int:
        return len(self.centroids)

    @property
    def dimensions(self) -> int:
        return len(self.mean)

    @property
    def width(self) -> int:
        return self.basis.shape[1]

    def arrays(self) -> dict[str, np.ndarray]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @cached_property
    def trained(self) -> Centroids:
        return Centroids(self.centroids, self.scales, self.tokens, self.parent_of)

    @cached_property
    def directory(self) -> Directory:
        return Directory([(0, self.trained)], len(self.parents))

    @cached_property
    def stretch(self) -> float:
        """The most that `basis` lengthens a vector by, which it does along the mean."""
        return max(float(np.linalg.norm(self.mean @ self.basis) / (np.linalg.norm(self.mean) + 1e-30)), 1)

    @cached_property
    def parent_lengths(self) -> np.ndarray:
        return np.linalg.norm(from_rows(self.parents, self.parent_scales), axis=1)
