"""One partition: its share of each index's shards, at the versions that it is asked for."""

import threading
import time
from collections.abc import Hashable, Sequence, Set
from dataclasses import dataclass, field
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np
from xxhash import xxh3_64_intdigest

from lateshard.indexing.core.ragged import offsets_of
from lateshard.indexing.core.runner import Worker
from lateshard.indexing.filters.syntax import Restriction
from lateshard.indexing.models.loaded import Models
from lateshard.indexing.modes.mode import Query
from lateshard.indexing.modes.registry import MODES
from lateshard.indexing.search.hit import Hit, Hits
from lateshard.indexing.search.hit_reader import Decoder
from lateshard.indexing.search.options import SearchOptions
from lateshard.indexing.search.paging import Ranked
from lateshard.indexing.search.search import Candidates, Search, statistics_within
from lateshard.indexing.search.snapshot import Snapshot
from lateshard.indexing.shards.catalog import Catalog
from lateshard.indexing.storage import pages
from lateshard.indexing.storage.cache import Purger
from lateshard.indexing.storage.log import Log
from lateshard.indexing.storage.manifest import FileRef, ShardRef
from lateshard.indexing.storage.store import Store
from lateshard.serving.engine.version import find_document, warm_snapshot

KEPT_VERSIONS = 4
"""Replicas move to a new version at different moments, and running queries stay on theirs."""
IDLE_SECONDS = 60
SLACK = 1.1
"""How far over an even share a partition may be filled."""
EAGER_BYTES = 256 << 10
"""Candidates whose hits are no larger than this in all are sent with them, which spares a second call."""


class VersionId(NamedTuple):
    """Of the index with this name. One that is removed and made again repeats numbers, but never bodies."""

    name: str
    body: FileRef


class PartitionSearch(NamedTuple):
    """A search, with what it needs to know of the whole index."""

    query: Query
    options: SearchOptions
    restriction: Restriction | None
    statistics: dict[str, Any]
    fields: frozenset[int] | None


class Loaded(NamedTuple):
    fields: frozenset[int]
    """Those that filters may name."""
    censuses: dict[str, dict[Hashable, Any]]
    """By mode."""


class Found(NamedTuple):
    candidates: Candidates
    sizes: np.ndarray
    """Of each one's hit."""
    hits: list[Hit] | None
    """With no scores. They come at once unless they are large or have to be explained."""


def place(shards: Sequence[ShardRef], partitions: int) -> list[int]:
    """Each shard's partition: the first with room, in an order that depends on its lists' name, or else on its own.

    So shards that share lists stay together, and a shard stays where it is from version to version, unless its lists
    are merged or the balance needs it elsewhere.
    """
    sizes = [shard.size() for shard in shards]
    room = SLACK * sum(sizes) / partitions
    loads, places = [0] * partitions, [0] * len(shards)
    # Shards that share lists are taken in their order, so that those which overflow are neighbours too.
    for at in sorted(
        range(len(shards)), key=lambda at: (not shards[at].lists, 0 if shards[at].lists else -sizes[at])
    ):
        name = next((lists.file.key for lists in shards[at].lists.values()), shards[at].name).encode()
        liked = sorted(range(partitions), key=lambda number: xxh3_64_intdigest(name, number))
        fitting = [number for number in liked if loads[number] + sizes[at] <= room]
        places[at] = fitting[0] if fitting else min(liked, key=loads.__getitem__)
        loads[places[at]] += sizes[at]
    return places


@dataclass
class _Share:
    contents: pages.Contents
    snapshot: Snapshot
    first_chunks: np.ndarray
    """Where each of these shards starts in the whole version."""
    first_documents: np.ndarray
    used: float = field(default_factory=time.monotonic)


class Partition:
    """Chunks and documents come and go by their numbers in the whole version, on which ties are broken."""

    def __init__(self, stores: Sequence[Store], number: int, count: int, trust_remote_code: bool) -> None:
        self._stores = {store.name: store for store in stores}
        self._number = number
        self._count = count
        self._workers = {name: Worker(trust_remote_code=trust_remote_code) for name in self._stores}
        self._loading = {name: threading.Lock() for name in self._stores}
        self._shares: dict[str, dict[FileRef, _Share]] = {name: {} for name in self._stores}

    def load(self, version: VersionId, known: Set[Hashable]) -> Loaded:
        """Get ready to answer. The caller has the `known` censuses."""
        snapshot = self._share(version).snapshot
        censuses = {name: mode.censuses(snapshot.opened(name), known) for name, mode in MODES.items()}
        return Loaded(snapshot.filters.fields, censuses)

    def hold(self, version: VersionId) -> None:
        """Replicas ask this twice a second. A version that none has asked for lately is let go."""
        self._share(version)
        name, lately = version.name, time.monotonic() - IDLE_SECONDS
        if any(share.used < lately for share in self._shares[name].values()):
            with self._loading[name]:
                self._shares[name] = {
                    body: share for body, share in self._shares[name].items() if share.used >= lately
                }

    def purge(self, name: str, erased: int) -> None:
        Purger(Log(self._stores[name])).follow(erased)

    def statistics(self, version: VersionId, query: Query, restriction: Restriction) -> dict[str, Any]:
        return statistics_within(self._share(version).snapshot, query, restriction)

    def collect(self, version: VersionId, asked: PartitionSearch, decode: Decoder) -> Found:
        share = self._share(version)
        catalog, search = share.snapshot.catalog, Search(share.snapshot, *asked)
        found = search.collect()
        chunks, hits = found.chunks.astype(np.int64), None
        sizes = search.sizes(chunks, decode is not None)
        options = asked.options
        if sizes.sum() <= EAGER_BYTES and not (options.explain or options.heat_map or options.context):
            hits = share.snapshot.hits.read(chunks, repeat(0.0), repeat(0.0), decode)
        found.chunks = _renumber(found.chunks, catalog.chunk_base, share.first_chunks)
        if asked.options.per == "chunk":
            found.groups = found.chunks
        else:
            found.groups = _renumber(found.groups, catalog.document_base, share.first_documents)
        return Found(found, sizes, hits)

    def hits(self, version: VersionId, asked: PartitionSearch, ranked: Ranked, decode: Decoder) -> Hits:
        share = self._share(version)
        snapshot = share.snapshot
        chunks = _renumber(np.array(ranked.chunks), share.first_chunks, snapshot.catalog.chunk_base)
        models = Models.on(self._workers[version.name], snapshot.manifest.settings)
        return Search(snapshot, *asked).hits(ranked._replace(chunks=chunks), models, decode)

    def document_size(self, version: VersionId, id: str, restriction: Restriction | None) -> int | None:
        found = find_document(self._share(version).snapshot, id, restriction)
        return found.size if found else None

    def document(self, version: VersionId, id: str, restriction: Restriction | None) -> dict[str, Any] | None:
        found = find_document(self._share(version).snapshot, id, restriction)
        return found.read() if found else None

    def _share(self, version: VersionId) -> _Share:
        name, body = version
        if share := self._shares[name].get(body):
            share.used = time.monotonic()
            return share
        with self._loading[name]:
            shares = self._shares[name]
            if body not in shares:
                kept = sorted(shares.items(), key=lambda item: item[1].used)[1 - KEPT_VERSIONS :]
                loaded = self._load(version, kept[-1][1] if kept else None)
                shares = self._shares[name] = dict([*kept, (body, loaded)])
            return shares[body]

    def _load(self, version: VersionId, last: _Share | None) -> _Share:
        store = self._stores[version.name]
        contents = pages.load(store, version.body, last.contents if last else None)
        shards = contents.manifest.shards
        own = np.flatnonzero(np.array(place(shards, self._count)) == self._number)
        manifest = contents.manifest.but(shards=tuple(shards[at] for at in own))
        return _Share(
            contents,
            warm_snapshot(Catalog(store, manifest, last.snapshot.catalog if last else None)),
            offsets_of([shard.chunks for shard in shards])[own],
            offsets_of([shard.documents for shard in shards])[own],
        )


def _renumber(numbers: np.ndarray, old_starts: np.ndarray, new_starts: np.ndarray) -> np.ndarray:
    shards = old_starts.searchsorted(numbers, "right") - 1
    return numbers - old_starts[shards] + new_starts[shards]
