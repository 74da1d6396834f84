"""Some centroids, arranged so that a kernel finds those of a parent or a token without looking at the others."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from lateshard.indexing.core.ragged import offsets_of
from lateshard.indexing.core.vectors import NO_TOKEN
from lateshard.indexing.modes.maxsim.centroids import Centroids, Grouping

_SAMPLED = 1024


def addresses_of(rows: np.ndarray) -> np.ndarray:
    return rows.ctypes.data + rows.shape[1] * np.arange(len(rows))


class Directory:
    """It has an entry for each centroid, in the order of their parents."""

    def __init__(self, parts: Sequence[tuple[int, Centroids]], parents: int) -> None:
        """Each part comes with the number of its first centroid."""
        self._parts = parts  # The entries hold only their addresses.
        columns = [
            (first + np.arange(len(part)), addresses_of(part.rows), part.scales, part.tokens, part.parent_of)
            for first, part in parts
        ]
        *entries, parent_of = map(np.concatenate, zip(*columns, strict=True))
        order = parent_of.argsort(kind="stable")
        self._numbers, self._addresses, self._scales, tokens = (column[order] for column in entries)
        self.sizes = np.bincount(parent_of, minlength=parents)
        """How many entries each parent has."""
        self._parent_starts, self._by_token = offsets_of(self.sizes), Grouping.by(tokens)
        self.with_tokens = int(np.count_nonzero(tokens != NO_TOKEN))

        some = Centroids.concat(
            [part.take(slice(None, None, len(self) // _SAMPLED + 1)) for _, part in parts]
        )
        self.sampled_lengths = np.linalg.norm(some.vectors(), axis=1)
        self.sampled_scales = some.scales

    def __len__(self) -> int:
        return len(self._numbers)

    def row(self, first_number: int) -> list[Any]:
        entries = self._numbers, self._addresses, self._scales
        return [first_number, len(self), *entries, self._parent_starts, *self._by_token]
