"""What other writers have done since a job began, and which of two readings of the source is the later."""

from collections.abc import Container

import numpy as np
import pyarrow as pa

from lateshard.indexing.shards.catalog import Catalog
from lateshard.indexing.storage.log import Log
from lateshard.indexing.storage.writes import microseconds, owner_of, unrevoked_writes

READING = "write.reads-source"
"""A file in the folder of each running build or sync."""
BY_JOBS = ("build", "sync", "retrain")
_REMOVALS = ("delete", "rollback")


def only_in(catalog: Catalog, other: Catalog) -> np.ndarray:
    """The documents that are live in one version, and not live in the same shard of the other."""
    places = {ref.name: number for number, ref in enumerate(other.manifest.shards)}
    found = [np.zeros(0, np.int64)]
    for number, ref in enumerate(catalog.manifest.shards):
        there = places.get(ref.name)
        if there is not None and other.manifest.shards[there].deleted == ref.deleted:
            continue
        live = catalog.live_in(number) if there is None else catalog.live_in(number) & ~other.live_in(there)
        found.append(catalog.document_base[number] + np.flatnonzero(live))
    return np.concatenate(found)


def renumber(catalog: Catalog, other: Catalog, documents: np.ndarray) -> np.ndarray:
    """The numbers in `other` of some documents whose shards are in both versions."""
    firsts = dict(
        zip((ref.name for ref in other.manifest.shards), other.document_base.tolist(), strict=False)
    )
    shifts = (
        np.array([firsts.get(ref.name, 0) for ref in catalog.manifest.shards], np.int64)
        - catalog.document_base[:-1]
    )
    return documents + shifts[catalog.document_base.searchsorted(documents, "right") - 1]


def union(*ids: pa.Array | pa.ChunkedArray) -> pa.Array:
    parts = [part for each in ids for part in (each.chunks if isinstance(each, pa.ChunkedArray) else [each])]
    return pa.chunked_array(parts, pa.large_string()).unique()


def written_between(before: Catalog, after: Catalog) -> pa.Array:
    """The ids that were added, replaced or deleted. A document that only moved keeps its stamp."""
    gone, come = only_in(before, after), only_in(after, before)
    old, new = before.column("stamp", gone), after.column("stamp", come)
    return union(before.ids(gone[~np.isin(old, new)]), after.ids(come[~np.isin(new, old)]))


class Meanwhile:
    """Follows the log from one version on. Each version is read once, so a commit's retries stay short."""

    def __init__(self, log: Log, first: Catalog, ignored: Container[str]) -> None:
        self._log = log
        self._ignored = ignored
        self._read = first
        self.ids = union()
        """Every id that was written or deleted, except by the `ignored` operations."""
        self.operations: set[str] = set()

    def follow(self, head: Catalog) -> None:
        first, last = self._read.manifest.version + 1, head.manifest.version
        if first > last:
            return
        for record in self._log.records_from(first, self._log.required_tip())[: last - first + 1]:
            self.operations.add(record.operation)
            # Comparing the ends of a run of versions would miss an id that came and went within it.
            if record.operation in _REMOVALS or record.operation in self._ignored:
                self._note_up_to(self._at(record.version - 1))
            if record.operation in self._ignored:
                self._read = self._at(record.version)
        self._note_up_to(head)

    def _at(self, version: int) -> Catalog:
        return self._read if version == self._read.manifest.version else self._read.at(self._log.at(version))

    def _note_up_to(self, catalog: Catalog) -> None:
        self.ids = union(self.ids, written_between(self._read, catalog))
        self._read = catalog


def is_another_reading(log: Log, after: float, before: float) -> bool:
    """Whether a build or sync that began between two times may still publish."""
    owners = filter(None, map(owner_of, unrevoked_writes(log)))
    between = (owner for owner in owners if microseconds(after) < owner.began < microseconds(before))
    return any(log.store.exists(f"{owner.folder}/{READING}") for owner in between)
