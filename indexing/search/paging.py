"""Later pages of a search.

A deeper search may put its first hits in another order, or find one that a shallower search missed. So the hits are
taken in rounds: the first page, then the best of a deeper search that are not on it, and so on. Every page with the
same `k` follows the same rounds, so none repeats or skips a hit.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from lateshard.indexing.search.options import MAX_K, SearchOptions

DEEPENING = 5


class Ranked(NamedTuple):
    chunks: list[int] | np.ndarray
    scores: list[float]
    normalized: list[float]
    parts: dict[str, list[float]]
    """For hybrid search, each mode's share of each score."""


def page(options: SearchOptions, search: Callable[[SearchOptions], tuple[Ranked, list[int]]]) -> Ranked:
    """`search` gives a first page, and the group that each of its hits stands for."""
    rows: dict[int, tuple[Ranked, int]] = {}
    depth, end = options.k, options.offset + options.k
    while True:
        ranked, groups = search(options.but(k=depth, offset=0))
        for at, group in enumerate(groups):
            if len(rows) < depth:
                rows.setdefault(group, (ranked, at))
        if depth >= end or len(groups) < depth:
            break
        depth = min(DEEPENING * depth, MAX_K)
    chosen = [*rows.values()][options.offset : end]
    return Ranked(
        [int(each.chunks[at]) for each, at in chosen],
        [each.scores[at] for each, at in chosen],
        [each.normalized[at] for each, at in chosen],
        {mode: [each.parts[mode][at] for each, at in chosen] for mode in ranked.parts},
    )
