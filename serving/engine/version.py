"""One version of an index with its models. A request takes one, and uses it from start to end."""

from collections.abc import Callable
from functools import partial
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

import numpy as np

from lateshard.indexing.filters.syntax import Restriction
from lateshard.indexing.models.loaded import Models
from lateshard.indexing.modes.mode import Query
from lateshard.indexing.search.hit import Hits
from lateshard.indexing.search.hit_reader import Decoder
from lateshard.indexing.search.options import SearchOptions
from lateshard.indexing.search.search import Search
from lateshard.indexing.search.snapshot import Snapshot
from lateshard.indexing.shards.catalog import Catalog
from lateshard.indexing.sources.document import decode_text

T = TypeVar("T")

_FIELDS = ("text", "title", "metadata")


class UnreadAnswer(NamedTuple, Generic[T]):
    """An answer that has not been read yet, and about how many bytes of JSON it is."""

    size: int
    read: Callable[[], T]


class LoadedVersion(Protocol):
    catalog: Catalog
    models: Models
    snapshot: Snapshot

    def find(
        self, query: Query, options: SearchOptions, restriction: Restriction | None, decode: Decoder
    ) -> UnreadAnswer[Hits]: ...

    def get(self, id: str, restriction: Restriction | None) -> UnreadAnswer[dict[str, Any]] | None: ...

    def check(self) -> None:
        """Raise unless a search can be answered now."""


class WholeVersion:
    """Every shard is mapped in this process."""

    def __init__(self, catalog: Catalog, models: Models) -> None:
        self.catalog = catalog
        self.models = models
        self.snapshot = warm_snapshot(catalog)

    def find(
        self, query: Query, options: SearchOptions, restriction: Restriction | None, decode: Decoder
    ) -> UnreadAnswer[Hits]:
        search = Search(self.snapshot, query, options, restriction)
        ranked = search.ranked()
        sizes = search.sizes(np.asarray(ranked.chunks, np.int64), decode is not None)
        return UnreadAnswer(int(sizes.sum()), lambda: search.hits(ranked, self.models, decode))

    def get(self, id: str, restriction: Restriction | None) -> UnreadAnswer[dict[str, Any]] | None:
        return find_document(self.snapshot, id, restriction)

    def check(self) -> None:
        """Mapped files stay, whatever becomes of the store."""


def find_document(
    snapshot: Snapshot, id: str, restriction: Restriction | None
) -> UnreadAnswer[dict[str, Any]] | None:
    """Its fields, with the metadata left as JSON."""
    catalog = snapshot.catalog
    for number, _, [row] in catalog.by_shard(snapshot.locate([id], restriction)):
        arrays = catalog.shards[number].part("text")
        stored = [arrays[name].data[slice(*arrays[f"{name}_offsets"][row : row + 2])] for name in _FIELDS]
        return UnreadAnswer(sum(map(len, stored)), partial(_document, id, *stored))
    return None


def _document(id: str, text: memoryview, title: memoryview, metadata: memoryview) -> dict[str, Any]:
    return {"id": id, "text": decode_text(text), "title": decode_text(title), "metadata": bytes(metadata)}


def warm_snapshot(catalog: Catalog) -> Snapshot:
    snapshot = Snapshot(catalog)
    snapshot.warm()
    return snapshot
