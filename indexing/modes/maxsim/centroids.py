"""A set of centroids: those that a codebook was trained with, or those that writes have added to them."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import NamedTuple

import numpy as np

from lateshard.indexing.core.ragged import Arrays, spread
from lateshard.indexing.modes.maxsim.fixed_point import from_rows


class Grouping(NamedTuple):
    """Finds the centroids of a token, or of a parent."""

    groups: np.ndarray  # int64, ascending
    numbers: np.ndarray  # int64: the centroid of each

    @staticmethod
    def by(groups: np.ndarray) -> "Grouping":
        order = groups.argsort(kind="stable")
        return Grouping(groups[order].astype(np.int64), order)

    def of(self, wanted: np.ndarray) -> "Grouping":
        """The part for some groups, which ascend."""
        starts = self.groups.searchsorted(wanted)
        places = spread(starts, self.groups.searchsorted(wanted, "right") - starts)
        return Grouping(self.groups[places], self.numbers[places])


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

    @cached_property
    def by_token(self) -> Grouping:
        return Grouping.by(self.tokens)

    @cached_property
    def by_parent(self) -> Grouping:
        return Grouping.by(self.parent_of)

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
