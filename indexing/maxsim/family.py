"""The shards that share a codebook, and so share each query's work on centroids."""

from typing import NamedTuple

import numpy as np

from lateshard.indexing.maxsim import layout
from lateshard.indexing.maxsim.codebook import NO_TOKEN, Codebook
from lateshard.indexing.maxsim.fixed_point import ROW_ZERO, residual_gain, residual_levels
from lateshard.indexing.maxsim.lists import Lists
from lateshard.indexing.maxsim.query import Query
from lateshard.indexing.maxsim.rescoring import rescore, score_chunks
from lateshard.indexing.maxsim.routing import probe, rank_roughly
from lateshard.indexing.maxsim.strays import Strays
from lateshard.indexing.maxsim.table import Table, new_table
from lateshard.indexing.native import address_table
from lateshard.indexing.search.scorer import Scored, best_first


class Effort(NamedTuple):
    """How hard a search looks at first. None of these is a score, so they hold for any model."""

    parent_depth: int
    """Parents opened for each query vector."""
    centroids: int
    """More parents are opened until about this many centroids are scored."""
    depth: int
    """Inverted lists read for each query vector."""
    candidates: int
    reach: float
    """See `chunk_score.score_chunk`."""
    caution: float
    """See `rescoring.rescore`."""


_QUICK = Effort(parent_depth=8, centroids=1024, depth=16, candidates=112, reach=1.5, caution=2.75)
_CAREFUL = Effort(parent_depth=12, centroids=2048, depth=24, candidates=160, reach=3.0, caution=3.0)
_THOROUGH = Effort(parent_depth=12, centroids=4096, depth=48, candidates=256, reach=3.0, caution=3.0)
_SMALL_CODEBOOK = 12_288
_DRIFTED = 1.1
_WIDENINGS = (1, 8, 64)
_EVEN_NORMS = 1.2
_FEW_VECTORS = 4096
"""Rescoring this many costs less than choosing among them."""
_SCANNED_VECTORS = 30_000
"""Rough scores for this many cost less than reading inverted lists."""


def _effort_for(codebook: Codebook, bits: int, drift: float) -> Effort:
    """Below 4 bits, compression costs more recall than pruning does, so looking harder gains little.

    Centroids say less of scores where vectors are wide, came with no token ids, or have drifted from them.
    A larger codebook spreads a token's matches over more lists.
    """
    untokened = np.count_nonzero(codebook.tokens == NO_TOKEN) > len(codebook) / 2
    says_little = codebook.width > 128 or untokened or drift > _DRIFTED
    effort = _THOROUGH if says_little else _CAREFUL if bits == 4 else _QUICK
    growth = max(len(codebook) / _SMALL_CODEBOOK, 1) ** 0.7
    return effort._replace(depth=int(effort.depth * growth), candidates=int(effort.candidates * growth))


class Family:
    def __init__(
        self,
        codebook: Codebook,
        shards: list[layout.Shard],
        chunks: int,
        norms: tuple[float, float] | None = None,
        drift: float = 1.0,
    ) -> None:
        """`shards` has each one's first chunk number and arrays; `chunks` counts the whole snapshot's."""
        self.codebook = codebook
        self.arrays = shards
        # A long vector beats its centroid's score in every direction, which no rough score can foresee.
        self._prunable = norms is None or norms[1] <= _EVEN_NORMS * norms[0]
        self.shards = layout.shard_table(shards)
        self.lists = Lists(shards, len(codebook))
        self.gain = residual_gain(codebook.width)
        bits = shards[0][1]["residuals"].shape[1] * 8 // codebook.width
        self._effort = _effort_for(codebook, bits, drift)
        self._strays = Strays(codebook, shards, bits)
        self._levels = np.resize(residual_levels(bits, codebook.width) + ROW_ZERO, 32).astype(np.uint8)
        row: list = [codebook.width, codebook.centroids, codebook.scales, len(codebook.parents)]
        row += [codebook.parents, codebook.parent_scales, bits, self._levels]
        self.book = address_table([row], len(row))[0]

        self.holds = np.zeros(chunks, bool)
        for first, arrays in shards:
            self.holds[first : first + len(arrays["offsets"]) - 1] = np.diff(arrays["offsets"]) > 0
        self._chunks = int(np.count_nonzero(self.holds))
        self._mean_length = sum(int(arrays["offsets"][-1]) for _, arrays in shards) / self._chunks

    def reach(self, query: Query, chunk: int, exact: bool) -> float:
        """The one that `score` uses for a chunk."""
        is_pruned = self._prunable and not exact and chunk not in self._strays.matched(query)
        return self._effort.reach if is_pruned else np.inf

    def _scores(self, query: Query, chunks: np.ndarray, reach: float) -> np.ndarray:
        return score_chunks(self.book, self.shards, query, new_table(self.codebook, query), chunks, reach)

    def score(self, query: Query, chunks: np.ndarray, exact: bool) -> np.ndarray:
        if exact or not self._prunable:
            return self._scores(query, chunks, np.inf)
        scores = self._scores(query, chunks, self._effort.reach)
        if len(matched := self._strays.matched(query)):
            whole = np.isin(chunks, matched)
            scores[whole] = self._scores(query, chunks[whole], np.inf)
        return scores

    def top(self, query: Query, count: int, allowed: np.ndarray | None, exact: bool) -> Scored:
        allowed = self.holds if allowed is None else allowed & self.holds
        population = self._chunks if allowed is self.holds else int(np.count_nonzero(allowed))
        few = population <= 2 * count or population * self._mean_length <= _FEW_VECTORS
        if exact or few or not self._prunable:
            chunks = np.flatnonzero(allowed)
            return best_first(chunks, self.score(query, chunks, exact), count)

        # Where centroids say little about scores, rescoring runs out of candidates before it is sure.
        for widening in _WIDENINGS:
            wanted = min(max(self._effort.candidates, 5 * count) * widening, population)
            table = new_table(self.codebook, query)
            candidates = self._candidates(query, table, allowed, population, wanted)
            ranked = rank_roughly(self.book, self.shards, query, table, candidates, wanted)
            settings = count, self._effort.reach, self._effort.caution
            chunks, scores, sure = rescore(self.book, self.shards, query, table, *ranked, *settings)
            if sure or wanted == population:
                break
        return self._with_strays(query, chunks, scores, allowed, count)

    def _with_strays(
        self, query: Query, chunks: np.ndarray, scores: np.ndarray, allowed: np.ndarray, count: int
    ) -> Scored:
        matched = self._strays.matched(query)
        if not len(matched := matched[allowed[matched]]):
            return chunks, scores
        others = (chunks[:, None] != matched).all(axis=1)
        scores = np.append(scores[others], self._scores(query, matched, np.inf))
        return best_first(np.append(chunks[others], matched), scores, count)

    def _candidates(
        self, query: Query, table: Table, allowed: np.ndarray, population: int, wanted: int
    ) -> np.ndarray:
        # More candidates, or a filter that leaves few chunks, put the best ones further down every list.
        deeper = (self._chunks / population * wanted / self._effort.candidates) ** 0.5
        if wanted == population or population * self._mean_length <= _SCANNED_VECTORS:
            return np.flatnonzero(allowed)
        depths = (
            int(self._effort.parent_depth * deeper**0.5),
            self._effort.centroids,
            int(self._effort.depth * deeper),
        )
        return probe(self.book, self.lists.table(), query, table, allowed, *depths, wanted)
