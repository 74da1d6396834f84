"""The best chunks for a sparse query, found without scoring most of them and without missing any.

In each window the stored bounds add up to a 16-bit upper bound on every chunk's score. The chunks with
the highest bounds are scored exactly, and then any other whose bound reaches the score to beat.
"""

from typing import Any

import numpy as np

from lateshard.indexing.core.native import kernel, pointer
from lateshard.indexing.core.registers import lowest_bit
from lateshard.indexing.core.topk import drain, new_heap, offer
from lateshard.indexing.modes.sparse import table as t
from lateshard.indexing.modes.sparse.bounds import add_columns, add_lists, apply_mask, set_aside, survey
from lateshard.indexing.modes.sparse.lanes import bytes_reaching, reaching
from lateshard.indexing.modes.sparse.postings import GROUP, TILE
from lateshard.indexing.modes.sparse.rescore import fetch_row, link, new_links, score_row, unlink

FULL = 0xFFFF
ROUNDING = 16  # The most that rounding up adds to a sum for each term.
MOST_BOUNDED_TERMS = 2048
POSTINGS_PER_ROW = 256  # Scoring one row takes about as long as adding this many bounds.
MARGIN = 1 + 1e-5  # Covers the rounding of float32 peaks and scores.


@kernel
def _list_allowed(allowed: int, size: int, most: int, found: np.ndarray) -> int:
    """Put a window's allowed chunks in `found` and count them, or give -1 if they are more than `most`."""
    count = 0
    whole = size - size % GROUP if allowed else 0
    for first in range(0, whole, GROUP):
        bits = bytes_reaching(allowed + first, 1)
        while bits:
            found[count] = first + lowest_bit(bits)
            count += 1
            bits &= bits - 1
        if count > most:
            return -1
    for chunk in range(whole, size):
        if not allowed or pointer(allowed, np.uint8)[chunk]:
            found[count] = chunk
            count += 1
    return count


@kernel
def _list_reaching(size: int, sums: int, peaks: np.ndarray, cut: int, found: np.ndarray) -> int:
    """Put the chunks whose sums reach the cut in `found`, and count them."""
    count = 0
    for tile in range((size + TILE - 1) // TILE):
        if peaks[tile] < cut:
            continue
        for first in range(tile * TILE, (tile + 1) * TILE, GROUP):
            bits = reaching(sums + 2 * first, cut)
            while bits:
                found[count] = first + lowest_bit(bits)
                count += 1
                bits &= bits - 1
    return count


@kernel
def _nth_greatest(values: Any, places: Any, size: int, nth: int, histogram: np.ndarray) -> int:
    """A value that at least `nth` of some 16-bit values reach, and few more; 0 if they are too few."""
    greatest = 0
    for at in range(size):
        greatest = max(greatest, values[places[at]])
    shift = 0
    while greatest >> shift >= len(histogram):
        shift += 1
    for level in range(len(histogram)):
        histogram[level] = 0
    for at in range(size):
        histogram[values[places[at]] >> shift] += 1
    for level in range(greatest >> shift, -1, -1):
        nth -= histogram[level]
        if nth <= 0:
            return level << shift
    return 0


@kernel
def _cut(score: float, aside: float, scale: float) -> Any:
    """The least sum of a chunk that could have this score, if the terms set aside gave it their all."""
    return np.int64(min(max((score / MARGIN - aside) * scale, 1.0), FULL + 1.0))


@kernel
def best_chunks(
    table: np.ndarray,
    terms: np.ndarray,
    weights: np.ndarray,
    average_length: float,
    count: int,
    mask: int,
    floor: float,
    looked_up: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """`mask` is the address of a bool for each chunk, or 0. `average_length` matters to BM25 alone.

    A `floor` above 0 is a score that `count` chunks are known to reach. `looked_up` holds the slots of the
    first batch of windows, or is empty.
    """
    best, scores = new_heap(count)
    if floor > 0:
        scores[:] = floor / MARGIN
    widest = 0
    for number in range(len(table)):
        widest = max(widest, table[number, t.SIZE] + TILE)
    totals, found = np.empty(widest, np.uint16), np.empty(widest, np.uint16)
    peaks, tiles = np.empty(widest // TILE, np.uint16), np.empty(widest // TILE, np.uint16)
    for tile in range(len(tiles)):
        tiles[tile] = tile
    batch, columns = t.batch_size(terms), np.empty(2 * len(terms), np.int64)
    gains, costs = np.empty(len(terms)), np.empty(len(terms))
    links, histogram = new_links(len(terms)), np.empty(256, np.int32)
    share = 0.2  # Of the score to beat, what the terms set aside may add up to.

    for number in range(len(table)):
        window, sums = t.window_at(table, number), np.int64(totals.ctypes.data)
        size, allowed = window[t.SIZE], mask + window[t.FIRST] if mask else 0
        if number % batch == 0 and (number or not len(looked_up)):
            looked_up = t.all_slots(table[number : number + batch], terms)
        slots = looked_up[number % batch]
        highest, work = survey(window, slots, weights, gains, costs)
        # BM25's bounds assume the window's own average length. A greater one raises a weight by at most this.
        stretch = max(1.0, average_length * window[t.FILLED] / max(window[t.TOTAL_LENGTH], 1))
        if highest == 0 or highest * stretch * MARGIN < scores[0]:
            continue

        # A few allowed chunks are quicker to score than to bound.
        listed = -1
        if len(terms) > MOST_BOUNDED_TERMS:
            listed = _list_allowed(allowed, size, size, found)
        elif allowed:
            listed = _list_allowed(allowed, size, np.int64(work) // POSTINGS_PER_ROW, found)
        bounded, scale, aside, leading, scored = listed < 0, 1.0, 0.0, 0, 0
        if bounded:
            if scores[0] > 0:
                aside = stretch * set_aside(gains, costs, share * scores[0] / stretch, highest / work)
            scale = (FULL - ROUNDING * len(terms)) / highest
            column_count = add_lists(window, slots, gains, scale, sums, columns)
            add_columns(size, sums, columns, column_count, peaks)
            scale /= stretch
            leading = _cut(scores[0], aside, scale)
            if allowed:
                apply_mask(size, sums, allowed, leading, peaks)
            if scores[0] < 0:
                leading = max(1, _nth_greatest(peaks, tiles, (size + TILE - 1) // TILE, count, histogram))
            listed = _list_reaching(size, sums, peaks, leading, found)
            if listed > 2 * count:
                leading = max(leading, _nth_greatest(totals, found, listed, count, histogram))
                listed = _list_reaching(size, sums, peaks, leading, found)

        # First the leaders, which raise the score to beat. Then whatever else could still reach it.
        query = link(slots, links, weights)
        while listed:
            for at in range(min(listed, 8)):
                fetch_row(window, np.int64(found[at]))
            for at in range(listed):
                if at + 8 < listed:
                    fetch_row(window, np.int64(found[at + 8]))
                chunk = np.int64(found[at])
                if not bounded or totals[chunk] >= _cut(scores[0], aside, scale):
                    score = score_row(window, chunk, query, average_length, 0)
                    scored += 1
                    if score > 0:
                        offer(best, scores, window[t.FIRST] + chunk, np.float32(score))
                totals[chunk] = 0
            cut, listed = _cut(scores[0], aside, scale), 0
            if cut < leading:
                listed, leading = _list_reaching(size, sums, peaks, cut, found), 0
        unlink(slots, links)
        # Setting more aside shortens the scan but leaves more rows to score. Keep the two in balance.
        if aside > 0:
            share = min(share + 0.08, 0.9) if scored * POSTINGS_PER_ROW < work / 24 else share * 0.8
    return drain(best, scores)
