"""A chunk's exact score, from its row."""

from typing import Any

import numpy as np

from lateshard.indexing.core.native import kernel, pointer, prefetch
from lateshard.indexing.modes.sparse import table as t
from lateshard.indexing.modes.sparse.weights import saturate

HEADS = 4096  # A query's slots are chained by their low bits.
BLOCK = 256  # Entries of a row that are sifted at a time.
CHAINS = HEADS + BLOCK
_saturate = kernel(saturate)


@kernel
def new_links(terms: int) -> np.ndarray:
    """The first query term for each value of a slot's low bits, room for a block, and each term's next.

    -1 ends a chain.
    """
    return np.full(CHAINS + terms, -1, np.int32)


@kernel
def link(slots: np.ndarray, links: np.ndarray, weights: np.ndarray) -> tuple[Any, Any, Any]:
    """Gives the three as pointers, which are quicker to pass on. They hold until `unlink`."""
    for at in range(len(slots)):
        if slots[at] >= 0:
            head = slots[at] & (HEADS - 1)
            links[CHAINS + at], links[head] = links[head], at
    return (
        pointer(np.int64(slots.ctypes.data), np.int64),
        pointer(np.int64(links.ctypes.data), np.int32),
        pointer(np.int64(weights.ctypes.data), np.float64),
    )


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
def _list_linked(row: Any, count: int, links: Any) -> int:
    """Put the places of the slots that have a chain in the links' block, and count them."""
    listed = 0
    for at in range(count):
        links[HEADS + listed] = at
        listed += links[row[at] & (HEADS - 1)] >= 0
    return listed


@kernel
def score_row(
    window: Any, chunk: int, query: tuple[Any, Any, Any], average_length: float, caps: int
) -> float:
    """The dot product with a linked query. Terms add up in rising order, whatever the shard's layout.

    `caps` is 0, or the address of a float64 for each term: the most that it may add.
    """
    slots, links, weights = query
    offsets, width = pointer(window[t.OFFSETS], np.int64), window[t.SLOT_BYTES]
    length = pointer(window[t.LENGTHS], np.uint32)[chunk] if window[t.LENGTHS] else 0
    total = 0.0
    for first in range(offsets[chunk], offsets[chunk + 1], BLOCK):
        # Few entries match, at places that a processor cannot predict. So list them first, with no branches.
        row, count = window[t.SLOTS] + width * first, min(BLOCK, offsets[chunk + 1] - first)
        if width == 2:
            listed = _list_linked(pointer(row, np.uint16), count, links)
        elif width == 1:
            listed = _list_linked(pointer(row, np.uint8), count, links)
        else:
            listed = _list_linked(pointer(row, np.uint32), count, links)
        for place in range(HEADS, HEADS + listed):
            slot = _read(row, width, links[place])
            stored = np.float64(_read(window[t.WEIGHTS], window[t.WEIGHT_BYTES], first + links[place]))
            if length:
                stored = _saturate(stored, length, average_length)
            at = links[slot & (HEADS - 1)]
            while at >= 0:
                part = weights[at] * stored * (slots[at] == slot)
                total += min(part, pointer(caps, np.float64)[at]) if caps else part
                at = links[CHAINS + at]
    return total


@kernel
def score_chunks(
    table: np.ndarray, terms: np.ndarray, weights: np.ndarray, average_length: float, chunks: np.ndarray
) -> np.ndarray:
    """The scores of some chunks, given in rising order."""
    scores = np.zeros(len(chunks), np.float32)
    links = new_links(len(terms))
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
        slots = t.all_slots(table[number : number + 1], terms)[0]
        query = link(slots, links, weights)
        for place in range(at, end):
            fetch_row(window, chunks[min(place + 4, end - 1)] - window[t.FIRST])
            chunk = chunks[place] - window[t.FIRST]
            scores[place] = score_row(window, chunk, query, average_length, 0)
        unlink(slots, links)
        at = end
    return scores


@kernel
def count_slots(table: np.ndarray, number: int, chunks: np.ndarray) -> np.ndarray:
    """For each slot of one window, how many of some of its chunks have it."""
    window = t.window_at(table, number)
    offsets, counts = pointer(window[t.OFFSETS], np.int64), np.zeros(window[t.SLOT_COUNT], np.uint32)
    for chunk in chunks:
        for entry in range(offsets[chunk], offsets[chunk + 1]):
            counts[_read(window[t.SLOTS], window[t.SLOT_BYTES], entry)] += 1
    return counts
