"""One version, ready for queries. Each mode opens its files when first used."""

from collections.abc import Hashable
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from lateshard.indexing.modes.bm25 import Bm25
from lateshard.indexing.modes.registry import MODES
from lateshard.indexing.modes.scorer import Selection
from lateshard.indexing.shards import former_fields
from lateshard.indexing.shards.catalog import ABSENT, Catalog, Ids

if TYPE_CHECKING:
    from lateshard.indexing.filters.masks import FilterIndex
    from lateshard.indexing.filters.syntax import Filter, Restriction
    from lateshard.indexing.modes.sparse.bm25_index import Bm25Index
    from lateshard.indexing.search.hit_reader import HitReader
    from lateshard.indexing.search.owners import Owners

KEPT_FILTERS = 8
"""Applying a filter takes time in proportion to the documents that it names, so the latest results are kept."""

ChunkFields = tuple[str, str, int, int, str, dict]
"""A chunk's document id, text, start, end, title and metadata."""


class Snapshot:
    """It never changes, so threads may share it."""

    def __init__(self, catalog: Catalog) -> None:
        self.catalog = catalog
        self.manifest = catalog.manifest
        self.version = catalog.manifest.version
        documents, chunks = int(catalog.document_base[-1]), int(catalog.chunk_base[-1])
        self.extra_chunks = (chunks - documents) / max(documents, 1)
        """How many chunks a document has beyond its first, on average."""
        self._opened: dict[str, Any] = {}
        self._selected: dict[Hashable, Selection] = {}

    def load(self) -> None:
        """Fetch, verify and map every file now. After this, GC cannot take one away."""
        for part in ("keys", "text"):
            self.catalog.parts(part)
        self.hits.open(range(len(self.catalog.shards)))
        for name in ("owners", "live", "filters"):
            getattr(self, name)
        for mode in MODES:
            self.opened(mode)

    def warm(self) -> None:
        """`load`, and load the kernels too, so that no query waits for anything."""
        self.load()
        self.hits.read(np.zeros(0, np.int64), [], [])
        self.hits.sizes(np.zeros(0, np.int64), True)
        self.owners[self.owners.chunks_of(np.zeros(0, np.int64))]
        for name, mode in MODES.items():
            mode.warm(self.opened(name))

    @cached_property
    def owners(self) -> "Owners":
        from lateshard.indexing.search.owners import Owners

        return Owners(self.catalog)

    @cached_property
    def live(self) -> np.ndarray | None:
        """A bool for each chunk, or None where nothing is deleted."""
        has_deletes = any(shard.deleted for shard in self.manifest.shards)
        return self.owners.chunk_mask(self.catalog.live) if has_deletes else None

    def passing(self, filter: Any) -> np.ndarray:
        """A bool for each document: whether it is live, and passes the filter if there is one."""
        if filter is None:
            return self.catalog.live
        from lateshard.indexing.filters.syntax import parse_filter

        return self.filters.mask(parse_filter(filter)) & self.catalog.live

    def selected(
        self, filter: Any, restriction: "Restriction | None" = None, fields: frozenset[int] | None = None
    ) -> Selection | None:
        """The live chunks that pass, or None if that is all. A partition passes the whole index's `fields`."""
        if filter is None and restriction is None:
            return self._all_live
        from lateshard.indexing.filters.syntax import parse_filter, within

        return self._selection(parse_filter(within(restriction, filter)), None if restriction else fields)

    def visible(self, restriction: "Restriction") -> Selection:
        return self._selection(restriction, None)

    def locate(self, ids: Ids, restriction: "Restriction | None") -> np.ndarray:
        """As `Catalog.locate`. A document outside the restriction is ABSENT."""
        documents = self.catalog.locate(ids)
        if restriction:
            mask, held = self.visible(restriction).mask, np.flatnonzero(documents != ABSENT)
            documents[held[~mask[self.owners.first_chunks(documents[held])]]] = ABSENT
        return documents

    def _selection(self, filter: "Filter", fields: frozenset[int] | None) -> Selection:
        key = filter, fields
        if (found := self._selected.get(key)) is None:
            passing = self.owners.chunk_mask(self.filters.mask(*key))
            found = Selection(
                passing if self.live is None else np.logical_and(passing, self.live, out=passing)
            )
            # Threads share it, so it is replaced and never changed.
            self._selected = dict([*self._selected.items(), (key, found)][-KEPT_FILTERS:])
        return found

    @cached_property
    def _all_live(self) -> Selection | None:
        return None if self.live is None else Selection(self.live)

    def chunk(self, chunk: int) -> ChunkFields:
        [hit] = self.hits.read(np.array([chunk], np.int64), [0.0], [0.0])
        return hit.id, hit.text, hit.start, hit.end, hit.title, hit.metadata

    @cached_property
    def hits(self) -> "HitReader":
        from lateshard.indexing.search.hit_reader import HitReader

        return HitReader(self.catalog.shards, self.catalog.chunk_base)

    def opened(self, mode: str) -> Any:
        """What a mode keeps of this version."""
        if mode not in self._opened:
            self._opened.setdefault(mode, MODES[mode].open(self.catalog, self.live))
        return self._opened[mode]

    @property
    def words(self) -> "Bm25Index":
        """BM25's postings, which also say where the words of `must` may be."""
        return self.opened(Bm25.name)

    @cached_property
    def filters(self) -> "FilterIndex":
        from lateshard.indexing.filters.keys import declared_tags
        from lateshard.indexing.filters.masks import FilterIndex

        catalog = self.catalog
        catalog.parts("filters")  # Fetched together, and not one by one below.
        parts = [shard.filters for shard in catalog.shards]

        def all_ids() -> pa.ChunkedArray:
            return pa.chunked_array([shard.ids for shard in catalog.shards], pa.large_string())

        former = former_fields.read(catalog.store, self.manifest).tolist()
        former += declared_tags(self.manifest.settings.source.field_types)
        return FilterIndex(parts, catalog.document_base, catalog.locate, all_ids, former)
