"""How a codebook, a query and shards are handed to the kernels: as addresses and numbers, by position."""

from typing import Any

import numba
import numpy as np

from lateshard.indexing.native import address_table, pointer

# A codebook's row.
WIDTH, CENTROIDS, CENTROID_SCALES, PARENT_COUNT, PARENTS, PARENT_SCALES, BITS, LEVELS = range(8)

# A shard's row. Each array of numbers that may be 16 or 32 bits wide is followed by its item size.
FIRST_CHUNK, CHUNKS, OFFSETS, SCALES, RESIDUALS, LISTS, LIST_OFFSETS = range(7)
CODES, LIST_CENTROIDS, LIST_CHUNKS = range(7, 13, 2)


def shard_table(shards: list[tuple[int, dict[str, np.ndarray]]]) -> np.ndarray:
    """A row for each pair of a shard's first chunk number and its arrays."""
    rows = []
    for first_chunk, arrays in shards:
        row: list[Any] = [first_chunk, len(arrays["offsets"]) - 1, arrays["offsets"], arrays["scales"]]
        row += [arrays["residuals"], len(arrays["list_centroids"]), arrays["list_offsets"]]
        for name in ("centroids", "list_centroids", "list_chunks"):
            row += [arrays[name], arrays[name].itemsize]
        rows.append(row)
    return address_table(rows, LIST_CHUNKS + 2)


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
