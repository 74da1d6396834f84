"""Answering an encoded query from a snapshot: `collect` candidates, `rank` them, and make hits.

One process does all three. Partitions each collect, and their `merge`d candidates are ranked once.
"""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from lateshard.indexing.chunking.chunker import Passage, preamble_of
from lateshard.indexing.modes.mode import Explaining, Query
from lateshard.indexing.modes.registry import HYBRID, MODES
from lateshard.indexing.modes.scorer import Scored, Scorer, Selection, common
from lateshard.indexing.search.fusion import fuse
from lateshard.indexing.search.hit import Hits, all_normalized
from lateshard.indexing.search.options import MAX_K, SearchOptions
from lateshard.indexing.search.paging import Ranked, page
from lateshard.indexing.search.snapshot import Snapshot
from lateshard.indexing.sources.document import decode_metadata, decode_text

if TYPE_CHECKING:
    from lateshard.indexing.filters.syntax import Restriction
    from lateshard.indexing.models.loaded import Models
    from lateshard.indexing.search.hit_reader import Decoder

HYBRID_DEPTH = 50
"""How many documents or chunks each mode puts forward. They set the modes' scales, and give the first hits."""
FIRST_HITS = 10
"""These are the same for any k. Where k is over the depth, each mode also puts forward its best k for the rest."""
FIELD_BYTES = 160
"""About what a hit's scores, span and names take in JSON."""


@dataclass(slots=True)
class Candidates:
    chunks: np.ndarray
    groups: np.ndarray
    """Chunks of one group make one hit: their document's number, or their own."""
    scores: dict[str, np.ndarray]
    ceilings: dict[str, float]
    proposed: dict[tuple[str, int], np.ndarray]
    """For hybrid search, which of the chunks each mode put forward at each depth."""


class Search:
    """One query on one snapshot. A partition passes the whole index's `statistics`, by mode, and filter `fields`.

    Under a `restriction` it answers as if the index held no other documents.
    """

    def __init__(
        self,
        snapshot: Snapshot,
        query: Query,
        options: SearchOptions,
        restriction: "Restriction | None" = None,
        statistics: Mapping[str, Any] | None = None,
        fields: frozenset[int] | None = None,
    ) -> None:
        self.snapshot = snapshot
        self.query = query
        self.options = options
        self._restriction = restriction
        self._fields = fields
        if restriction and statistics is None:
            statistics = statistics_within(snapshot, query, restriction)
        self.scorers: dict[str, Scorer] = {}
        for name in query.modes:
            whole = statistics.get(name) if statistics else None
            self.scorers[name] = MODES[name].scorer(snapshot.opened(name), query, whole)

    def run(self, models: "Models") -> Hits:
        return self.hits(self.ranked(), models)

    def ranked(self) -> Ranked:
        options = self.options
        if options.offset:
            return page(options, self._first_page)
        if self.query.mode == HYBRID:
            return rank(self.collect(), self.query, options)
        [scorer] = self.scorers.values()
        chunks, scores = self._top(scorer, options.k, self._allowed())
        values = scores.tolist()
        return Ranked(chunks, values, all_normalized(values, scorer.ceiling), {})

    def _first_page(self, options: SearchOptions) -> tuple[Ranked, list[int]]:
        search = copy(self)
        search.options = options
        ranked = search.ranked()
        return ranked, self._groups(np.asarray(ranked.chunks, np.int64)).tolist()

    def collect(self) -> Candidates:
        allowed, k = self._allowed(), self.options.k
        if self.query.mode != HYBRID:
            [(mode, scorer)] = self.scorers.items()
            chunks, scores = self._top(scorer, k, allowed)
            return Candidates(chunks, self._groups(chunks), {mode: scores}, self._ceilings(), {})
        found = {
            (mode, depth): self._top(scorer, depth, allowed)[0]
            for mode, scorer in self.scorers.items()
            for depth in sorted({HYBRID_DEPTH, max(k, HYBRID_DEPTH)})
        }
        candidates = self.score(np.unique(np.concatenate([*found.values()])))
        candidates.proposed = {key: np.isin(candidates.chunks, best) for key, best in found.items()}
        return candidates

    def score(self, chunks: np.ndarray) -> Candidates:
        """These chunks as candidates, scored in every mode."""
        scores = {mode: scorer.score(chunks) for mode, scorer in self.scorers.items()}
        return Candidates(chunks, self._groups(chunks), scores, self._ceilings(), {})

    def sizes(self, chunks: np.ndarray, with_metadata: bool) -> np.ndarray:
        """About how many bytes of JSON each chunk's hit would be. None of it is read or worked out."""
        sizes = self.snapshot.hits.sizes(chunks, with_metadata) + FIELD_BYTES
        if reach := self.options.context:
            sizes += np.array(
                [len(self.snapshot.hits.around(chunk, reach)) for chunk in chunks.tolist()], np.int64
            )
        explain, heat_map = self.options.explain, self.options.heat_map
        for name, scorer in self.scorers.items() if explain or heat_map else ():
            sizes += MODES[name].explanation_bytes(scorer, chunks, explain, heat_map)
        return sizes

    def hits(self, ranked: Ranked, models: "Models", decode: "Decoder" = decode_metadata) -> Hits:
        chunks, scores, normalized, parts = ranked
        chunks, snapshot = np.asarray(chunks, np.int64), self.snapshot
        hits = Hits(snapshot.hits.read(chunks, scores, normalized, decode), snapshot.version, self.query.mode)
        if reach := self.options.context:
            for hit, chunk in zip(hits, chunks.tolist(), strict=True):
                hit.context = decode_text(snapshot.hits.around(chunk, reach))
        if self.options.explain or self.options.heat_map:
            self._explain(hits, chunks.tolist(), parts, models)
        return hits

    def _explain(
        self, hits: Hits, chunks: list[int], shares: dict[str, list[float]], models: "Models"
    ) -> None:
        """Fill in the hits. In hybrid search, `shares` is what each mode gave to each one's score."""
        passages = [
            (chunk, Passage(preamble_of(hit.title, self.snapshot.hits.caption(chunk)), hit.text))
            for chunk, hit in zip(chunks, hits, strict=True)
        ]
        for name, scorer in self.scorers.items() if hits else ():
            asked = Explaining(self.query, scorer, models, self.options.heat_map)
            explained = MODES[name].explain(self.snapshot.opened(name), asked, passages)
            for place, (hit, (parts, heat_map)) in enumerate(zip(hits, explained, strict=True)):
                hit.heat_map = hit.heat_map or heat_map
                if self.options.explain:
                    hit.add_explanation(parts, shares[name][place] if shares else None)

    def _ceilings(self) -> dict[str, float]:
        return {mode: scorer.ceiling for mode, scorer in self.scorers.items()}

    def _groups(self, chunks: np.ndarray) -> np.ndarray:
        return chunks if self.options.per == "chunk" else self.snapshot.owners[chunks]

    def _allowed(self) -> Selection | None:
        snapshot, options = self.snapshot, self.options
        allowed = snapshot.selected(options.filter, self._restriction, self._fields)
        for term in options.must:
            holders = snapshot.words.holders(term)
            allowed = allowed if holders is None else common(allowed, Selection(holders))
        return allowed

    def _top(self, scorer: Scorer, wanted: int, allowed: Selection | None) -> Scored:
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
                firsts = _firsts(self.snapshot.owners[chunks])
                if len(firsts) < len(chunks):
                    chunks, scores = chunks.take(firsts), scores.take(firsts)
            if len(chunks) > wanted:
                return chunks[:wanted], scores[:wanted]
            if exhausted or len(chunks) == wanted:
                return chunks, scores
            count *= 3

    def _hold_terms(self, chunks: np.ndarray) -> np.ndarray:
        """A bool for each chunk. Postings hold stems and parts, so only the text can tell."""
        holds, terms = self.snapshot.words.analyzer.holds, self.options.must
        hits = self.snapshot.hits.scan(chunks)
        holding = [all(holds(hit.text, term) or holds(hit.title, term) for term in terms) for hit in hits]
        return np.array(holding, bool)


def statistics_within(snapshot: Snapshot, query: Query, restriction: "Restriction") -> dict[str, Any]:
    """By mode."""
    return {
        name: MODES[name].statistics_among(snapshot.opened(name), query, snapshot.visible(restriction))
        for name in query.modes
        if MODES[name].has_statistics
    }


def merge(parts: Sequence[Candidates], first_chunks: Sequence[int]) -> Candidates:
    """Join partitions' candidates. `first_chunks` is each partition's first chunk in the whole version."""
    pairs = list(zip(parts, first_chunks, strict=True))
    return Candidates(
        np.concatenate([part.chunks + first for part, first in pairs]),
        np.concatenate([part.groups + first for part, first in pairs]),
        {mode: np.concatenate([part.scores[mode] for part in parts]) for mode in parts[0].scores},
        parts[0].ceilings,
        {key: np.concatenate([part.proposed[key] for part in parts]) for key in parts[0].proposed},
    )


def rank(candidates: Candidates, query: Query, options: SearchOptions) -> Ranked:
    chunks, groups = candidates.chunks, candidates.groups
    if query.mode != HYBRID or not len(chunks):
        mode = query.modes[0]
        best = _best(chunks, groups, candidates.scores[mode], options.k)
        scores = candidates.scores[mode][best].tolist()
        return Ranked(chunks[best].tolist(), scores, all_normalized(scores, candidates.ceilings[mode]), {})

    near, far = (np.flatnonzero(_put_forward(candidates, depth)) for depth in (HYBRID_DEPTH, MAX_K))
    fused = fuse(candidates.scores, near, far, candidates.ceilings, query.weights, options.fusion)
    first = near[_best(chunks[near], groups[near], fused.scores[near], min(options.k, FIRST_HITS))]
    others = far[~np.isin(groups[far], groups[first])]
    best = np.append(
        first, others[_best(chunks[others], groups[others], fused.scores[others], options.k - len(first))]
    )
    # A deeper candidate that outscores one of the first hits follows them, and so takes the last one's score.
    scores = np.minimum.accumulate(fused.scores[best])
    cuts = np.divide(scores, fused.scores[best], out=np.ones(len(best)), where=fused.scores[best] != 0)
    parts = {mode: (values[best] * cuts).tolist() for mode, values in fused.parts.items()}
    return Ranked(chunks[best].tolist(), scores.tolist(), fused.normalized[best].tolist(), parts)


def _put_forward(candidates: Candidates, deepest: int) -> np.ndarray:
    """Which candidates one process would have put forward, down to a depth. Partitions together give more."""
    forward = np.full(len(candidates.chunks), not candidates.proposed)
    for (mode, depth), proposed in candidates.proposed.items():
        if depth <= deepest:
            places = np.flatnonzero(proposed)
            own = candidates.chunks[places], candidates.groups[places], candidates.scores[mode][places]
            forward[places[_best(*own, depth)]] = True
    return forward


def _firsts(groups: np.ndarray) -> list[int]:
    """Where each group first occurs. For the few chunks of a query, a dict is quicker than sorting."""
    places: dict[int, int] = {}
    for place, group in enumerate(groups.tolist()):
        places.setdefault(group, place)
    return list(places.values())


def _best(chunks: np.ndarray, groups: np.ndarray, scores: np.ndarray, count: int) -> np.ndarray:
    order = np.lexsort((chunks, -scores))
    return order[_firsts(groups[order])[:count]]
