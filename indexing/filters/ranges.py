"""Marks the documents whose keys lie in some ranges, across all shards in one call."""

from bisect import bisect_left
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from lateshard.indexing.core.native import address_table, kernel, pointer

_ARRAYS = ("keys", "key_offsets", "documents", "document_offsets")
KEYS, KEY_OFFSETS, DOCUMENTS, DOCUMENT_OFFSETS, KEY_COUNT, FIRST, WIDTH = range(7)


class KeyRanges:
    def __init__(self, shards: Sequence[dict[str, np.ndarray]], document_base: np.ndarray) -> None:
        self._shards = list(shards)  # Keeps alive what the table points into.
        self._documents = int(document_base[-1])
        rows: list[list[Any]] = [
            [*(shard[name] for name in _ARRAYS), len(shard["key_offsets"]) - 1, first]
            for shard, first in zip(shards, document_base[:-1].tolist(), strict=True)
        ]
        self._table = address_table(rows, WIDTH)

    def mask(self, ranges: Sequence[tuple[bytes, bytes]]) -> np.ndarray:
        """A bool for each document. A range has its first key, and stops short of its second."""
        bounds = [bound for pair in ranges for bound in pair]
        offsets = np.array([0, *accumulate(map(len, bounds))], np.int64)
        mask = np.zeros(self._documents, np.bool_)
        _mark(self._table, np.frombuffer(b"".join(bounds), np.uint8), offsets, mask)
        return mask


def keys_between(shard: dict[str, np.ndarray], low: bytes, high: bytes) -> tuple[int, int]:
    """The first of a shard's keys from `low` on, and the first from `high` on."""
    keys, offsets = shard["keys"].data, shard["key_offsets"].data

    def key(at: int) -> bytes:
        return bytes(keys[offsets[at] : offsets[at + 1]])

    places = range(len(offsets) - 1)
    return bisect_left(places, low, key=key), bisect_left(places, high, key=key)


@kernel
def _keys_below(keys: Any, offsets: Any, count: int, bound: np.ndarray) -> int:
    low, high = 0, count
    while low < high:
        middle = (low + high) >> 1
        start, length = offsets[middle], offsets[middle + 1] - offsets[middle]
        shared, at = min(length, len(bound)), 0
        while at < shared and keys[start + at] == bound[at]:
            at += 1
        if keys[start + at] < bound[at] if at < shared else length < len(bound):
            low = middle + 1
        else:
            high = middle
    return low


@kernel
def _mark(table: np.ndarray, bounds: np.ndarray, offsets: np.ndarray, mask: np.ndarray) -> None:
    for shard in table:
        keys, key_offsets = pointer(shard[KEYS], np.uint8), pointer(shard[KEY_OFFSETS], np.int64)
        documents, starts = pointer(shard[DOCUMENTS], np.uint32), pointer(shard[DOCUMENT_OFFSETS], np.int64)
        marks = mask[shard[FIRST] :]
        for at in range(0, len(offsets) - 1, 2):
            first = _keys_below(keys, key_offsets, shard[KEY_COUNT], bounds[offsets[at] : offsets[at + 1]])
            end = _keys_below(keys, key_offsets, shard[KEY_COUNT], bounds[offsets[at + 1] : offsets[at + 2]])
            for entry in range(starts[first], starts[end]):
                marks[documents[entry]] = True
