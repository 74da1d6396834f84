"""How centroids, shards and inverted lists are handed to the kernels: as addresses and numbers, by position.

A group numbers its centroids through: the TRAINED ones of its codebook, and then those that each set of lists' shards
have added. SHIFT is how much higher the group numbers an added centroid than a shard or a set does.
"""

from typing import Any, NamedTuple

import numba
import numpy as np

from lateshard.indexing.core.native import kernel, pointer
from lateshard.indexing.modes.maxsim.codes import NUMBER_BITS

NUMBER_MASK = (1 << NUMBER_BITS) - 1

# A group's row.
WIDTH, TRAINED, ROWS, ROW_SCALES, BITS, LEVELS, BLEND_WEIGHT = range(7)

# A shard's row. CODES may be 16 or 32 bits wide, and is followed by its item size.
FIRST_CHUNK, END_CHUNK, SHIFT, OFFSETS, SCALES, RESIDUALS, ADDED_ROWS, ADDED_SCALES, CODES = range(9)

# A set of inverted lists' row. FIRST_RANGE is where its ranges start among those of the group.
LIST_SHIFT, LISTS, KEYS, LIST_OFFSETS, POSTINGS, FIRST_RANGE = range(6)

# A directory's row, which leads to the codebook's centroids or to those of one set.
FIRST_NUMBER, ENTRIES, NUMBERS, ADDRESSES, ENTRY_SCALES, PARENT_STARTS, TOKENS, TOKEN_ENTRIES = range(8)


class Lists(NamedTuple):
    """All of a group's."""

    sets: np.ndarray
    trained: int
    range_chunks: np.ndarray
    """The chunk that each range of postings starts at, or -1 for a shard that the version lacks."""


@numba.njit(inline="always")
def code_at(address: int, size: int, position: int) -> Any:
    """An element of an array of uint16 or uint32."""
    if size == 2:
        return np.int64(pointer(address, np.uint16)[position])
    return np.int64(pointer(address, np.uint32)[position])


@numba.njit(inline="always")
def centroid_places(book: Any, shard: Any, code: int, width: int) -> tuple[Any, Any]:
    """The addresses of the row and the scale of a code's centroid."""
    number = code & NUMBER_MASK
    if number < book[TRAINED]:
        return book[ROWS] + number * width, book[ROW_SCALES] + 4 * number
    number -= book[TRAINED]
    return shard[ADDED_ROWS] + number * width, shard[ADDED_SCALES] + 4 * number


@kernel
def shard_of(shards: np.ndarray, chunk: int) -> int:
    """The last shard that starts at or before a chunk, or else the first."""
    low, length = 0, len(shards)
    while length > 1:
        half = length // 2
        low += half * (shards[np.uint64(low + half), FIRST_CHUNK] <= chunk)
        length -= half
    return low


@kernel
def codes_of(shards: np.ndarray, chunk: int) -> tuple[int, int, int, int, int]:
    """A chunk's shard, first vector and number of vectors, and its codes' address and size."""
    at = shard_of(shards, chunk)
    offsets, row = pointer(shards[at, OFFSETS], np.int64), chunk - shards[at, FIRST_CHUNK]
    first, size = offsets[row], shards[at, CODES + 1]
    return at, first, offsets[row + 1] - first, shards[at, CODES] + first * size, size


@kernel
def vector_counts(shards: np.ndarray, chunks: np.ndarray) -> np.ndarray:
    """Zero for a chunk of none of these shards."""
    counts = np.zeros(len(chunks), np.int64)
    for at, chunk in enumerate(chunks):
        shard = shard_of(shards, chunk)
        if shards[shard, FIRST_CHUNK] <= chunk < shards[shard, END_CHUNK]:
            counts[at] = codes_of(shards, chunk)[2]
    return counts
