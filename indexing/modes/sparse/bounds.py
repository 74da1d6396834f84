"""Adds up a window's stored bounds, giving each chunk a 16-bit sum that its scaled score cannot exceed."""

from typing import Any

import numpy as np

from lateshard.indexing.core.native import kernel, pointer, prefetch
from lateshard.indexing.modes.sparse import table as t
from lateshard.indexing.modes.sparse.lanes import finish_tile
from lateshard.indexing.modes.sparse.postings import COMMON, TILE

POSTINGS_PER_LIST = 32  # Starting on a term takes about as long as adding this many bounds.


@kernel
def survey(window: Any, slots: np.ndarray, weights: np.ndarray, gains: np.ndarray, costs: np.ndarray) -> Any:
    """Note the most that each term can add to a score, and its cost in postings. Gives the sums of both."""
    highest, work = 0.0, 0.0
    for at in range(len(slots)):
        gains[at], costs[at] = 0.0, 0.0
        if slots[at] >= 0:
            start, count, peak = t.list_of(window, slots[at])
            gains[at], costs[at] = weights[at] * peak, count if start >= 0 else window[t.SIZE] // COMMON
            costs[at] += POSTINGS_PER_LIST
            highest, work = highest + gains[at], work + costs[at]
    return highest, work + window[t.SIZE] // 16


@kernel
def set_aside(gains: np.ndarray, costs: np.ndarray, budget: float, rate: float) -> float:
    """Zero the gains of the terms that add least for their cost, up to a budget. Gives what they add up to.

    A short search for the cut-off, from a first guess at a gain per posting, is quicker than a sort.
    """
    affordable, factor = 0.0, 16.0
    for _ in range(6):
        total = 0.0
        for at in range(len(gains)):
            total += gains[at] * (gains[at] <= rate * costs[at])
        affordable, rate = (rate, rate * factor) if total <= budget else (affordable, rate / factor)
        factor = np.sqrt(factor)
    total = 0.0
    for at in range(len(gains)):
        aside = gains[at] * (gains[at] <= affordable * costs[at])
        total, gains[at] = total + aside, gains[at] - aside
    return total


@kernel
def _add_list(totals: Any, chunks: int, bounds: int, count: int, factor: int) -> None:
    for first in range(0, count - 3, 4):  # Four to a load are quicker than one.
        prefetch(chunks + 2 * first + 256)
        four_chunks, four_bounds = (
            pointer(chunks + 2 * first, np.int64)[0],
            pointer(bounds + first, np.uint32)[0],
        )
        for at in range(4):
            totals[four_chunks >> 16 * at & 0xFFFF] += ((four_bounds >> 8 * at & 0xFF) * factor >> 8) + 1
    for at in range(count & -4, count):
        totals[pointer(chunks, np.uint16)[at]] += (pointer(bounds, np.uint8)[at] * factor >> 8) + 1


@kernel
def add_lists(
    window: Any, slots: np.ndarray, gains: np.ndarray, scale: float, sums: int, columns: np.ndarray
) -> int:
    """Add the rare terms' bounds to the sums. List the common terms in `columns`, and count them."""
    for at in range(len(slots)):
        if gains[at] > 0:
            start = t.list_of(window, slots[at])[0]
            first = window[t.CHUNKS] + 2 * start if start >= 0 else t.column_address(window, start)
            prefetch(first)
            prefetch(first + 64)
            prefetch(window[t.BOUNDS] + start if start >= 0 else first + 128)
    totals = pointer(sums, np.uint16)
    for chunk in range((window[t.SIZE] + TILE - 1) // TILE * TILE):
        totals[chunk] = 0
    column_count = 0
    for at in range(len(slots)):
        if gains[at] == 0:
            continue
        start, count, _ = t.list_of(window, slots[at])
        if start < 0:
            columns[2 * column_count] = t.column_address(window, start)
            columns[2 * column_count + 1] = np.int64(gains[at] * scale / 15) + 1
            column_count += 1
            continue
        factor = np.int64(gains[at] * scale * (256 / 255)) + 1
        _add_list(totals, window[t.CHUNKS] + 2 * start, window[t.BOUNDS] + start, count, factor)
    return column_count


@kernel
def add_columns(size: int, sums: int, columns: np.ndarray, count: int, peaks: np.ndarray) -> None:
    """Add the common terms' bounds, and note each tile's greatest sum."""
    for tile in range((size + TILE - 1) // TILE):
        peaks[tile] = finish_tile(sums + 2 * TILE * tile, columns.ctypes.data, count, TILE // 2 * tile)


@kernel
def apply_mask(size: int, sums: int, allowed: int, cut: int, peaks: np.ndarray) -> None:
    """Zero the chunks that are not allowed. Tiles below the cut are never read again, and can stay."""
    for tile in range((size + TILE - 1) // TILE):
        if peaks[tile] < cut:
            continue
        totals, wanted = pointer(sums + 2 * TILE * tile, np.uint16), pointer(allowed + TILE * tile, np.uint8)
        peak = np.uint16(0)
        for lane in range(min(TILE, size - TILE * tile)):
            totals[lane] *= wanted[lane] != 0
            peak = max(peak, totals[lane])
        peaks[tile] = peak
