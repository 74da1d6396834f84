"""How a codebook, a query and shards are handed to the kernels: as addresses and numbers, by position."""

from typing import Any

import numba
import numpy as np

from lateshard.indexing.native import address_table, kernel, pointer
from lateshard.indexing.ragged import Arrays

# A codebook's row.
WIDTH, CENTROIDS, CENTROID_SCALES, PARENT_COUNT, PARENTS, PARENT_SCALES, BITS, LEVELS = range(8)

# A shard's row. Each array of numbers that may be 16 or 32 bits wide is followed by its item size.
FIRST_CHUNK, OFFSETS, SCALES, RESIDUALS, CODES = range(5)

# A row of inverted lists, which cover one shard or several. It also starts with FIRST_CHUNK.
CHUNKS, LISTS, LIST_OFFSETS, LIST_CENTROIDS, LIST_CHUNKS = 1, 2, 3, 4, 6

Shard = tuple[int, Arrays]
"""Its first chunk's number, and its arrays."""


def shard_table(shards: list[Shard]) -> np.ndarray:
    rows: list[list[Any]] = [
        [first, *(arrays[name] for name in ("offsets", "scales", "residuals")), *_sized(arrays["centroids"])]
        for first, arrays in shards
    ]
    return address_table(rows, CODES + 2)


def list_table(spans: list[tuple[int, int, Arrays]]) -> np.ndarray:
    """A row for each span of chunks: its first, its end, and its lists."""
    rows: list[list[Any]] = []
    for first, end, arrays in spans:
        centroids, chunks = arrays["list_centroids"], arrays["list_chunks"]
        rows.append(
            [first, end - first, len(centroids), arrays["list_offsets"], *_sized(centroids), *_sized(chunks)]
        )
    return address_table(rows, LIST_CHUNKS + 2)


def _sized(numbers: np.ndarray) -> tuple[np.ndarray, int]:
    return numbers, numbers.itemsize


@numba.njit(inline="always")
def number_at(address: int, size: int, position: int) -> Any:
    """An element of an array of uint16 or uint32."""
    if size == 2:
        return np.int64(pointer(address, np.uint16)[position])
    return np.int64(pointer(address, np.uint32)[position])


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
