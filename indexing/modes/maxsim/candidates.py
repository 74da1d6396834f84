"""Chunks from the inverted lists. The work is in proportion to the postings read, whatever the size of the index."""

import numpy as np

from lateshard.indexing.core.native import keep, kernel, pointer, prefetch
from lateshard.indexing.core.topk import highest
from lateshard.indexing.modes.maxsim import lanes, layout
from lateshard.indexing.modes.maxsim.fixed_point import BLOCK
from lateshard.indexing.modes.maxsim.lists import RANGE, RANGE_BITS
from lateshard.indexing.modes.maxsim.probes import Probes
from lateshard.indexing.modes.maxsim.routing import token_entries
from lateshard.indexing.modes.maxsim.table import rows_address

_BUCKET_BITS = 12
"""Postings are sorted into buckets of so few chunks that a row for each stays in a processor's cache."""
_BUCKET = 1 << _BUCKET_BITS
_AHEAD = 6
SET, PROBE, ADDRESS, LENGTH = range(4)


@kernel
def _find_lists(sets: np.ndarray, trained: int, keys: np.ndarray) -> np.ndarray:
    """A row for each list that some set has for some of these keys."""
    found, count = np.empty((len(sets) * len(keys) + 1, 4), np.int64), 0
    own, places = np.empty_like(keys), np.empty_like(keys)
    for number, lists in enumerate(sets):
        stored, offsets = (
            pointer(lists[layout.KEYS], np.uint32),
            pointer(lists[layout.LIST_OFFSETS], np.uint32),
        )
        for at, key in enumerate(keys):
            shifted = key - (lists[layout.LIST_SHIFT] << 8)
            own[at], places[at] = key if key < trained << 8 else shifted if shifted >= trained << 8 else -1, 0
        # All the binary searches advance together, so that their cache misses overlap and nothing branches.
        length = lists[layout.LISTS]
        while length > 1:
            half = length // 2
            for at in range(len(keys)):
                places[at] += half * (stored[places[at] + half] <= own[at])
            length -= half
        for at, place in enumerate(places):
            found[count, SET], found[count, PROBE] = number, at
            found[count, ADDRESS] = lists[layout.POSTINGS] + 4 * np.int64(offsets[place])
            found[count, LENGTH] = np.int64(offsets[place + 1]) - np.int64(offsets[place])
            count += stored[place] == own[at]
    return found[:count]


@kernel
def _read(sets: np.ndarray, found: np.ndarray, mask: int) -> np.ndarray:
    """The allowed chunks on some lists, each with its probe in the upper 32 bits."""
    entries, count = np.empty(found[:, LENGTH].sum() + 1, np.int64), 0
    out, allowed = pointer(np.int64(entries.ctypes.data), np.int64), pointer(mask, np.uint8)
    for at in range(len(found)):
        ahead = min(at + _AHEAD, len(found) - 1)
        for line in range(0, min(4 * found[ahead, LENGTH], 512) + 63, 64):
            prefetch(found[ahead, ADDRESS] + line)
        firsts = pointer(sets[found[at, SET], layout.RANGE_CHUNKS], np.int64)
        postings, probe = pointer(found[at, ADDRESS], np.uint32), found[at, PROBE] << 32
        for place in range(found[at, LENGTH]):
            posting = np.int64(postings[place])
            first = firsts[posting >> RANGE_BITS]
            if first >= 0:
                chunk = first + (posting & RANGE - 1)
                out[count] = probe | chunk
                count += allowed[chunk] if mask else 1
    return entries[:count]


@kernel
def _by_bucket(entries: np.ndarray, chunks: int) -> tuple[np.ndarray, np.ndarray]:
    """The entries in the order of their buckets, and where each bucket ends."""
    ends, ordered = np.zeros((chunks >> _BUCKET_BITS) + 1, np.int64), np.empty_like(entries)
    for entry in entries:
        ends[np.uint32(entry) >> np.uint32(_BUCKET_BITS)] += 1
    ends = np.cumsum(ends) - ends
    for entry in entries:
        bucket = np.uint32(entry) >> np.uint32(_BUCKET_BITS)
        ordered[np.uint64(ends[bucket])] = entry
        ends[bucket] += 1
    return ordered, ends


@kernel
def from_lists(
    sets: np.ndarray, trained: int, probes: Probes, chunks: int, mask: int, count: int
) -> np.ndarray:
    """At most `count` chunks of the probed lists, the best first. `mask` is the address of a bool for each, or 0.

    A chunk counts, for each query vector, the greatest gain of the lists that it is on.
    """
    entries, ends = _by_bucket(_read(sets, _find_lists(sets, trained, probes.keys), mask), chunks)
    scratch, sums = np.zeros((_BUCKET + 1, BLOCK), np.uint8), np.zeros(len(entries), np.int32)
    best, zero = np.int64(scratch.ctypes.data) + BLOCK - 1 & -BLOCK, lanes.same_bytes(0)
    for block in range(len(probes.gains)):
        gains, start = rows_address(probes.gains, block), 0
        for end in ends:
            for at in range(start, end):
                entry = entries[np.uint64(at)]
                place, gain = (
                    best + (entry & _BUCKET - 1) * BLOCK,
                    lanes.load_bytes(gains + (entry >> 32) * BLOCK),
                )
                lanes.store_bytes(place, lanes.larger(gain, lanes.load_bytes(place)))
            # A chunk's first entry takes its sum, and leaves zeros for the others.
            for at in range(start, end):
                place = best + (entries[np.uint64(at)] & _BUCKET - 1) * BLOCK
                sums[np.uint64(at)] += lanes.total(lanes.load_bytes(place))
                lanes.store_bytes(place, zero)
            start = end
    keep(scratch)
    return entries[highest(sums, count, 1)] & 0xFFFFFFFF


@kernel
def rare_holders(
    sets: np.ndarray, trained: int, directories: np.ndarray, token_ids: np.ndarray, mask: int, most: int
) -> np.ndarray:
    """The allowed chunks on the lists of each of some tokens, where those have `most` postings or fewer in all."""
    holders, keys = np.empty(0, np.int64), np.empty(most, np.int64)
    for token in np.unique(token_ids):
        count = 0
        for directory in directories:
            entries, numbers = token_entries(directory, token), pointer(directory[layout.NUMBERS], np.int64)
            if count + len(entries) <= most:
                for at, entry in enumerate(entries):
                    keys[count + at] = directory[layout.FIRST_NUMBER] + numbers[entry] << 8
            count += len(entries)
        if 0 < count <= most:
            found = _find_lists(sets, trained, keys[:count])
            if found[:, LENGTH].sum() <= most:
                holders = np.append(holders, _read(sets, found, mask) & 0xFFFFFFFF)
    return np.unique(holders)
