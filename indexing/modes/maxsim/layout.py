"""How centroids, shards and inverted lists are handed to the kernels: as addresses and numbers, by position."""

from typing import Any, NamedTuple

import numba
import numpy as np

from lateshard.indexing.core.native import address_table, kernel, pointer
from lateshard.indexing.core.ragged import Arrays
from lateshard.indexing.modes.maxsim.codes import Added

# A group's row. Its centroids are the TRAINED ones of its codebook, and then those that its shards have added.
WIDTH, TRAINED, ADDRESSES, CENTROID_SCALES, BITS, LEVELS, BLEND_WEIGHT = range(7)

# A shard's row. Each array of numbers that may be 16 or 32 bits wide is followed by its item size.
# SHIFT is how much higher the group numbers an added centroid than the shard does.
FIRST_CHUNK, SHIFT, OFFSETS, SCALES, RESIDUALS, CODES = range(6)

# A row of inverted lists, which cover one shard or several. It also starts with FIRST_CHUNK and SHIFT.
CHUNKS, LISTS, LIST_OFFSETS, LIST_CENTROIDS, LIST_CHUNKS = 2, 3, 4, 5, 7


class ShardCodes(NamedTuple):
    first: int
    """The number of its first chunk."""
    arrays: Arrays
    added: Added | None

    @property
    def end(self) -> int:
        return self.first + len(self.arrays["offsets"]) - 1


def shard_table(shards: list[ShardCodes], shifts: list[int]) -> np.ndarray:
    rows: list[list[Any]] = [
        [
            first,
            shift,
            *(arrays[name] for name in ("offsets", "scales", "residuals")),
            *_sized(arrays["centroids"]),
        ]
        for (first, arrays, _), shift in zip(shards, shifts, strict=True)
    ]
    return address_table(rows, CODES + 2)


def list_table(spans: list[tuple[int, int, int, Arrays]]) -> np.ndarray:
    """A row for each span of chunks: its first, its end, its shift and its lists."""
    rows: list[list[Any]] = []
    for first, end, shift, arrays in spans:
        centroids, offsets, chunks = arrays["list_centroids"], arrays["list_offsets"], arrays["list_chunks"]
        rows.append([first, shift, end - first, len(centroids), offsets, *_sized(centroids), *_sized(chunks)])
    return address_table(rows, LIST_CHUNKS + 2)


def _sized(numbers: np.ndarray) -> tuple[np.ndarray, int]:
    return numbers, numbers.itemsize


@numba.njit(inline="always")
def number_at(address: int, size: int, position: int) -> Any:
    """An element of an array of uint16 or uint32."""
    if size == 2:
        return np.int64(pointer(address, np.uint16)[position])
    return np.int64(pointer(address, np.uint32)[position])


@numba.njit(inline="always")
def centroid_at(address: int, size: int, position: int, trained: int, shift: int) -> Any:
    """An element of a shard's array of centroids, by the group's numbering."""
    number = number_at(address, size, position)
    return number + (shift & (trained - 1 - number) >> 63)


@numba.njit
def shard_of(shards: np.ndarray, chunk: int) -> int:
    """The last shard that starts at or before a chunk."""
    low, high = 0, len(shards)
    while high - low > 1:
        middle = (low + high) // 2
        if shards[middle, FIRST_CHUNK] <= chunk:
            low = middle
        else:
            high = middle
    return low


@kernel
def codes_of(shards: np.ndarray, chunk: int) -> tuple[int, int, int, int, int]:
    """A chunk's shard, first vector and number of vectors, and its codes' address and size."""
    at = shard_of(shards, chunk)
    offsets, row = pointer(shards[at, OFFSETS], np.int64), chunk - shards[at, FIRST_CHUNK]
    first, size = offsets[row], shards[at, CODES + 1]
    return at, first, offsets[row + 1] - first, shards[at, CODES] + first * size, size
