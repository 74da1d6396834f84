"""Answering from partitions: every one of them at one version, or else an error."""

from collections.abc import Hashable, Mapping, Set
from functools import partial
from typing import Any, Protocol

import numpy as np

from lateshard.indexing.filters.syntax import Restriction
from lateshard.indexing.models.loaded import Models
from lateshard.indexing.modes.mode import Query
from lateshard.indexing.modes.registry import MODES
from lateshard.indexing.search.hit import Hit, Hits
from lateshard.indexing.search.hit_reader import Decoder
from lateshard.indexing.search.options import SearchOptions
from lateshard.indexing.search.paging import Ranked, page
from lateshard.indexing.search.search import Candidates, merge, rank
from lateshard.indexing.search.snapshot import Snapshot
from lateshard.indexing.shards.catalog import Catalog
from lateshard.indexing.storage.manifest import FileRef
from lateshard.serving.engine.partition import (
    Found,
    Loaded,
    PartitionSearch,
    VersionId,
    place,
)
from lateshard.serving.engine.version import LoadedVersion, UnreadAnswer

ANSWER_SECONDS = 30
CHECK_SECONDS = 5


class Partitions(Protocol):
    """Calls `Partition`'s methods, on several partitions at once. One that does not answer is an error."""

    count: int

    def ask(self, method: str, arguments: Mapping[int, tuple], seconds: float) -> list[Any]:
        """One replica of each partition named. The answers come in the same order."""

    def load(self, version: VersionId, known: Set[Hashable]) -> list[Loaded]:
        """Every replica of every partition."""

    def tell_all(self, method: str, arguments: tuple) -> None:
        """The same, passing over a replica that is lost."""


class PartitionedVersion:
    """This process holds the models, the manifest and the shards' censuses.

    It opens a shard's files only to write, count or list.
    """

    def __init__(
        self,
        catalog: Catalog,
        models: Models,
        body: FileRef,
        partitions: Partitions,
        last: LoadedVersion | None = None,
    ) -> None:
        self.catalog = catalog
        self.models = models
        self.snapshot = Snapshot(catalog)
        self._partitions = partitions
        self._version = VersionId(catalog.store.name, body)
        self._places = np.array(place(catalog.manifest.shards, partitions.count), np.int64)
        self._holders: list[int] = np.unique(self._places).tolist() or [0]
        known = last._censuses if isinstance(last, PartitionedVersion) else {name: {} for name in MODES}
        loaded = partitions.load(self._version, {key for own in known.values() for key in own})
        self._fields = frozenset[int]().union(*(each.fields for each in loaded))
        self._censuses: dict[str, dict[Hashable, Any]] = {
            name: {
                key: known[name].get(key, census)
                for each in loaded
                for key, census in each.censuses[name].items()
            }
            for name in MODES
        }
        settings = catalog.manifest.settings
        self._statistics = {
            name: MODES[name].statistics([*own.values()], settings) for name, own in self._censuses.items()
        }

    def find(
        self, query: Query, options: SearchOptions, restriction: Restriction | None, decode: Decoder
    ) -> UnreadAnswer[Hits]:
        fields = None if options.filter is None or restriction else self._fields
        asked = PartitionSearch(query, options, restriction, self._statistics_for(query, restriction), fields)
        found: list[Found] = []

        def first_page(options: SearchOptions) -> tuple[Ranked, list[int]]:
            own: list[Found] = self._ask_all("collect", asked._replace(options=options), decode)
            found.extend(own)
            candidates = _in_order(merge([each.candidates for each in own], [0] * len(own)))
            ranked = rank(candidates, query, options)
            return ranked, candidates.groups[candidates.chunks.searchsorted(ranked.chunks)].tolist()

        ranked = page(options, first_page) if options.offset else first_page(options)[0]
        chunks, places = np.unique(
            np.concatenate([each.candidates.chunks for each in found]), return_index=True
        )
        size = np.concatenate([each.sizes for each in found])[
            places[chunks.searchsorted(ranked.chunks)]
        ].sum()
        return UnreadAnswer(int(size), lambda: self._hits(asked, ranked, found, decode))

    def get(self, id: str, restriction: Restriction | None) -> UnreadAnswer[dict[str, Any]] | None:
        for holder, size in zip(self._holders, self._ask_all("document_size", id, restriction), strict=True):
            if size is not None:
                return UnreadAnswer(size, partial(self._document, holder, id, restriction))
        return None

    def check(self) -> None:
        self._ask_all("hold", seconds=CHECK_SECONDS)

    def _statistics_for(self, query: Query, restriction: Restriction | None) -> dict[str, Any]:
        """Only the partitions know which of their chunks lie within a restriction, so that takes a call."""
        names = [name for name in query.modes if MODES[name].has_statistics]
        if restriction is None or not names:
            return {name: self._statistics[name](query) for name in names}
        parts = self._ask_all("statistics", query, restriction)
        return {name: MODES[name].joined_statistics([part[name] for part in parts]) for name in names}

    def _document(self, holder: int, *asked: Any) -> dict[str, Any]:
        return self._partitions.ask("document", {holder: (self._version, *asked)}, ANSWER_SECONDS)[0]

    def _hits(self, asked: PartitionSearch, ranked: Ranked, found: list[Found], decode: Decoder) -> Hits:
        sent: dict[int, Hit] = {}
        for candidates, _, own_hits in found:
            sent.update(zip(candidates.chunks.tolist(), own_hits or (), strict=False))
        holders = self._places[self.catalog.chunk_base.searchsorted(ranked.chunks, "right") - 1].tolist()
        hits: dict[int, Hit] = {}
        places: dict[int, list[int]] = {}
        for at, chunk in enumerate(ranked.chunks):
            if hit := sent.get(chunk):
                hits[at], hit.score, hit.normalized_score = hit, ranked.scores[at], ranked.normalized[at]
            else:
                places.setdefault(holders[at], []).append(at)
        arguments = {
            holder: (self._version, asked, _take(ranked, own), decode) for holder, own in places.items()
        }
        answers = self._partitions.ask("hits", arguments, ANSWER_SECONDS) if arguments else []
        for own, answer in zip(places.values(), answers, strict=True):
            hits.update(zip(own, answer, strict=True))
        return Hits([hits[at] for at in range(len(hits))], self.catalog.manifest.version, asked.query.mode)

    def _ask_all(self, method: str, *arguments: Any, seconds: float = ANSWER_SECONDS) -> list[Any]:
        return self._partitions.ask(
            method, dict.fromkeys(self._holders, (self._version, *arguments)), seconds
        )


def _in_order(found: Candidates) -> Candidates:
    """Fusion sums over the candidates. In one process's order, it rounds as that process would."""
    order = found.chunks.argsort()
    scores = {mode: values[order] for mode, values in found.scores.items()}
    proposed = {key: values[order] for key, values in found.proposed.items()}
    return Candidates(found.chunks[order], found.groups[order], scores, found.ceilings, proposed)


def _take(ranked: Ranked, places: list[int]) -> Ranked:
    def some(values: list | np.ndarray) -> list:
        return [values[at] for at in places]

    parts = {mode: some(values) for mode, values in ranked.parts.items()}
    return Ranked(some(ranked.chunks), some(ranked.scores), some(ranked.normalized), parts)
