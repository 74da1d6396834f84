"""The likely best chunks for a SPLADE query, from its strongest postings alone.

Each term is read down to a cut-off. The chunks with the highest partial sums are then scored exactly, which
shows how much the unread postings add to a score: its rest. Scoring stops once the next chunk would need an
unusually large rest to be a hit. If that point does not come, the search is not settled, and must go deeper.
So the constants below set the speed, but each query's own rests decide when it may stop.

Both the saving and that judgement need terms that are mostly rare and unrelated. A query is checked for that
first, and any other is left to exact search.
"""

import numpy as np

from lateshard.indexing.core.native import keep, kernel, pointer, prefetch
from lateshard.indexing.core.topk import drain, new_heap, offer
from lateshard.indexing.modes.sparse import table as t
from lateshard.indexing.modes.sparse.bounds import survey
from lateshard.indexing.modes.sparse.postings import RANKED_COMMON, WINDOW
from lateshard.indexing.modes.sparse.rescore import fetch_row, link, new_links, score_row, unlink
from lateshard.indexing.modes.sparse.strongest import candidates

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
MOST_COMMON = 0.6
"""The share of a query's squared norm that common terms may have. Exact search adds those up as quickly."""
MOST_HIDDEN = 1.6
"""In norms of the cut-offs. Where terms rise and fall together, a chunk can lie just under many cut-offs at once."""
WITNESSES = 8


@kernel
def _allowed_share(mask: int, chunks: int) -> float:
    """An estimate, from chunks that the golden ratio spreads evenly."""
    allowed = 0
    for probe in range(PROBES):
        allowed += pointer(mask, np.uint8)[np.int64(probe * 0.6180339887 % 1 * chunks)] != 0
    return allowed / PROBES


@kernel
def _survey(
    table: np.ndarray, slots: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
    """For each term, the most that it can add to a score, the window where it does, and the share of the chunks
    that have it. Then exact search's work, in postings."""
    gains, peaks, holders = np.zeros(len(weights)), np.zeros(len(weights), np.int64), np.zeros(len(weights))
    own, costs, work = np.empty(len(weights)), np.empty(len(weights)), 0.0
    for number in range(len(table)):
        window = t.window_at(table, number)
        work += survey(window, slots[number], weights, own, costs)[1]
        for at in range(len(weights)):
            if own[at] > 0:
                holders[at] += t.list_of(window, slots[number, at])[1]
                peaks[at] = number if own[at] > gains[at] else peaks[at]
                gains[at] = max(gains[at], own[at])
    return gains, peaks, holders / table[:, t.FILLED].sum(), work


@kernel
def _hidden(
    table: np.ndarray, slots: np.ndarray, weights: np.ndarray, peaks: np.ndarray, unread: np.ndarray
) -> float:
    """How much of a score can lie in unread postings, going by the strongest chunks of a few terms.

    It is the mean of the highest two, since one may be a hit that has many of the terms by right.
    """
    terms = np.searchsorted(np.cumsum(unread), (np.arange(WITNESSES) + 0.5) * (unread.sum() / WITNESSES))
    chunks, hidden, links = np.empty(WITNESSES, np.int64), np.empty(WITNESSES), new_links(len(weights))
    for at, term in enumerate(terms):
        window = t.window_at(table, peaks[term])
        start, count, _ = t.list_of(window, slots[peaks[term], term])
        chunks[at] = pointer(t.ranked_list(window, start, count)[0], np.uint16)[0]
    for at, term in enumerate(terms):
        fetch_row(t.window_at(table, peaks[term]), chunks[at])
    for at, term in enumerate(terms):
        own, window = slots[peaks[term]], t.window_at(table, peaks[term])
        hidden[at] = score_row(
            window, chunks[at], link(own, links, weights), 0.0, np.int64(unread.ctypes.data)
        )
        unlink(own, links)
    keep(unread)
    return np.sort(hidden)[-2:].mean()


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
        score = score_row(window, chunk, query, 0.0, 0)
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
    table: np.ndarray,
    terms: np.ndarray,
    weights: np.ndarray,
    count: int,
    mask: int,
    least_work: float,
) -> tuple[np.ndarray, np.ndarray, bool]:
    """As `best_chunks`, for one or more ranked windows, and whether the search is settled.

    `count` is `LEAST_COUNT` or more. Nothing is searched if exact search takes under `least_work` postings.
    """
    best, scores, settled = np.empty(0, np.int64), np.empty(0, np.float32), False
    slots = t.all_slots(table, terms)
    gains, peaks, densities, work = _survey(table, slots, weights)
    squares = gains * gains
    if work < least_work or np.sum(squares * (densities * RANKED_COMMON >= 1)) >= MOST_COMMON * squares.sum():
        return best, scores, False
    chunks = table[-1, t.FIRST] + table[-1, t.SIZE]
    share = _allowed_share(mask, chunks) if mask else 1.0
    if share < LEAST_SHARE:
        return best, scores, False
    mostly_allowed = share > 3 / 4  # As with deletes. Such a mask changes little, and is best read last.
    share = 1.0 if mostly_allowed else share
    # The norm is about a hit's score. Where many like terms make it up, each must be read further down.
    norm = np.sqrt(squares.sum())
    reference = min(norm, np.sqrt(2 * norm * gains.max()))
    # Hits have a rare term far more often than other chunks do, so its weak postings are worth more.
    cutoffs = reference * (densities * share) ** (1 / 3) * (LEAST_COUNT / count) ** (1 / 6)
    unread = np.minimum(gains, DEPTHS[0] * cutoffs)
    hidden = _hidden(table, slots, weights, peaks, unread) / np.sqrt(np.sum(unread * unread))
    if hidden > MOST_HIDDEN:
        return best, scores, False

    most = 16 * count + 64 + min(chunks // 2048, 4096)
    for depth in DEPTHS:
        mask_last = mostly_allowed and depth == DEPTHS[0]
        found, sums = candidates(table, slots, weights, gains, depth * cutoffs, mask, most, mask_last)
        squares = np.minimum(gains, depth * cutoffs) ** 2
        least_rest = UNSEEN * np.sqrt(squares.sum())
        least_excess = CHANCE * np.sqrt(np.sum(squares * densities))
        best, scores, settled = _settle(
            table, terms, weights, slots, found, sums, least_rest, least_excess, count
        )
        if settled:
            break
    return best, scores, settled
