"""What other writers have done since a job began, and which of two readings of the source is the later."""

import numpy as np
import pyarrow as pa

from lateshard.indexing.core.runner import Runner, Worker
from lateshard.indexing.shards.catalog import Catalog
from lateshard.indexing.shards.changes import with_shards
from lateshard.indexing.shards.comparison import differ, union, written_between
from lateshard.indexing.shards.rows import FROM_SOURCE, Origin
from lateshard.indexing.sources.spill import bucket_range
from lateshard.indexing.storage.log import Log
from lateshard.indexing.storage.manifest import Manifest
from lateshard.indexing.storage.store import Store
from lateshard.indexing.storage.writes import microseconds, owner_of, unrevoked_writes
from lateshard.indexing.writing.rebase import Change, Since, is_overtaken
from lateshard.indexing.writing.request import Request
from lateshard.indexing.writing.workspace import READING

_BY_JOBS = ("build", "sync", "retrain")
_REMOVALS = ("delete", "rollback")
_COMPARED_AT_ONCE = 1 << 20


class History:
    """Follows the log from a job's first version on. Each version is read once, so a commit's retries stay short."""

    def __init__(self, log: Log, first: Catalog, request: Request) -> None:
        self._log = log
        self._request = request
        self._ignored = _BY_JOBS if request.reads_source else ()
        self._read = first
        self._ids = union()
        """Every id that was written or deleted, except by the ignored operations."""
        self._operations: set[str] = set()
        self._read_at = self._first_read_at = first.manifest.source_read_at
        self._overruled = union()

    def since(self, change: Change, head: Catalog, runner: Runner) -> Since:
        """The facts that the job's rule goes by. An upsert has the last word, and needs none."""
        request, read_at = self._request, head.manifest.source_read_at
        if not request.covers_index:
            return Since(self._ids)
        self._follow(head)
        if request.reads_source and request.replaces_all and read_at != self._read_at:
            found = _overruled(runner, change.new, head, is_overtaken(change, head))
            self._overruled, self._read_at = union(self._overruled, found), read_at
        has_older = not request.replaces_all and _is_another_reading(self._log, read_at, change.began)
        return Since(union(self._ids, self._overruled), frozenset(self._operations), has_older)

    def start_again(self, base: Catalog) -> None:
        """What was found of the shards that have been given up says nothing of the next."""
        self._overruled, self._read_at = union(), self._first_read_at
        if self._request.covers_index:
            self._follow(base)

    def _follow(self, head: Catalog) -> None:
        first, last = self._read.manifest.version + 1, head.manifest.version
        if first > last:
            return
        for record in self._log.commit_files_from(first, self._log.required_tip())[: last - first + 1]:
            self._operations.add(record.operation)
            # Comparing the ends of a run of versions would miss an id that came and went within it.
            if record.operation in _REMOVALS or record.operation in self._ignored:
                self._note_up_to(self._at(record.version - 1))
            if record.operation in self._ignored:
                self._read = self._at(record.version)
        self._note_up_to(head)

    def _at(self, version: int) -> Catalog:
        return self._read if version == self._read.manifest.version else self._read.at(self._log.at(version))

    def _note_up_to(self, catalog: Catalog) -> None:
        self._ids = union(self._ids, written_between(self._read, catalog))
        self._read = catalog


def _is_another_reading(log: Log, after: float, before: float) -> bool:
    """Whether a build or sync that began between two times may still publish."""
    owners = filter(None, map(owner_of, unrevoked_writes(log)))
    between = (owner for owner in owners if microseconds(after) < owner.began < microseconds(before))
    return any(log.store.exists(f"{owner.folder}/{READING}") for owner in between)


def _overruled(runner: Runner, new: Catalog, head: Catalog, is_later: bool) -> pa.Array:
    """The ids for which another reading of the source has the last word over a rebuild's shards.

    Any reading has it for the upserted documents that were carried over, and a later one for all.
    """
    count = 1 << (int(max(new.document_base[-1], head.document_base[-1])) // _COMPARED_AT_ONCE).bit_length()
    ranges = [bucket_range(bucket, count) for bucket in range(count)]
    items = [(new.store, _within(new, *keys), _within(head, *keys), keys, is_later) for keys in ranges]
    return union(*runner.map(_overruled_within, items, stage="Catching up", unit="buckets"))


def _within(catalog: Catalog, low: int, high: int) -> Manifest:
    lowest, highest = catalog.key_ranges
    numbers = np.flatnonzero((lowest <= high) & (highest >= low))
    return with_shards(catalog.manifest, [catalog.manifest.shards[number] for number in numbers])


def _overruled_within(
    _worker: Worker, item: tuple[Store, Manifest, Manifest, tuple[int, int], bool]
) -> pa.Array:
    store, built, published, keys, is_later = item
    new, head = Catalog(store, built), Catalog(store, published)
    if is_later:
        ids = union(
            new.ids(new.with_keys(*keys)), head.ids(head.of_origin(head.with_keys(*keys), FROM_SOURCE))
        )
    else:
        ids = union(new.ids(new.of_origin(new.with_keys(*keys), (Origin.UPSERT, Origin.OVER_SOURCE))))
    return ids.filter(differ(new, head, ids))
