"""Running queries through an index's own modes, as a user's search does."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from time import perf_counter

import numpy as np

from lateshard.indexing.core.errors import InputError
from lateshard.indexing.evaluation.metrics import Ranking
from lateshard.indexing.evaluation.queries import Topic
from lateshard.indexing.models.loaded import Models
from lateshard.indexing.modes.mode import Query
from lateshard.indexing.modes.registry import HYBRID
from lateshard.indexing.search.options import SearchOptions, Weights
from lateshard.indexing.search.query import encode, plan_query, unencoded
from lateshard.indexing.search.search import Search, rank
from lateshard.indexing.search.snapshot import Snapshot

K = 10
DEEPER = (100, 1000)


@dataclass
class Encoded:
    """A query for every mode at once, and the seconds that each model took."""

    topic: Topic
    query: Query
    seconds: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Answer:
    ranking: Ranking
    encode_seconds: float
    search_seconds: float


def modes_of(snapshot: Snapshot, mode: str | None, weights: Weights = None) -> tuple[str, ...]:
    """The one mode, or those that hybrid search fuses. Raises if the index cannot answer text that way."""
    return plan_query(snapshot.manifest, _options(mode, weights), "any").modes


def text_modes(snapshot: Snapshot) -> tuple[str, ...]:
    """All that can answer a text, whatever weights the index has."""
    return plan_query(snapshot.manifest.but(weights=None), _options(HYBRID, None), "any").modes


def _options(mode: str | None, weights: Weights) -> SearchOptions:
    return SearchOptions.of(k=K, mode=mode, weights=weights if mode == HYBRID else None)


def encode_topic(snapshot: Snapshot, models: Models, topic: Topic, modes: Sequence[str]) -> Encoded:
    try:
        encoded = Encoded(topic, plan_query(snapshot.manifest, SearchOptions(), topic.text))
        for mode in modes:
            encoded.query.modes, started = (mode,), perf_counter()
            encoded.seconds[mode] = 0.0
            if unencoded(encoded.query):
                encode([encoded.query], models)
                encoded.seconds[mode] = perf_counter() - started
    except InputError as error:
        raise InputError(f"Query {topic.id!r:.200}: {error}") from None
    return encoded


class Searcher:
    """One mode of one snapshot."""

    def __init__(
        self,
        snapshot: Snapshot,
        models: Models,
        mode: str | None,
        exact: bool = False,
        weights: Weights = None,
    ) -> None:
        self._snapshot = snapshot
        self._models = models
        self._options = _options(mode, weights).but(exact=exact)

    def answer(self, encoded: Encoded) -> Answer:
        """The top 10, timed up to finished hits with their text."""
        started = perf_counter()
        search = self._search(encoded, K)
        hits = search.run(self._models)
        seconds = perf_counter() - started
        documents = self._snapshot.catalog.locate([hit.id for hit in hits])
        ranking = Ranking(documents, np.array([hit.score for hit in hits], np.float32))
        encoding = sum(encoded.seconds[mode] for mode in search.query.modes)
        return Answer(ranking.without(encoded.topic.itself, K), encoding, seconds)

    def deepen(self, encoded: Encoded, ranking: Ranking) -> Ranking:
        """Append what searches for 100 and 1,000 hits add. They prune less, so their own top 10 may differ."""
        for k in DEEPER:
            search = self._search(encoded, k)
            ranked = rank(search.collect(), search.query, search.options)
            documents = self._snapshot.owners[np.array(ranked.chunks, np.int64)]
            new = ~np.isin(documents, ranking.documents)
            ranking = Ranking(
                np.concatenate([ranking.documents, documents[new]]),
                np.concatenate([ranking.scores, np.array(ranked.scores, np.float32)[new]]),
            ).without(encoded.topic.itself, k)
        return ranking

    def _search(self, encoded: Encoded, k: int) -> Search:
        depth = encoded.topic.depth(k)
        options = self._options if depth == K else self._options.but(k=depth)
        query = plan_query(self._snapshot.manifest, options, encoded.query.text)
        return Search(self._snapshot, replace(query, encoded=encoded.query.encoded), options)
