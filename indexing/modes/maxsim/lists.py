"""Inverted lists that span shards: for each centroid or subcentroid, the chunks that hold it.

    keys          uint32  ascending: a centroid's number times 256, plus that of its subcentroid
    offsets       uint32  where each key's list starts
    postings      uint32  a chunk's number in its shard, plus RANGE times that shard's entry in `ranges`
    ranges        int64   for each shard, and then for the end
    added_starts  int64   the same: how much higher the lists number an added centroid than the shard does

A posting's range gives its shard with no search, so lists serve any version or partition that holds some of them.
"""

from collections.abc import Iterable

import numpy as np

from lateshard.indexing.core.native import kernel
from lateshard.indexing.core.ragged import Arrays
from lateshard.indexing.modes.maxsim.codes import NUMBER_BITS, Added

RANGE_BITS = 12
RANGE = 1 << RANGE_BITS


def invert(shards: Iterable[tuple[Arrays, Added | None]], vectors: int) -> Arrays:
    """The lists of some shards, which have this many vectors in all."""
    pairs, done = np.empty(vectors, np.uint64), 0
    ranges, added_starts = [0], [0]
    for arrays, added in shards:
        codes, offsets = arrays["centroids"].astype(np.uint32, copy=False), arrays["offsets"]
        trained, count = (added.first, len(added.centroids)) if added else (1 << NUMBER_BITS, 0)
        if done + len(codes) > vectors:
            raise ValueError("The shards have more vectors than their manifest says")
        _pair(codes, offsets, trained, added_starts[-1], ranges[-1] * RANGE, pairs[done:])
        done += len(codes)
        ranges.append(ranges[-1] + -(-(len(offsets) - 1) // RANGE))
        added_starts.append(added_starts[-1] + count)
    pairs[:done].sort()
    keys, offsets = _cut(pairs[:done])
    pairs.resize((int(offsets[-1]) + 1) // 2, refcheck=False)
    lists = {"keys": keys, "offsets": offsets, "postings": pairs.view(np.uint32)[: offsets[-1]]}
    return lists | {"ranges": np.array(ranges), "added_starts": np.array(added_starts)}


@kernel
def _pair(
    codes: np.ndarray, offsets: np.ndarray, trained: int, shift: int, first: int, out: np.ndarray
) -> None:
    """Each vector's key and posting as one number."""
    for chunk in range(len(offsets) - 1):
        for at in range(offsets[chunk], offsets[chunk + 1]):
            subcentroid, number = divmod(np.int64(codes[at]), 1 << NUMBER_BITS)
            key = (number + shift * (number >= trained)) << 8 | subcentroid
            out[at] = np.uint64(key) << np.uint64(32) | np.uint64(first + chunk)


@kernel
def _cut(pairs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The keys and offsets of sorted pairs, with each chunk once on a list. The postings overwrite the pairs."""
    half, lists = np.uint64(32), min(len(pairs), 1)
    for at in range(1, len(pairs)):
        lists += pairs[at] >> half != pairs[at - 1] >> half
    keys, offsets = np.empty(lists, np.uint32), np.empty(lists + 1, np.uint32)
    postings, lists, count, last = pairs.view(np.uint32), 0, 0, np.uint64(0)
    for at in range(len(pairs)):
        pair = pairs[at]
        if at == 0 or pair >> half != last >> half:
            keys[lists], offsets[lists] = pair >> half, count
            lists += 1
        postings[count] = pair
        count, last = count + (at == 0 or pair != last), pair
    offsets[lists] = count
    return keys, offsets
