"""How hard a search looks. One rule serves every index: go on while what has been seen says that hits may be left.

Centroids put the chunks in order twice, first from inverted lists and then by rough scores. Each order is followed
until it is unlikely to hold another hit. So where centroids say little, as under a filter that keeps only another
subject, the search looks further, and in the end scores every chunk.
"""

import numpy as np

from lateshard.indexing.modes.maxsim.candidates import NO_BITS, from_lists, rare_holders
from lateshard.indexing.modes.maxsim.group import ShardGroup
from lateshard.indexing.modes.maxsim.probes import probe
from lateshard.indexing.modes.maxsim.query import PackedQuery
from lateshard.indexing.modes.maxsim.rescoring import rescore
from lateshard.indexing.modes.maxsim.rough_scores import rank_roughly
from lateshard.indexing.modes.scorer import Scored, Selection, best_first

MISSED = 0.01
"""Rescoring stops when it expects to miss this share of the hits. A pooled vector may be far from its centroid, so a
few scores lie further from their rough ones than it expects, and the share is divided by the square of the pooling."""
MARGIN = 4
"""The lists were read far enough if they gave this many times the candidates that it took to reach every hit."""
BARREN = 60
"""Or if, for each hit, this many more came after the last."""
WIDENING = 4
"""Otherwise the next round does this many times as much."""
LEAST_COUNT = 10
"""A search for fewer hits has too little to judge by."""
RARE = 8
"""A query's token with this many postings or fewer has all its chunks scored, whatever their centroids say."""

# How much the first round does.
CENTROIDS = 18
"""Centroids scored, as a multiple of the square root of their number."""
LISTS = 2.4
"""Inverted lists read for each query vector, as a multiple of the fifth root of the number of vectors."""
MOST_LISTS = 0.3
"""And at most this multiple of the square root of their number. Where they are few, each is long."""
CANDIDATES = 64
"""Chunks taken from those lists, as a multiple of the fourth root of the number of allowed chunks."""
SCANNED = 2
"""Rough scores for this many times the candidates cost less than choosing those from the lists."""
RESCORED = 32
"""Where all allowed chunks get rough scores, the best of them are the candidates: this many for each hit."""


def likely_best(
    group: ShardGroup, query: PackedQuery, token_ids: np.ndarray | None, count: int, allowed: Selection | None
) -> Scored:
    """The best `count` of the allowed chunks, with their exact scores. Those must all be `group.routed`."""
    book, shards, router, vectors = group.book, group.shard_table, group.router, group.vectors
    population, wanted = allowed.count if allowed else group.chunks, max(count, LEAST_COUNT)
    centroids, length = CENTROIDS * len(router) ** 0.5, vectors / group.chunks
    # Scoring a vector costs about as much as scoring a centroid.
    if population <= 3 * wanted + min(len(router), 4 * centroids) / length:
        chunks = allowed.chunks if allowed else np.arange(population)
        return best_first(chunks, group.score(query, chunks), count)

    holders = np.zeros(0, np.int64)
    if token_ids is not None:
        holders = rare_holders(group.lists, router.directories, token_ids, RARE)
        holders = holders[allowed.mask[holders]] if allowed else holders
    known, table = (holders, group.score(query, holders)), None

    effort, all_lists = (wanted / LEAST_COUNT) ** 0.75, len(router) + len(group.codebook.subcentroids)
    missed = MISSED * wanted / group.pool**2
    lists = min(LISTS * vectors**0.2, MOST_LISTS * all_lists**0.5)
    while True:
        most = int(CANDIDATES * effort * population**0.25)
        if table is None or len(table.scored) < len(router):
            # Few chunks may all be far from the query, and then need more than the best centroids to tell them apart.
            table = router.table(
                query, token_ids, len(router) if population <= SCANNED * most else int(effort * centroids)
            )
        # A filter leaves fewer chunks on each list.
        depth = lists * effort**0.5 * (group.chunks / population) ** 0.4
        # A posting costs about as much as a code's rough score, and half of the query's vectors share their lists.
        if population <= SCANNED * most + len(query.weights) / 2 * depth * vectors / all_lists / length:
            candidates = allowed.chunks if allowed else np.arange(population)
            places, steps = rank_roughly(book, shards, table, candidates)
            places = places if len(table.scored) == len(router) else places[: int(RESCORED * wanted * effort)]
            ranked = candidates[places], steps[: len(places)] * query.step, np.arange(len(places))
            known, last = rescore(book, shards, query, *ranked, known, wanted, missed)
            if MARGIN * last < len(places) or len(places) == population:
                break
        else:
            depths = int(depth * (len(router) / all_lists) ** 0.75) + 1, int(depth) + 1
            probes, finer = probe(group.codebook, query, table, router.greatest_scale, *depths)
            candidates = from_lists(group.lists, probes, allowed.bits if allowed else NO_BITS, most)
            if len(candidates) > MARGIN * wanted:
                places, steps = rank_roughly(book, shards, finer, candidates)
                ranked = candidates[places], steps * query.step, places
                known, last = rescore(book, shards, query, *ranked, known, wanted, missed)
                if min(MARGIN * last, last + BARREN * wanted) < len(candidates):
                    break
        effort *= WIDENING
    return best_first(known[0], known[1], count)
