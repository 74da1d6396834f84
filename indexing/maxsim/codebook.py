"""The codebook: a change of basis, and centroids in two levels."""

from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np

from lateshard.indexing.maxsim.fixed_point import from_rows

MAX_CENTROIDS = 1 << 18
NO_TOKEN = -1


@dataclass(frozen=True, eq=False)
class Codebook:
    """A vector `v` is stored as `(v - mean) @ basis`: a centroid plus a residual.

    For a query vector, `q . v == q . mean + (q @ query_basis) . stored`, so scores under different codebooks
    compare. Shards refer to centroids by number; parents only speed up finding them, and may be retrained.
    """

    mean: np.ndarray  # float32 [dimensions]
    basis: np.ndarray  # float32 [dimensions, width]
    query_basis: np.ndarray  # float32 [dimensions, width]
    centroids: np.ndarray  # uint8 [centroids, width]
    scales: np.ndarray  # float32 [centroids]
    tokens: np.ndarray  # int64 [centroids]: the token id that each was trained on, or NO_TOKEN
    parent_of: np.ndarray  # uint16 [centroids]
    parents: np.ndarray  # uint8 [parents, width]
    parent_scales: np.ndarray  # float32 [parents]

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

    def vectors(self, centroids: np.ndarray | slice) -> np.ndarray:
        """Some centroids as float32, in the stored basis."""
        return from_rows(self.centroids[centroids], self.scales[centroids])

    @cached_property
    def radius(self) -> float:
        """A norm that nearly all centroids keep within."""
        norms = np.linalg.norm(self.vectors(slice(None, None, len(self) // 1024 + 1)), axis=1)
        return float(np.quantile(norms, 0.99))
