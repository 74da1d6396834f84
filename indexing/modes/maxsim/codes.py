"""Compressed token vectors, as rows for writing and as a shard's arrays for searching."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from lateshard.indexing.core.ragged import Arrays, Ragged, offsets_of
from lateshard.indexing.modes.maxsim.centroids import Centroids
from lateshard.indexing.modes.maxsim.codebook import Codebook
from lateshard.indexing.modes.maxsim.fixed_point import BLOCK, residual_gain, residual_levels

COLUMNS = ("centroids", "scales", "residuals")
NUMBER_BITS = 24
"""A shard stores a vector's centroid in the low bits of one code, and its subcentroid above them."""


class Added(NamedTuple):
    """Centroids for vectors that the codebook had none for. They stay with the codes that use them."""

    first: int
    """The number of the first, which is the codebook's size."""
    centroids: Centroids


@dataclass(frozen=True)
class Codes:
    vectors: Ragged
    """A row for each chunk, with these columns for each vector:

    centroids  its centroid's number, in the codebook or among those added
    subcentroids  uint8: which of its centroid's is nearest, from 1, or 0 where that has none
    scales     what its residual's levels are multiplied by: a bfloat16, held as uint16
    residuals  uint8 [width * bits / 8]. Each 32 dimensions fill 4 * bits bytes: the level of dimension j is
               in byte j % (4 * bits), from bit bits * (j // (4 * bits))
    places     only where tokens are pooled: which of its chunk's tokens it stands for
    """
    longest: np.ndarray
    """float32: the length of each chunk's longest vector before compression, or 0 where that is not known."""
    added: Added | None = None

    def __len__(self) -> int:
        return len(self.vectors)

    def take(self, chunks: np.ndarray) -> "Codes":
        return Codes(self.vectors.take(chunks), self.longest[chunks], self.added)

    def among(self, present: np.ndarray) -> "Codes":
        """With a chunk that has no vectors wherever `present` is false."""
        longest = np.zeros(len(present), np.float32)
        longest[present] = self.longest
        return Codes(self.vectors.among(present), longest, self.added)

    def trimmed(self) -> "Codes":
        """With only those added centroids that are used."""
        if self.added is None:
            return self
        first, centroids = self.added
        numbers = self.vectors["centroids"].astype(np.uint32)
        own = np.flatnonzero(numbers >= first)
        used, places = np.unique(numbers[own] - first, return_inverse=True)
        numbers[own] = first + places
        vectors = Ragged(self.vectors.offsets, self.vectors.columns | {"centroids": numbers})
        return replace(self, vectors=vectors, added=Added(first, centroids.take(used)) if len(used) else None)

    @staticmethod
    def concat(parts: Sequence["Codes"]) -> "Codes":
        """Of one codebook. A centroid that several have added is kept once."""
        parts = [part.trimmed() for part in parts]
        vectors = Ragged.concat([part.vectors for part in parts])
        longest = np.concatenate([part.longest for part in parts])
        added = [part.added for part in parts if part.added]
        if not added:
            return Codes(vectors, longest)
        first, numbers = added[0].first, vectors["centroids"]
        centroids, places = Centroids.concat([each.centroids for each in added]).distinct()
        shifts = offsets_of([len(part.added.centroids) if part.added else 0 for part in parts])
        ends = np.cumsum([part.vectors.offsets[-1] for part in parts])
        own = np.flatnonzero(numbers >= first)
        numbers[own] = first + places[numbers[own] - first + shifts[ends.searchsorted(own, "right")]]
        return Codes(vectors, longest, Added(first, centroids))


def _narrowest(numbers: np.ndarray) -> np.ndarray:
    return numbers.astype(np.uint16 if numbers.max(initial=0) < 1 << 16 else np.uint32)


def to_arrays(codes: Codes) -> Arrays:
    """All but the added centroids, which have a small file of their own so that a writer can read them alone."""
    columns = dict(codes.vectors.columns)
    columns["centroids"] = columns["centroids"].astype(np.uint32) | (
        columns.pop("subcentroids").astype(np.uint32) << NUMBER_BITS
    )
    narrowed: Arrays = {
        name: _narrowest(columns[name]) for name in ("centroids", "places") if name in columns
    }
    return {**columns, **narrowed, "offsets": codes.vectors.offsets, "longest": codes.longest}


def added_to_arrays(added: Added) -> Arrays:
    return {"first": np.array(added.first), **added.centroids.arrays()}


def added_from_arrays(arrays: Arrays) -> Added:
    return Added(
        int(arrays["first"]), Centroids(**{name: arrays[name] for name in arrays.keys() - {"first"}})
    )


def from_arrays(arrays: Arrays, added: Added | None, chunks: np.ndarray) -> Codes:
    columns = {name: arrays[name] for name in (*COLUMNS, "places") if name in arrays}
    vectors = Ragged(arrays["offsets"], columns).take(chunks)
    both = vectors["centroids"].astype(np.uint32)
    apart: Arrays = {
        "centroids": both % (1 << NUMBER_BITS),
        "subcentroids": (both >> NUMBER_BITS).astype(np.uint8),
    }
    return Codes(Ragged(vectors.offsets, vectors.columns | apart), arrays["longest"][chunks], added)


def _scales(codes: Codes) -> np.ndarray:
    return (codes.vectors["scales"].astype(np.uint32) << 16).view(np.float32)


def errors(codes: Codes, bits: int) -> np.ndarray:
    """About each vector's squared distance from its centroid."""
    width = codes.vectors["residuals"].shape[1] * 8 // bits
    return np.square(_scales(codes), dtype=np.float64) * (residual_gain(width) ** 2 * width)


def distortion(codes: Codes, bits: int) -> float:
    """How badly the codebook fits: the mean of the errors, where an added centroid counts as none."""
    total, numbers = errors(codes, bits).sum(), codes.vectors["centroids"]
    if codes.added:
        first, centroids = codes.added
        total += np.square(centroids.vectors()).sum(1, np.float64)[numbers[numbers >= first] - first].sum()
    return float(total / len(numbers))


def decompress(codes: Codes, codebook: Codebook) -> np.ndarray:
    """float32 [vectors, dimensions], in the model's own basis."""
    return in_stored_basis(codes, codebook) @ codebook.query_basis.T + codebook.mean


def in_stored_basis(codes: Codes, codebook: Codebook) -> np.ndarray:
    """float32 [vectors, width]"""
    residuals, numbers = codes.vectors["residuals"], codes.vectors["centroids"].astype(np.int64)
    count, size = residuals.shape
    bits = size * 8 // codebook.width
    blocks = residuals.reshape(count, codebook.width // BLOCK, 1, BLOCK * bits // 8)
    levels = (blocks >> np.arange(0, 8, bits, dtype=np.uint8)[:, None]) & ((1 << bits) - 1)
    values = residual_levels(bits, codebook.width)[levels.reshape(count, codebook.width)]

    centroids = codebook.trained.take(np.minimum(numbers, len(codebook) - 1)).vectors()
    if codes.added:
        own = numbers >= codes.added.first
        centroids[own] = codes.added.centroids.take(numbers[own] - codes.added.first).vectors()
    return centroids + values * _scales(codes)[:, None]
