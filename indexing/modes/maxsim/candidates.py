"""Chunks from the inverted lists. The work is in proportion to the postings read, whatever the size of the index."""

from typing import Any

import numba
import numpy as np

from lateshard.indexing.core.native import keep, kernel, pointer, prefetch, view
from lateshard.indexing.core.topk import highest
from lateshard.indexing.modes.maxsim import lanes, layout
from lateshard.indexing.modes.maxsim.fixed_point import BLOCK
from lateshard.indexing.modes.maxsim.layout import Lists
from lateshard.indexing.modes.maxsim.lists import RANGE, RANGE_BITS
from lateshard.indexing.modes.maxsim.probes import Probes
from lateshard.indexing.modes.maxsim.routing import token_entries
from lateshard.indexing.modes.maxsim.table import rows_address

_AHEAD = 6
FIRST_RANGE, PROBE, ADDRESS, LENGTH = range(4)


@kernel
def _find_lists(lists: Lists, keys: np.ndarray) -> np.ndarray:
    """A row for each list that some set has for some of these keys."""
    sets, trained, _ = lists
    found, count = np.empty((len(sets) * len(keys) + 1, 4), np.int64), 0
    own, places = np.empty_like(keys), np.empty_like(keys)
    for row in sets:
        stored, offsets = (
            pointer(row[layout.KEYS], np.uint32),
            pointer(row[layout.LIST_OFFSETS], np.uint32),
        )
        for at, key in enumerate(keys):
            shifted = key - (row[layout.LIST_SHIFT] << 8)
            own[at], places[at] = key if key < trained << 8 else shifted if shifted >= trained << 8 else -1, 0
        # All the binary searches advance together, so that their cache misses overlap and nothing branches.
        length = row[layout.LISTS]
        while length > 1:
            half = length // 2
            for at in range(len(keys)):
                places[at] += half * (stored[places[at] + half] <= own[at])
            length -= half
        for at, place in enumerate(places):
            found[count, FIRST_RANGE], found[count, PROBE] = row[layout.FIRST_RANGE], at
            found[count, ADDRESS] = row[layout.POSTINGS] + 4 * np.int64(offsets[place])
            found[count, LENGTH] = np.int64(offsets[place + 1]) - np.int64(offsets[place])
            count += stored[place] == own[at]
    return found[:count]


@kernel
def _read(found: np.ndarray, range_chunks: np.ndarray, mask: int) -> tuple[np.ndarray, np.ndarray]:
    """The lists' allowed postings: the range of each, and the posting with its probe in place of that."""
    ranges, count = np.empty(found[:, LENGTH].sum(), np.uint32), 0
    entries, allowed = np.empty_like(ranges), pointer(mask, np.uint8)
    for at in range(len(found)):
        ahead = min(at + _AHEAD, len(found) - 1)
        for line in range(0, min(4 * found[ahead, LENGTH], 512) + 63, 64):
            prefetch(found[ahead, ADDRESS] + line)
        postings, probe = pointer(found[at, ADDRESS], np.uint32), found[at, PROBE] << RANGE_BITS
        own_ranges = pointer(np.int64(ranges.ctypes.data) + 4 * count, np.uint32)
        own_entries = pointer(np.int64(entries.ctypes.data) + 4 * count, np.uint32)
        first_range, taken = found[at, FIRST_RANGE], found[at, LENGTH]
        if mask:
            firsts, taken = pointer(np.int64(range_chunks.ctypes.data) + 8 * first_range, np.int64), 0
            for place in range(found[at, LENGTH]):
                posting = postings[place]
                first = firsts[posting >> RANGE_BITS]
                own_entries[taken] = posting
                if first >= 0:
                    taken += allowed[first + (posting & RANGE - 1)]
            postings = own_entries
        for place in range(taken):
            posting = postings[place]
            own_ranges[place], own_entries[place] = (
                first_range + (posting >> RANGE_BITS),
                probe | posting & RANGE - 1,
            )
        count += taken
    return ranges[:count], entries[:count]


@kernel
def _by_range(ranges: np.ndarray, entries: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The entries in the order of their ranges, and where each of so many ranges starts, and the last ends."""
    counts, ranks = np.zeros(count, np.uint32), np.empty_like(entries)
    for at in range(len(ranges)):
        own = ranges[at]
        rank = counts[own]
        ranks[at], counts[own] = rank, rank + 1
    starts, ordered = np.zeros(count + 1, np.int64), np.empty_like(entries)
    starts[1:] = np.cumsum(counts)
    for at in range(len(ranges)):
        ordered[np.uint64(starts[ranges[at]] + ranks[at])] = entries[at]
    return ordered, starts


@numba.njit(inline="always")
def _sum_range(
    entries: Any, count: int, gains: int, stride: int, blocks: int, best: int, least: int, out: Any
) -> int:
    """Note the chunks of one range whose sums reach `least`, with those in the upper bits, and count them."""
    for at in range(count):
        chunk, probe = np.int64(entries[at] & RANGE - 1), np.int64(entries[at] >> RANGE_BITS)
        for block in range(blocks):
            place, gain = (
                best + (chunk * blocks + block) * BLOCK,
                lanes.load_bytes(gains + block * stride + probe * BLOCK),
            )
            lanes.store_bytes(place, lanes.larger(gain, lanes.load_bytes(place)))
    noted = 0
    for at in range(count):  # A chunk's first entry takes its sum, and leaves zeros for the others.
        chunk, total = np.int64(entries[at] & RANGE - 1), 0
        for block in range(blocks):
            place = best + (chunk * blocks + block) * BLOCK
            total += lanes.total(lanes.load_bytes(place))
            lanes.store_bytes(place, lanes.same_bytes(0))
        out[noted] = total << 32 | chunk
        noted += total >= least
    return noted


@kernel
def from_lists(lists: Lists, probes: Probes, mask: int, count: int) -> np.ndarray:
    """At most `count` chunks of the probed lists, the best first. `mask` is the address of a bool for each, or 0.

    A chunk counts, for each query vector, the greatest gain of the lists that it is on. Postings are first sorted
    by range, so that a row for each of a range's chunks stays in a processor's cache.
    """
    ranges, entries = _read(_find_lists(lists, probes.keys), lists.range_chunks, mask)
    (entries, starts), blocks = _by_range(ranges, entries, len(lists.range_chunks)), len(probes.gains)
    scratch, kept = np.zeros((RANGE * blocks + 1, BLOCK), np.uint8), np.empty(len(entries) + 1, np.int64)
    best, gains = np.int64(scratch.ctypes.data) + BLOCK - 1 & -BLOCK, rows_address(probes.gains, 0)
    # `above` counts the chunks whose sums reach `least`, which rises for as long as enough are left.
    with_sum, held, above, least = np.zeros(256 * BLOCK * blocks, np.int32), 0, 0, 1
    for number, first in enumerate(lists.range_chunks):
        if first < 0:
            continue
        own = pointer(np.int64(entries.ctypes.data) + 4 * starts[number], np.uint32)
        out, size = (
            pointer(np.int64(kept.ctypes.data) + 8 * held, np.int64),
            starts[number + 1] - starts[number],
        )
        if blocks == 1:  # With a constant, the compiler shortens the usual case.
            noted = _sum_range(own, size, gains, 0, 1, best, least, out)
        else:
            noted = _sum_range(own, size, gains, len(probes.keys) * BLOCK, blocks, best, least, out)
        for at in range(noted):
            with_sum[np.uint64(out[at] >> 32)] += 1
            out[at] += first
        held, above = held + noted, above + noted
        while above - with_sum[least] >= count:
            above, least = above - with_sum[least], least + 1
    keep(entries)
    keep(scratch)
    listed = 0
    for chunk in kept[:held]:
        kept[np.uint64(listed)] = chunk
        listed += chunk >> 32 >= least
    return kept[highest(kept[:listed] >> 32, count)] & 0xFFFFFFFF


@kernel
def rare_holders(lists: Lists, directories: np.ndarray, token_ids: np.ndarray, most: int) -> np.ndarray:
    """The chunks on the lists of each of some tokens, where those have `most` postings or fewer in all."""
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
            found = _find_lists(lists, keys[:count])
            if found[:, LENGTH].sum() <= most:
                for row in found:
                    postings = view(row[ADDRESS], row[LENGTH], np.uint32).astype(np.int64)
                    firsts = lists.range_chunks[row[FIRST_RANGE] + (postings >> RANGE_BITS)]
                    holders = np.append(holders, (firsts + (postings & RANGE - 1))[firsts >= 0])
    return np.unique(holders)
