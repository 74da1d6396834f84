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

NO_BITS = np.zeros(0, np.uint8)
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


@numba.njit(inline="always")
def _fetch_ahead(found: np.ndarray, at: int) -> None:
    ahead = min(at + _AHEAD, len(found) - 1)
    for line in range(0, min(4 * found[ahead, LENGTH], 512) + 63, 64):
        prefetch(found[ahead, ADDRESS] + line)


@kernel
def _keep_allowed(found: np.ndarray, range_chunks: np.ndarray, bits: np.ndarray) -> np.ndarray:
    """Point the lists at copies that have only allowed chunks. Gives the memory that those lie in."""
    kept, allowed = np.empty(found[:, LENGTH].sum() + 1, np.uint32), pointer(bits.ctypes.data, np.uint8)
    address = np.int64(kept.ctypes.data)
    for at in range(len(found)):
        _fetch_ahead(found, at)
        firsts = pointer(np.int64(range_chunks.ctypes.data) + 8 * found[at, FIRST_RANGE], np.int64)
        postings, out, count = pointer(found[at, ADDRESS], np.uint32), pointer(address, np.uint32), 0
        for place in range(found[at, LENGTH]):
            posting = postings[place]
            out[count], first = posting, firsts[posting >> RANGE_BITS]
            if first >= 0:
                chunk = first + (posting & RANGE - 1)
                count += allowed[chunk >> 3] >> (chunk & 7) & 1
        found[at, ADDRESS], found[at, LENGTH] = address, count
        address += 4 * count
    return kept


@kernel
def _by_range(found: np.ndarray, ranges: int) -> tuple[np.ndarray, np.ndarray]:
    """The lists' postings in the order of their ranges, each with its probe in place of its range. And where each
    range starts, and the last ends."""
    counts, ranks, done = np.zeros(ranges, np.uint32), np.empty(found[:, LENGTH].sum(), np.uint32), 0
    for at in range(len(found)):
        _fetch_ahead(found, at)
        own_counts = pointer(np.int64(counts.ctypes.data) + 4 * found[at, FIRST_RANGE], np.uint32)
        postings, own_ranks = (
            pointer(found[at, ADDRESS], np.uint32),
            pointer(np.int64(ranks.ctypes.data) + 4 * done, np.uint32),
        )
        for place in range(found[at, LENGTH]):
            number = postings[place] >> RANGE_BITS
            rank = own_counts[number]
            own_ranks[place], own_counts[number] = rank, rank + 1
        done += found[at, LENGTH]
    starts, entries, done = np.zeros(ranges + 1, np.int64), np.empty_like(ranks), 0
    starts[1:] = np.cumsum(counts)
    for at in range(len(found)):
        own_starts = pointer(np.int64(starts.ctypes.data) + 8 * found[at, FIRST_RANGE], np.int64)
        postings, own_ranks = (
            pointer(found[at, ADDRESS], np.uint32),
            pointer(np.int64(ranks.ctypes.data) + 4 * done, np.uint32),
        )
        probe = found[at, PROBE] << RANGE_BITS
        for place in range(found[at, LENGTH]):
            posting = postings[place]
            entries[np.uint64(own_starts[posting >> RANGE_BITS] + own_ranks[place])] = (
                probe | posting & RANGE - 1
            )
        done += found[at, LENGTH]
    keep(ranks)
    return entries, starts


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
def from_lists(lists: Lists, probes: Probes, bits: np.ndarray, count: int) -> np.ndarray:
    """At most `count` chunks of the probed lists, the best first. `bits` are a `Selection`'s, or none for all.

    A chunk counts, for each query vector, the greatest gain of the lists that it is on. Postings are first sorted
    by range, so that a row for each of a range's chunks stays in a processor's cache.
    """
    found, blocks = _find_lists(lists, probes.keys), len(probes.gains)
    allowed = _keep_allowed(found, lists.range_chunks, bits) if len(bits) else np.empty(0, np.uint32)
    entries, starts = _by_range(found, len(lists.range_chunks))
    keep(allowed)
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
