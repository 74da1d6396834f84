"""A group's inverted lists: each shard's own at first, and merged in memory once searches have paid for that.

A search looks up hundreds of lists in every shard, so many small shards cost far more than one large one. A
process that searches a version only a few times, such as a command, never merges. Both give the same hits.
"""

import threading

import numpy as np

from lateshard.indexing.core.native import kernel, pointer
from lateshard.indexing.modes.maxsim import layout
from lateshard.indexing.modes.maxsim.layout import ShardCodes, centroid_at, number_at

_MOST_CHUNKS = 1 << 16
_MOST_POSTINGS = 1 << 22
_POSTINGS_PER_LOOKUP = 2000
"""Merging this many postings costs about what one search loses on one more shard."""


def _postings(run: list[ShardCodes]) -> int:
    return sum(len(shard.arrays["list_chunks"]) for shard in run)


def _runs(shards: list[ShardCodes]) -> list[list[ShardCodes]]:
    """Neighbouring shards whose lists together are no larger than a full shard's."""
    runs: list[list[ShardCodes]] = []
    for shard in shards:
        fits = runs and shard.end - runs[-1][0].first <= _MOST_CHUNKS
        if fits and _postings([*runs[-1], shard]) <= _MOST_POSTINGS:
            runs[-1].append(shard)
        else:
            runs.append([shard])
    return runs


class Lists:
    def __init__(self, shards: list[ShardCodes], shifts: list[int], trained: int, centroids: int) -> None:
        self._trained = trained
        self._centroids = centroids
        spans = zip(shards, shifts, strict=True)
        self._table = layout.list_table(
            [(shard.first, shard.end, shift, shard.arrays) for shard, shift in spans]
        )
        self._waiting = [run for run in _runs(shards) if len(run) > 1]
        self._merged: list[dict[str, np.ndarray]] = []  # The table holds only their addresses.
        self._searches = 0
        self._merging = threading.Lock()

    def table(self) -> np.ndarray:
        """The table for one search. That search waits for one merge at most, and others for none."""
        if self._waiting and self._merging.acquire(blocking=False):
            try:
                self._searches += 1
                run = self._waiting[-1]
                if self._searches * (len(run) - 1) * _POSTINGS_PER_LOOKUP >= _postings(run):
                    self._merge(self._waiting.pop())
            finally:
                self._merging.release()
        return self._table

    def _merge(self, run: list[ShardCodes]) -> None:
        first, end, table = run[0].first, run[-1].end, self._table
        low, high = np.searchsorted(table[:, layout.FIRST_CHUNK], [first, end])
        arrays = _merged(table[low:high], self._trained, self._centroids)
        self._merged.append(dict(zip(("list_centroids", "list_offsets", "list_chunks"), arrays, strict=True)))
        row = layout.list_table([(first, end, 0, self._merged[-1])])
        self._table = np.concatenate([table[:low], row, table[high:]])


@kernel
def _centroid(row: np.ndarray, at: int, trained: int) -> int:
    return centroid_at(
        row[layout.LIST_CENTROIDS], row[layout.LIST_CENTROIDS + 1], at, trained, row[layout.SHIFT]
    )


@kernel
def _merged(rows: np.ndarray, trained: int, centroids: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    places = np.zeros(centroids + 1, np.int64)
    for row in rows:
        offsets = pointer(row[layout.LIST_OFFSETS], np.uint32)
        for at in range(row[layout.LISTS]):
            places[_centroid(row, at, trained) + 1] += offsets[at + 1] - offsets[at]
    used = np.flatnonzero(places[1:])
    places = np.cumsum(places)
    starts, chunks = np.append(places[used], places[-1]), np.empty(places[-1], np.uint16)
    for row in rows:
        offsets = pointer(row[layout.LIST_OFFSETS], np.uint32)
        first = row[layout.FIRST_CHUNK] - rows[0, layout.FIRST_CHUNK]
        for at in range(row[layout.LISTS]):
            centroid = _centroid(row, at, trained)
            for posting in range(np.int64(offsets[at]), np.int64(offsets[at + 1])):
                chunk = number_at(row[layout.LIST_CHUNKS], row[layout.LIST_CHUNKS + 1], posting)
                chunks[places[centroid]] = first + chunk
                places[centroid] += 1
    return used.astype(np.uint32), starts.astype(np.uint32), chunks
