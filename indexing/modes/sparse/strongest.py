"""Adds up a query's strongest postings into 8-bit sums, and keeps the chunks with the highest."""

from typing import Any

import numpy as np

from lateshard.indexing.core.native import keep, kernel, pointer, prefetch
from lateshard.indexing.core.registers import count_bits, lowest_bit
from lateshard.indexing.core.topk import highest
from lateshard.indexing.modes.sparse import table as t
from lateshard.indexing.modes.sparse.lanes import add_tile, bytes_reaching
from lateshard.indexing.modes.sparse.postings import BANDS, GROUP, TILE, WINDOW, column_tiles, head_length

LEVELS = 256
RUN = 16  # Postings. From here on, every band starts at a multiple of this.
_LONGEST = head_length(column_tiles(WINDOW))
_BAND_STARTS = np.append(BANDS, _LONGEST)
_BAND_OF = (BANDS.searchsorted(np.arange(_LONGEST), "right") - 1).astype(np.uint8)
_BAND_OF_RUN = _BAND_OF[::RUN].copy()
ADDRESS, LENGTH, PROFILE, FACTOR = range(4)
AHEAD, LEAD = 2, 512  # The first bytes of a list are fetched this many lists ahead.


@kernel
def _plan(
    table: np.ndarray, slots: np.ndarray, weights: np.ndarray, cutoffs: np.ndarray, scale: float
) -> tuple[np.ndarray, np.ndarray]:
    """What to read of each list, and where each window's reads end. A length of 0 stands for a column."""
    reads, ends = np.empty((slots.size + AHEAD, 4), np.int64), np.empty(len(table), np.int64)
    planned = 0
    for number in range(len(table)):
        window = t.window_at(table, number)
        for at in range(len(weights)):
            if slots[number, at] < 0:
                continue
            start, count, peak = t.list_of(window, slots[number, at])
            gain = weights[at] * peak
            if gain <= cutoffs[at]:
                continue
            entry, least = t.entry_address(window, slots[number, at]), np.int64(cutoffs[at] / gain * 255) + 1
            address, count = t.ranked_list(window, start, count)
            length = min(_BAND_STARTS[count_bits(bytes_reaching(entry, min(least, 255)) >> t.PROFILE)], count)
            if start < 0 and length == count:
                address, length = t.column_address(window, start), 0
            reads[planned, ADDRESS], reads[planned, LENGTH] = address, length
            reads[planned, PROFILE], reads[planned, FACTOR] = entry + t.PROFILE, gain * scale * (65536 / 255)
            planned += 1
        ends[number] = planned
    reads[planned : planned + AHEAD] = 0
    return reads, ends


@kernel
def _add_list(sums: int, address: int, length: int, profile_address: int, factor: int) -> None:
    """Each posting adds its band's bound, times `factor` 65,536ths."""
    totals, chunks = pointer(sums, np.uint8), pointer(address, np.uint16)
    profile = pointer(profile_address, np.uint8)
    for entry in range(min(length, RUN)):
        totals[chunks[entry]] += profile[_BAND_OF[entry]] * factor + 0x8000 >> 16
    whole = max(length // RUN, 1)
    for run in range(1, whole):
        prefetch(address + min(2 * RUN * run + LEAD, 2 * length))
        gain = profile[_BAND_OF_RUN[np.uint64(run)]] * factor + 0x8000 >> 16
        # Four chunks to a load, and every load before the first store: a third quicker than one at a time.
        fours = pointer(address + 2 * RUN * run, np.int64)
        for four in (fours[0], fours[1], fours[2], fours[3]):
            for shift in range(0, 64, 16):
                totals[four >> shift & 0xFFFF] += gain
    gain = profile[_BAND_OF[np.uint64(length - 1)]] * factor + 0x8000 >> 16
    for entry in range(whole * RUN, length):
        totals[chunks[entry]] += gain


@kernel
def _drop_below(kept: np.ndarray, listed: int, cut: int) -> int:
    left = 0
    for at in range(listed):
        kept[left] = kept[at]
        left += kept[at] % LEVELS >= cut
    return left


@kernel
def _sift(
    window: Any,
    number: int,
    sums: int,
    mask: int,
    cut: int,
    most: int,
    kept: np.ndarray,
    listed: int,
    counts: np.ndarray,
) -> tuple[int, int]:
    """List the allowed chunks with their sums, from `cut` up, and zero the sums. Gives the new cut and length."""
    totals, held = pointer(sums, np.uint8), counts[cut:].sum()
    allowed = pointer(mask + window[t.FIRST], np.uint8)
    for first in range(0, window[t.SIZE], 2 * GROUP):
        bits = bytes_reaching(sums + first, cut) | bytes_reaching(sums + first + GROUP, cut) << GROUP
        while bits:
            chunk = first + lowest_bit(bits)
            bits &= bits - 1
            level = totals[chunk]
            if level < cut or (mask and not allowed[chunk]):
                continue
            kept[listed] = (number * WINDOW + chunk) * LEVELS + level
            counts[level] += 1
            listed, held = listed + 1, held + 1
            while held == most:  # Drop the lowest level. No sum is as high as the last.
                held -= counts[cut]
                cut += 1
            if listed == len(kept):
                listed = _drop_below(kept, listed, cut)
        for chunk in range(2 * GROUP):
            totals[first + chunk] = 0
    return cut, listed


@kernel
def _add_reads(reads: np.ndarray, first: int, end: int, sums: int, size: int) -> None:
    for at in range(first, end):
        for offset in range(0, LEAD, 64):
            prefetch(reads[at + AHEAD, ADDRESS] + min(offset, 2 * reads[at + AHEAD, LENGTH]))
        address, length, factor = reads[at, ADDRESS], reads[at, LENGTH], reads[at, FACTOR]
        if length:
            _add_list(sums, address, length, reads[at, PROFILE], factor)
            continue
        for chunk in range(0, size, TILE):
            add_tile(sums + chunk, address + chunk // 2, factor * 17 >> 8)


@kernel
def candidates(
    table: np.ndarray,
    slots: np.ndarray,
    weights: np.ndarray,
    gains: np.ndarray,
    cutoffs: np.ndarray,
    mask: int,
    most: int,
    mask_last: bool,
) -> tuple[np.ndarray, np.ndarray]:
    """Fewer than `most` chunks, as `window * WINDOW + chunk`, and their partial scores, the highest first.

    One more partial score follows, which no other allowed chunk passes. `gains` holds each term's greatest.
    With `mask_last` the mask is read far less, but the chunks that it leaves out take up room.
    """
    read = gains > cutoffs
    if not read.any():
        return np.empty(0, np.int64), np.zeros(1)
    scale = (LEVELS - 2 - read.sum() / 2) / np.sum(gains * read)  # Each term may round up by a half.
    reads, ends = _plan(table, slots, weights, cutoffs, scale)
    totals = np.zeros(table[:, t.SIZE].max() + TILE, np.uint8)
    kept, listed, counts = np.empty(4 * most, np.int64), 0, np.zeros(LEVELS, np.uint32)
    sums, cut, seen, chunks = np.int64(totals.ctypes.data), 1, 0, table[:, t.SIZE].sum()
    for number in range(len(table)):
        window = t.window_at(table, number)
        _add_reads(reads, ends[number - 1] if number else 0, ends[number], sums, window[t.SIZE])
        # Most of what the first windows keep is dropped later, so they get less room.
        seen += window[t.SIZE]
        room = np.int64(most * min(max(4 * seen / chunks, 0.25), 1))
        cut, listed = _sift(window, number, sums, 0 if mask_last else mask, cut, room, kept, listed, counts)
    keep(totals)

    kept = kept[: _drop_below(kept, listed, cut)]
    found, partial, listed = np.empty(most, np.int64), np.empty(most), 0
    for at in highest(kept % LEVELS, most):
        found[listed], partial[listed] = kept[at] // LEVELS, kept[at] % LEVELS / scale
        number, chunk = divmod(found[listed], WINDOW)
        listed += not mask or pointer(mask, np.uint8)[table[number, t.FIRST] + chunk] != 0
    partial[listed] = (cut - 1) / scale
    return found[:listed], partial[: listed + 1]
