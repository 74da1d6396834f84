"""How hard a search looks. One rule serves every index: go on while what has been seen says that hits may be left.

Centroids put the chunks in order twice, first from inverted lists and then by rough scores. Each order is followed
until it is unlikely to hold another hit. So where centroids say little, as under a filter that keeps only another
subject, the search looks further, and in the end scores every chunk.
"""

import numpy as np

from lateshard.indexing.modes.maxsim.candidates import from_lists, rare_holders
from lateshard.indexing.modes.maxsim.group import ShardGroup
from lateshard.indexing.modes.maxsim.probes import probe
from lateshard.indexing.modes.maxsim.query import PackedQuery
from lateshard.indexing.modes.maxsim.rescoring import rescore
from lateshard.indexing.modes.maxsim.rough_scores import rank_roughly
from lateshard.indexing.modes.scorer import Scored, Selection, best_first

MISSED = 0.01
"""Rescoring stops when it expects to miss this share of the hits."""
MARGIN = 4
"""The lists were read far enough if they gave this many times the candidates that it took to reach every hit."""
WIDENING = 4
"""If they were not, the next round does this many times as much."""
LEAST_COUNT = 10
"""A search for fewer hits has too little to judge by."""
RARE = 8
"""A query's token with this many postings or fewer has all its chunks scored, whatever their centroids say."""

# How much the first round does.
CENTROIDS = 20
"""Centroids scored, as a multiple of the square root of their number."""
LISTS = 0.22
"""Inverted lists read for each query vector, as a multiple of the same."""
CANDIDATES = 32
"""Chunks taken from those lists, as a multiple of the cube root of the number of allowed chunks."""
SCANNED = 2
"""Rough scores for this many times the candidates cost less than choosing those from the lists."""


SUBLISTS = 0.22


def likely_best(
    group: ShardGroup, query: PackedQuery, token_ids: np.ndarray | None, count: int, allowed: Selection | None
) -> Scored:
    """The best `count` of the allowed chunks, with their exact scores. Those must all be `group.routed`."""
    book, shards, router, codebook = group.book, group.shard_table, group.router, group.codebook
    population, wanted = allowed.count if allowed else group.chunks, max(count, LEAST_COUNT)
    # Scoring a vector costs about as much as scoring a centroid.
    if population <= 3 * wanted + len(router) / group.mean_length:
        chunks = allowed.chunks if allowed else np.arange(population)
        return best_first(chunks, group.score(query, chunks), count)

    holders, mask = np.zeros(0, np.int64), allowed.address(group.all_chunks) if allowed else 0
    if token_ids is not None:
        holders = rare_holders(group.lists, router.directories, token_ids, RARE)
        holders = holders[allowed.mask[holders]] if allowed else holders
    known, table = (holders, group.score(query, holders)), None

    effort = (wanted / LEAST_COUNT) ** 0.75
    while True:
        most = int(CANDIDATES * effort * population ** (1 / 3))
        scanning = population <= SCANNED * most
        if table is None or len(table.scored) < len(router):
            centroids = len(router) if scanning else CENTROIDS * effort * len(router) ** 0.5
            table = router.table(query, token_ids, int(centroids))
        if scanning:
            candidates, finer = allowed.chunks if allowed else np.arange(population), table
        else:
            # A filter leaves fewer chunks on each list.
            depth = (effort * len(router) * group.chunks / population) ** 0.5
            depths = int(LISTS * depth) + 1, int(SUBLISTS * depth) + 1
            probes, finer = probe(codebook, query, table, router.greatest_scale, *depths)
            candidates = from_lists(group.lists, probes, mask, most)
        if scanning or len(candidates) > MARGIN * wanted:
            places, steps = rank_roughly(book, shards, finer, candidates)
            ranked = candidates[places], steps * query.step, places
            known, last = rescore(book, shards, query, *ranked, known, wanted, MISSED * wanted)
            if scanning or MARGIN * last < len(candidates):
                return best_first(known[0], known[1], count)
        effort *= WIDENING
