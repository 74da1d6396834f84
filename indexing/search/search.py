"""Answering an encoded query from a snapshot: `collect` candidates, `rank` them, and make hits.

One process does all three. Partitions each collect, and their `merge`d candidates are ranked once.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import repeat
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from lateshard.indexing.search.fusion import fuse
from lateshard.indexing.search.hit import Hits, all_normalized
from lateshard.indexing.search.options import Mode, SearchOptions
from lateshard.indexing.search.query import Query
from lateshard.indexing.search.scorer import Scored, Scorer
from lateshard.indexing.search.snapshot import Snapshot

if TYPE_CHECKING:
    from lateshard.indexing.encoders.models import Models
    from lateshard.indexing.sparse.bm25 import Statistics

HYBRID_DEPTH = 50
"""How many documents or chunks each mode puts forward, at least."""
READ_AT_ONCE = 64


@dataclass(slots=True)
class Candidates:
    chunks: np.ndarray
    groups: np.ndarray
    """Chunks of one group make one hit: their document's number, or their own."""
    scores: dict[Mode, np.ndarray]
    ceilings: dict[Mode, float]
    proposed: dict[Mode, np.ndarray]
    """For hybrid search, which of the chunks each mode put forward."""


class Ranked(NamedTuple):
    chunks: list[int]
    scores: list[float]
    normalized: list[float]
    parts: dict[Mode, list[float]]
    """For hybrid search, each mode's share of each score."""


class Search:
    """One query on one snapshot. A partition passes the whole index's BM25 `statistics` and filter `fields`."""

    def __init__(
        self,
        snapshot: Snapshot,
        query: Query,
        options: SearchOptions,
        statistics: "Statistics | None" = None,
        fields: frozenset[int] | None = None,
    ) -> None:
        self.snapshot = snapshot
        self.query = query
        self.options = options
        self._fields = fields
        self.scorers: dict[Mode, Any] = {}
        for mode in query.modes:
            self.scorers[mode] = self._scorer(mode, statistics)

    def run(self, models: "Models") -> Hits:
        options = self.options
        if self.query.mode == "hybrid":
            return self.hits(rank(self.collect(), self.query, options), models)
        [scorer] = self.scorers.values()
        chunks, scores = self._top(scorer, options.k, self._allowed())
        values = scores.tolist()
        return self._hits(chunks, values, all_normalized(values, scorer.ceiling), {}, models)

    def collect(self) -> Candidates:
        allowed, depth = self._allowed(), _depth(self.query, self.options)
        found = {mode: self._top(scorer, depth, allowed) for mode, scorer in self.scorers.items()}
        if self.query.mode != "hybrid":
            [(mode, (chunks, scores))] = found.items()
            return Candidates(chunks, self._groups(chunks), {mode: scores}, self._ceilings(), {})
        chunks = np.unique(np.concatenate([chunks for chunks, _ in found.values()]))
        candidates = self.score(chunks)
        candidates.proposed = {mode: np.isin(chunks, best) for mode, (best, _) in found.items()}
        return candidates

    def score(self, chunks: np.ndarray) -> Candidates:
        """These chunks as candidates, scored in every mode."""
        scores = {mode: scorer.score(chunks) for mode, scorer in self.scorers.items()}
        return Candidates(chunks, self._groups(chunks), scores, self._ceilings(), {})

    def hits(self, ranked: Ranked, models: "Models") -> Hits:
        return self._hits(np.array(ranked.chunks, np.int64), *ranked[1:], models)

    def _hits(
        self,
        chunks: np.ndarray,
        scores: list[float],
        normalized: list[float],
        parts: dict[Mode, list[float]],
        models: "Models",
    ) -> Hits:
        hits = Hits(
            self.snapshot.hits.read(chunks, scores, normalized), self.snapshot.version, self.query.mode
        )
        if self.options.explain or self.options.heat_map:
            from lateshard.indexing.search.explain import Explainer

            explainer = Explainer(self.snapshot, self.query, self.scorers, self.options, models)
            for place, (hit, chunk) in enumerate(zip(hits, chunks.tolist(), strict=True)):
                explainer.explain(hit, chunk, {mode: shares[place] for mode, shares in parts.items()})
        return hits

    def _scorer(self, mode: Mode, statistics: "Statistics | None") -> Scorer:
        query, snapshot = self.query, self.snapshot
        if mode == "splade" and query.sparse is not None:
            return snapshot.splade.scorer(*query.sparse)
        if mode == "maxsim" and query.vectors is not None:
            from lateshard.indexing.maxsim.scorer import MaxSimScorer

            return MaxSimScorer(snapshot.maxsim, query.vectors, self.options.exact)
        if mode == "bm25" and query.text is not None:
            return snapshot.bm25.scorer(query.text, statistics)
        raise RuntimeError(f"The query was not encoded for {mode}.")

    def _ceilings(self) -> dict[Mode, float]:
        return {mode: scorer.ceiling for mode, scorer in self.scorers.items()}

    def _groups(self, chunks: np.ndarray) -> np.ndarray:
        return chunks if self.options.per == "chunk" else self.snapshot.owners[chunks].astype(np.int64)

    def _allowed(self) -> np.ndarray | None:
        snapshot, options = self.snapshot, self.options
        allowed = snapshot.live
        if options.filter is not None:
            from lateshard.indexing.search.filter_syntax import parse_filter

            matching = snapshot.chunk_mask(snapshot.filters.mask(parse_filter(options.filter), self._fields))
            allowed = matching if allowed is None else matching & allowed
        for term in options.must:
            holders = snapshot.bm25.holders(term)
            holders = np.ones(len(snapshot.owners), bool) if holders is None else holders
            allowed = holders if allowed is None else holders & allowed
        return allowed

    def _top(self, scorer: Scorer, wanted: int, allowed: np.ndarray | None) -> Scored:
        """The best chunk of each of the best groups. Asks again while too few chunks make separate hits."""
        grouped = self.options.per == "document" and self.snapshot.extra_chunks > 0
        count = wanted + min(wanted // 2, int(2 * wanted * self.snapshot.extra_chunks)) if grouped else wanted
        while True:
            chunks, scores = scorer.top(count, allowed, self.options.exact)
            exhausted = len(chunks) < count
            if self.options.must:
                holding = self._hold_terms(chunks)
                chunks, scores = chunks[holding], scores[holding]
            if grouped:
                firsts = _firsts(self.snapshot.owners.take(chunks))
                if len(firsts) < len(chunks):
                    chunks, scores = chunks.take(firsts), scores.take(firsts)
            if len(chunks) > wanted:
                return chunks[:wanted], scores[:wanted]
            if exhausted or len(chunks) == wanted:
                return chunks, scores
            count *= 3

    def _hold_terms(self, chunks: np.ndarray) -> np.ndarray:
        """A bool for each chunk. Postings hold stems and parts, so only the text can tell."""
        holds, terms, holding = self.snapshot.analyzer.holds, self.options.must, []
        for first in range(0, len(chunks), READ_AT_ONCE):
            for hit in self.snapshot.hits.read(chunks[first : first + READ_AT_ONCE], repeat(0), repeat(0)):
                holding.append(all(holds(hit.text, term) or holds(hit.title, term) for term in terms))
        return np.array(holding, bool)


def merge(parts: Sequence[Candidates], first_chunks: Sequence[int]) -> Candidates:
    """Join partitions' candidates. `first_chunks` is each partition's first chunk in the whole version."""
    pairs = list(zip(parts, first_chunks, strict=True))
    return Candidates(
        np.concatenate([part.chunks + first for part, first in pairs]),
        np.concatenate([part.groups + first for part, first in pairs]),
        {mode: np.concatenate([part.scores[mode] for part in parts]) for mode in parts[0].scores},
        parts[0].ceilings,
        {mode: np.concatenate([part.proposed[mode] for part in parts]) for mode in parts[0].proposed},
    )


def rank(candidates: Candidates, query: Query, options: SearchOptions) -> Ranked:
    chunks, groups = candidates.chunks, candidates.groups
    if query.mode != "hybrid" or not len(chunks):
        mode = query.modes[0]
        best = _best(chunks, groups, candidates.scores[mode], options.k)
        scores = candidates.scores[mode][best].tolist()
        return Ranked(chunks[best].tolist(), scores, all_normalized(scores, candidates.ceilings[mode]), {})

    # Partitions together put forward more than one process would, and fusion depends on who takes part.
    pool = np.full(len(chunks), not candidates.proposed)
    for mode, proposed in candidates.proposed.items():
        places = np.flatnonzero(proposed)
        best = _best(chunks[places], groups[places], candidates.scores[mode][places], _depth(query, options))
        pool[places[best]] = True
    fused = fuse(
        {mode: scores[pool] for mode, scores in candidates.scores.items()}, candidates.ceilings, options
    )
    best = _best(chunks[pool], groups[pool], fused.scores, options.k)
    parts = {mode: values[best].tolist() for mode, values in fused.parts.items()}
    return Ranked(
        chunks[pool][best].tolist(), fused.scores[best].tolist(), fused.normalized[best].tolist(), parts
    )


def _depth(query: Query, options: SearchOptions) -> int:
    return max(options.k, HYBRID_DEPTH) if query.mode == "hybrid" else options.k


def _firsts(groups: np.ndarray) -> list[int]:
    """Where each group first occurs. For the few chunks of a query, a dict is quicker than sorting."""
    places: dict[int, int] = {}
    for place, group in enumerate(groups.tolist()):
        places.setdefault(group, place)
    return list(places.values())


def _best(chunks: np.ndarray, groups: np.ndarray, scores: np.ndarray, count: int) -> np.ndarray:
    order = np.lexsort((chunks, -scores))
    return order[_firsts(groups[order])[:count]]
