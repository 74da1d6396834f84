"""A set of centroids: those that a codebook was trained with, or those that writes have added to them."""

from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np

from lateshard.indexing.core.ragged import Arrays
from lateshard.indexing.modes.maxsim.fixed_point import from_rows


@dataclass(frozen=True, eq=False)
class Centroids:
    rows: np.ndarray  # uint8 [centroids, width]
    scales: np.ndarray  # float32 [centroids]
    tokens: np.ndarray  # int64 [centroids]: the token id that each was made for, or NO_TOKEN
    parent_of: np.ndarray  # uint16 [centroids]: its parent in the codebook

    def __len__(self) -> int:
        return len(self.rows)

    def arrays(self) -> Arrays:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def vectors(self) -> np.ndarray:
        """float32, in the stored basis."""
        return from_rows(self.rows, self.scales)

    def take(self, numbers: np.ndarray | slice) -> "Centroids":
        return Centroids(*(values[numbers] for values in self.arrays().values()))

    @staticmethod
    def concat(parts: Sequence["Centroids"]) -> "Centroids":
        columns = zip(*(part.arrays().values() for part in parts), strict=True)
        return Centroids(*map(np.concatenate, columns))

    def distinct(self) -> tuple["Centroids", np.ndarray]:
        """One of each, and where each of these is among them."""
        columns = [self.rows, *(values[:, None].view(np.uint8) for values in (self.scales, self.tokens))]
        records = np.concatenate(columns, axis=1)
        whole = records.view(f"V{records.shape[1]}").ravel()
        _, firsts, places = np.unique(whole, return_index=True, return_inverse=True)
        return self.take(firsts), places
