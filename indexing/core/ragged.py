"""Rows of uneven length, such as each chunk's token vectors or terms, held as flat arrays."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

Arrays = dict[str, np.ndarray]


def offsets_of(lengths: Sequence[int] | np.ndarray) -> np.ndarray:
    """Lengths [2, 0, 3] give offsets [0, 2, 2, 5]."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def spread(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Every position in some ranges: starts [7, 2] and lengths [2, 3] give [7, 8, 2, 3, 4]."""
    offsets = offsets_of(lengths)
    return np.repeat(starts - offsets[:-1], lengths) + np.arange(offsets[-1])


@dataclass(frozen=True)
class Ragged:
    """Row `i` is `column[offsets[i] : offsets[i + 1]]` of every column. Offsets are int64, from 0."""

    offsets: np.ndarray
    columns: dict[str, np.ndarray]

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, column: str) -> np.ndarray:
        return self.columns[column]

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(self.offsets)

    def positions(self, rows: np.ndarray) -> np.ndarray:
        """Where these rows' values lie in the columns."""
        return spread(self.offsets[rows], self.offsets[rows + 1] - self.offsets[rows])

    def take(self, rows: np.ndarray) -> "Ragged":
        positions = self.positions(rows)
        offsets = offsets_of(self.offsets[rows + 1] - self.offsets[rows])
        return Ragged(offsets, {name: values[positions] for name, values in self.columns.items()})

    def thinned(self, most: int) -> "Ragged":
        """Rows from all over, with about `most` values at most."""
        stride = int(self.offsets[-1]) // most + 1
        return self if stride == 1 else self.take(np.arange(0, len(self), stride))

    def among(self, present: np.ndarray) -> "Ragged":
        """With an empty row wherever `present` is false."""
        return Ragged(self.offsets[offsets_of(present)], self.columns)

    @staticmethod
    def concat(parts: Sequence["Ragged"]) -> "Ragged":
        offsets = offsets_of(np.concatenate([part.lengths for part in parts]))
        columns = {name: np.concatenate([part[name] for part in parts]) for name in parts[0].columns}
        return Ragged(offsets, columns)
