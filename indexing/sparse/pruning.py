"""The likely best chunks for a SPLADE query, from its strongest postings alone.

Each term is read down to a cut-off. The chunks with the highest partial sums are then scored exactly, which
shows how much the unread postings add to a score: its rest. Scoring stops once the next chunk would need an
unusually large rest to be a hit. If that point does not come, the search is not settled, and must go deeper.
So the constants below set the speed, but each query's own rests decide when it may stop.
"""

import numpy as np

from lateshard.indexing.native import kernel, pointer, prefetch
from lateshard.indexing.search.topk import drain, new_heap, offer
from lateshard.indexing.sparse import table as t
from lateshard.indexing.sparse.postings import WINDOW
from lateshard.indexing.sparse.rescore import fetch_row, link, new_links, score_row, unlink
from lateshard.indexing.sparse.strongest import candidates

DEPTHS = (0.21, 0.09)
"""The cut-off of a term that every chunk has, over the norm of all terms' greatest gains. First try, second."""
# A rest is unusual once it passes three marks:
DEVIATIONS = 3.4  # this many standard deviations above the mean of the latest rests;
CHANCE = 1.8  # this many norms above that mean, of what unread terms add to a chunk drawn at random;
UNSEEN = 0.7  # and this many norms of the cut-offs, for chunks that have many terms, all of them weak.
MOST_TERMS = 256
LEAST_COUNT = 10  # A search for fewer would stop early, and miss a larger share of its hits.
LEAST_SHARE = 1 / 8  # Of the chunks, how many a filter must allow.
PROBES = 64


@kernel
def _allowed_share(mask: int, chunks: int) -> float:
    """An estimate, from chunks that the golden ratio spreads evenly."""
    allowed = 0
    for probe in range(PROBES):
        allowed += pointer(mask, np.uint8)[np.int64(probe * 0.6180339887 % 1 * chunks)] != 0
    return allowed / PROBES


@kernel
def _survey(
    table: np.ndarray, terms: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each window's slots, the most that each term can add to a score, and how many chunks have it."""
    slots = t.all_slots(table, terms)
    gains, holders = np.zeros(len(terms)), np.zeros(len(terms))
    for number in range(len(table)):
        window = t.window_at(table, number)
        for at in range(len(terms)):
            if slots[number, at] >= 0:
                _, count, peak = t.list_of(window, slots[number, at])
                gains[at] = max(gains[at], weights[at] * peak)
                holders[at] += count
    return slots, gains, holders


@kernel
def _fetch_ahead(table: np.ndarray, found: np.ndarray, at: int) -> None:
    """A row's place must be in the cache before the row itself can be asked for."""
    if at + 12 < len(found):
        prefetch(table[found[at + 12] // WINDOW, t.OFFSETS] + 8 * (found[at + 12] % WINDOW))
    if 0 <= at + 3 < len(found):
        fetch_row(t.window_at(table, found[at + 3] // WINDOW), found[at + 3] % WINDOW)


@kernel
def _settle(
    table: np.ndarray,
    terms: np.ndarray,
    weights: np.ndarray,
    slots: np.ndarray,
    found: np.ndarray,
    sums: np.ndarray,
    least_rest: float,
    least_excess: float,
    count: int,
) -> tuple[np.ndarray, np.ndarray, bool]:
    """Score candidates in turn, until the others are unlikely to be among the best or none is left."""
    best, scores = new_heap(count)
    links, rests = new_links(len(terms)), np.empty(len(found))
    linked, own = -1, terms.view(np.int64)  # This serves every window whose slots are the terms themselves.
    query = link(own, links, weights)
    check, settled = max(2 * count, 32), False
    for at in range(-12, 0):
        _fetch_ahead(table, found, at)
    for at in range(len(found)):
        _fetch_ahead(table, found, at)
        number, chunk = divmod(found[at], WINDOW)
        window = t.window_at(table, number)
        if linked != (number if window[t.TERMS] else -1):
            unlink(own, links)
            linked, own = (number, slots[number]) if window[t.TERMS] else (-1, terms.view(np.int64))
            query = link(own, links, weights)
        score = score_row(window, chunk, query, 0.0)
        offer(best, scores, window[t.FIRST] + chunk, np.float32(score))
        rests[at] = score - sums[at]
        if at + 1 == min(check, len(found)):
            latest = rests[at // 2 : at + 1]
            unusual = max(latest.mean() + max(DEVIATIONS * latest.std(), least_excess), least_rest)
            settled = sums[at + 1] + unusual < scores[0]
            if settled:
                break
            check += check // 4
    unlink(own, links)
    best, scores = drain(best, scores)
    return best, scores, settled


@kernel
def likely_best(
    table: np.ndarray, terms: np.ndarray, weights: np.ndarray, count: int, mask: int
) -> tuple[np.ndarray, np.ndarray, bool]:
    """As `best_chunks`, for one or more ranked windows, and whether the search is settled.

    `count` is `LEAST_COUNT` or more.
    """
    best, scores, settled = np.empty(0, np.int64), np.empty(0, np.float32), False
    chunks = table[-1, t.FIRST] + table[-1, t.SIZE]
    share = _allowed_share(mask, chunks) if mask else 1.0
    if not 0 < len(terms) <= MOST_TERMS or share < LEAST_SHARE:
        return best, scores, False
    mostly_allowed = share > 3 / 4  # As with deletes. Such a mask changes little, and is best read last.
    share = 1.0 if mostly_allowed else share
    slots, gains, holders = _survey(table, terms, weights)
    densities = holders / table[:, t.FILLED].sum()
    # The norm is about a hit's score. Where many like terms make it up, each must be read further down.
    norm = np.sqrt(np.sum(gains * gains))
    reference = min(norm, np.sqrt(2 * norm * gains.max()))
    # Hits have a rare term far more often than other chunks do, so its weak postings are worth more.
    cutoffs = reference * (densities * share * LEAST_COUNT / count) ** (1 / 3)
    most = 16 * count + 64 + min(chunks // 2048, 4096)
    for depth in DEPTHS:
        mask_last = mostly_allowed and depth == DEPTHS[0]
        found, sums = candidates(table, slots, weights, gains, depth * cutoffs, mask, most, mask_last)
        unread = np.minimum(gains, depth * cutoffs) ** 2
        least_rest = UNSEEN * np.sqrt(unread.sum())
        least_excess = CHANCE * np.sqrt(np.sum(unread * densities))
        best, scores, settled = _settle(
            table, terms, weights, slots, found, sums, least_rest, least_excess, count
        )
        if settled:
            break
    return best, scores, settled
