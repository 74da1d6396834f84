"""A chunk's exact score, from its row."""

from typing import Any

import numpy as np

from lateshard.indexing.native import kernel, pointer, prefetch
from lateshard.indexing.sparse import table as t
from lateshard.indexing.sparse.weights import saturate

HEADS = 2048  # A query's slots are chained by their low bits.
_saturate = kernel(saturate)


@kernel
def new_links(terms: int) -> np.ndarray:
    """The first query term for each value of a slot's low bits, then each term's next; -1 ends a chain."""
    return np.full(HEADS + terms, -1, np.int32)


@kernel
def link(slots: np.ndarray, links: np.ndarray) -> None:
    for at in range(len(slots)):
        if slots[at] >= 0:
            head = slots[at] & (HEADS - 1)
            links[HEADS + at], links[head] = links[head], at


@kernel
def unlink(slots: np.ndarray, links: np.ndarray) -> None:
    for at in range(len(slots)):
        links[slots[at] & (HEADS - 1)] = -1


@kernel
def _read(address: int, width: int, at: int) -> Any:
    if width == 2:
        return np.int64(pointer(address, np.uint16)[at])
    if width == 1:
        return np.int64(pointer(address, np.uint8)[at])
    if width == 4:
        return np.int64(pointer(address, np.uint32)[at])
    return pointer(address, np.int64)[at]


@kernel
def fetch_row(window: Any, chunk: int) -> None:
    offsets = pointer(window[t.OFFSETS], np.int64)
    for at in range(offsets[chunk], offsets[chunk + 1] + 31, 32):
        prefetch(window[t.SLOTS] + at * window[t.SLOT_BYTES])
        prefetch(window[t.WEIGHTS] + at * window[t.WEIGHT_BYTES])


@kernel
def score_row(
    window: Any, chunk: int, slots: np.ndarray, links: np.ndarray, weights: np.ndarray, average_length: float
) -> float:
    """The dot product with a linked query. Terms add up in rising order, whatever the shard's layout."""
    offsets, heads = pointer(window[t.OFFSETS], np.int64), pointer(np.int64(links.ctypes.data), np.int32)
    total = 0.0
    for entry in range(offsets[chunk], offsets[chunk + 1]):
        slot = _read(window[t.SLOTS], window[t.SLOT_BYTES], entry)
        at = heads[slot & (HEADS - 1)]
        while at >= 0:
            if slots[at] == slot:
                stored = np.float64(_read(window[t.WEIGHTS], window[t.WEIGHT_BYTES], entry))
                if window[t.LENGTHS]:
                    stored = _saturate(stored, pointer(window[t.LENGTHS], np.uint32)[chunk], average_length)
                total += weights[at] * stored
            at = heads[HEADS + at]
    return total


@kernel
def score_chunks(
    table: np.ndarray, terms: np.ndarray, weights: np.ndarray, average_length: float, chunks: np.ndarray
) -> np.ndarray:
    """The scores of some chunks, given in rising order."""
    scores = np.zeros(len(chunks), np.float32)
    slots, links = np.empty(len(terms), np.int64), new_links(len(terms))
    at = 0
    for number in range(len(table)):
        window = t.window_at(table, number)
        while at < len(chunks) and chunks[at] < window[t.FIRST]:
            at += 1
        end = at
        while end < len(chunks) and chunks[end] < window[t.FIRST] + window[t.SIZE]:
            end += 1
        if end == at:
            continue
        t.find_slots(window, terms, slots)
        link(slots, links)
        for place in range(at, end):
            fetch_row(window, chunks[min(place + 4, end - 1)] - window[t.FIRST])
            chunk = chunks[place] - window[t.FIRST]
            scores[place] = score_row(window, chunk, slots, links, weights, average_length)
        unlink(slots, links)
        at = end
    return scores
