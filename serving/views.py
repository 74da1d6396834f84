"""One version of an index with its models. A request takes one view, and uses it from start to end."""

from typing import Protocol

import numpy as np

from lateshard.indexing.corpus.document import Document
from lateshard.indexing.encoders.models import Models
from lateshard.indexing.search.hit import Hits
from lateshard.indexing.search.options import Mode, SearchOptions
from lateshard.indexing.search.query import Query
from lateshard.indexing.search.search import Search
from lateshard.indexing.search.snapshot import Snapshot
from lateshard.indexing.shards.catalog import Catalog


class View(Protocol):
    catalog: Catalog
    models: Models

    def search(self, query: Query, options: SearchOptions) -> Hits: ...

    def get(self, id: str) -> Document | None: ...

    def check(self) -> None:
        """Raise unless a search can be answered now."""


class WholeView:
    """Every shard is mapped in this process."""

    def __init__(self, catalog: Catalog, models: Models) -> None:
        self.catalog = catalog
        self.models = models
        self._snapshot = warm_snapshot(catalog)

    def search(self, query: Query, options: SearchOptions) -> Hits:
        return Search(self._snapshot, query, options).run(self.models)

    def get(self, id: str) -> Document | None:
        return self.catalog.get(id)

    def check(self) -> None:
        """Mapped files stay, whatever becomes of the store."""


def warm_snapshot(catalog: Catalog) -> Snapshot:
    """Fetch, verify and map the files, and search once in each mode, which loads the kernels."""
    snapshot = Snapshot(catalog)
    snapshot.load()
    modes: tuple[Mode, ...] = ("splade", "bm25")
    query = Query("hybrid", modes, "warm", sparse=([0], [1.0]))
    if snapshot.maxsim:
        query.modes = ("maxsim", *modes)
        query.vectors = np.eye(2, snapshot.maxsim[0].codebook.dimensions, dtype=np.float32)
    search = Search(snapshot, query, SearchOptions())
    chunks = search.collect().chunks.tolist()
    # `explain` and `must` have kernels of their own.
    if snapshot.maxsim and chunks:
        search.scorers["maxsim"].matches(chunks[0])
    snapshot.bm25.holders("warm")
    return snapshot
