"""The steps of a layer that stay in fp32. Each takes panels: float32 [panels, channels, 16 tokens].

Texts follow one another through the lanes with no padding. `texts` has a row for each: its first token, the
end of the tokens that are attended to, and its end.
"""

import numpy as np

from lateshard.indexing.core.native import keep, kernel
from lateshard.indexing.models.int8.lanes import (
    LANES,
    ROW,
    between,
    gelu,
    larger,
    largest,
    load,
    load_same,
    multiply_add,
    power_of_two,
    root,
    same,
    store,
)
from lateshard.indexing.models.int8.products import TILE


@kernel
def normalise(values: np.ndarray, gain: np.ndarray, shift: np.ndarray, epsilon: float) -> None:
    """Layer normalisation, in place."""
    panels, channels, _ = values.shape
    for panel in range(panels):
        first = np.int64(values.ctypes.data) + panel * channels * ROW
        total = squares = same(0)
        for channel in range(channels):
            total = total + load(first + channel * ROW)
        mean = total / same(channels)
        for channel in range(channels):
            centred = load(first + channel * ROW) - mean
            squares = multiply_add(centred, centred, squares)
        factor = same(1) / root(squares / same(channels) + same(epsilon))
        for channel in range(channels):
            scaled = (load(first + channel * ROW) - mean) * factor
            store(first + channel * ROW, multiply_add(scaled, same(gain[channel]), same(shift[channel])))


@kernel
def activate(values: np.ndarray) -> None:
    """GELU, in place."""
    first = np.int64(values.ctypes.data)
    for row in range(first, first + 4 * values.size, ROW):
        store(row, gelu(load(row)))


@kernel
def attend(inputs: np.ndarray, texts: np.ndarray, heads: int, first_panel: int, out: np.ndarray) -> None:
    """Self-attention for the panels of `out`. `inputs` has the queries, keys and values of every panel.

    The queries are scaled already, so that a key's weight is 2 to the power of its score.
    """
    panels, width, _ = out.shape
    size, panel_bytes = width // heads, 3 * width * ROW
    # A row for each key of the longest text, from the start of its first panel, and then the mixed values.
    most_keys = 0
    for text in range(len(texts)):
        most_keys = max(most_keys, texts[text, 1] - texts[text, 0] + 2 * LANES)
    scratch = np.empty((most_keys + size + 1, LANES), np.float32)
    mixed = (np.int64(scratch.ctypes.data) + ROW - 1) // ROW * ROW
    scores = mixed + size * ROW
    for text in range(len(texts)):
        start, attended, end = texts[text, 0], texts[text, 1], texts[text, 2]
        own_first, own_end = max(first_panel, start // LANES), min(first_panel + panels, -(-end // LANES))
        skipped = start // LANES * LANES
        for head in range(heads):
            queries = np.int64(inputs.ctypes.data) + head * size * ROW
            keys = queries + width * ROW + start // LANES * panel_bytes
            for panel in range(own_first, own_end):
                bounds = start - skipped, attended - skipped, size, panel_bytes
                total = _weigh(scores, queries + panel * panel_bytes, keys, *bounds)
                _mix(mixed, scores, keys + width * ROW, *bounds)
                target = np.int64(out.ctypes.data) + ((panel - first_panel) * width + head * size) * ROW
                low, high, factor = start - panel * LANES, end - panel * LANES, same(1) / total
                for row in range(0, size * ROW, ROW):
                    store(target + row, between(low, high, load(mixed + row) * factor, load(target + row)))
    keep(scratch)


@kernel
def _weigh(scores: int, queries: int, keys: int, start: int, end: int, size: int, panel_bytes: int) -> object:
    """Leave in `scores` the weight of each key from `start` to `end`, and give their sum."""
    for key in range(start // TILE * TILE, end, TILE):
        for row in range(key, key + TILE):
            store(scores + row * ROW, same(0))
        _add_products(
            scores + key * ROW, queries, keys + key // LANES * panel_bytes + key % LANES * 4, size, ROW, 4
        )
    peak, total = same(-np.inf), same(0)
    for key in range(start, end):
        peak = larger(peak, load(scores + key * ROW))
    for key in range(start, end):
        weight = power_of_two(load(scores + key * ROW) - peak)
        store(scores + key * ROW, weight)
        total = total + weight
    return total


@kernel
def _mix(mixed: int, weights: int, values: int, start: int, end: int, size: int, panel_bytes: int) -> None:
    """The weighted sum of the values, in the order of their tokens."""
    for channel in range(size):
        store(mixed + channel * ROW, same(0))
    for panel in range(-(-end // LANES)):
        first, last = max(start, panel * LANES), min(end, (panel + 1) * LANES)
        own = values + panel * panel_bytes + first % LANES * 4
        for row in range(0, size * ROW, TILE * ROW):
            _add_products(mixed + row, weights + first * ROW, own + row, last - first, 4, ROW)


@kernel
def _add_products(target: int, rows: int, factors: int, count: int, step: int, gap: int) -> None:
    """To each of 4 rows j at `target`, add the sum over i of rows[i] * factors[i * step + j * gap]."""
    a, b, c, d = load(target), load(target + ROW), load(target + 2 * ROW), load(target + 3 * ROW)
    for at in range(count):
        row, own = load(rows + at * ROW), factors + at * step
        a = multiply_add(row, load_same(own), a)
        b = multiply_add(row, load_same(own + gap), b)
        c = multiply_add(row, load_same(own + 2 * gap), c)
        d = multiply_add(row, load_same(own + 3 * gap), d)
    store(target, a)
    store(target + ROW, b)
    store(target + 2 * ROW, c)
    store(target + 3 * ROW, d)


@kernel
def keep_peaks(values: np.ndarray, texts: np.ndarray, peaks: np.ndarray) -> None:
    """Set `peaks` [texts, channels] to each channel's largest value in each text, or to 0 if that is larger."""
    channels = values.shape[1]
    for text in range(len(texts)):
        start, end = texts[text, 0], texts[text, 1]
        for channel in range(channels):
            peak = same(0)
            for panel in range(start // LANES, -(-end // LANES)):
                row = load(np.int64(values.ctypes.data) + (panel * channels + channel) * ROW)
                peak = between(start - panel * LANES, end - panel * LANES, larger(peak, row), peak)
            peaks[text, channel] = largest(peak)
