"""Publishing a rebuild or a retraining: catch up with what was written meanwhile, then replace everything."""

import numpy as np
import pyarrow as pa

from lateshard.indexing.core.errors import ConflictError
from lateshard.indexing.core.runner import Worker
from lateshard.indexing.shards.catalog import ABSENT, Catalog
from lateshard.indexing.shards.rows import Origin
from lateshard.indexing.sources.spill import bucket_range
from lateshard.indexing.storage.manifest import Manifest
from lateshard.indexing.storage.store import Store
from lateshard.indexing.writing import changes, history
from lateshard.indexing.writing.comparison import differ
from lateshard.indexing.writing.publishing import Change, overtaken

MOST_CATCH_UPS = 5
"""After so many, a run that kept the settings takes later writes as they are, so that it always ends."""
_COMPARED_AT_ONCE = 1 << 20


class Replacement(Change):
    def __post_init__(self) -> None:
        super().__post_init__()
        self._catch_ups = 0

    def _replace(self, current: Catalog, theirs: pa.Array) -> Manifest:
        """The new shards, with the head's word taken for the ids in `theirs`."""
        write, new = self.start.write, self.base.at(self.new)
        same_settings = current.manifest.settings.encodes_like(self.new.settings)
        outdated = theirs.filter(differ(new, current, theirs))
        self.new = changes.remove(write, new, new.locate(outdated), self.runner)

        kept = self._own_vectors(current, theirs)
        if len(kept) and not same_settings:
            raise ConflictError(
                "Documents were upserted with their own vectors meanwhile, and they cannot be encoded under new "
                "settings. Nothing was published. Run it again."
            )
        missing = np.setdiff1d(current.locate(outdated), np.append(kept, ABSENT))
        if same_settings and self._catch_ups == MOST_CATCH_UPS:
            kept = np.union1d(kept, missing)
        elif len(missing):
            self._catch_ups += 1
            self._catch_up(current.table(missing))
        if not len(kept):
            return self.new
        holders = [current.manifest.shards[number] for number, _, _ in current.by_shard(kept)]
        some = current.at(changes.with_shards(current.manifest, holders))
        others = np.setdiff1d(changes.everything(some), history.renumber(current, some, kept))
        older = changes.remove(write, some, others, self.runner)
        return changes.add(current.at(older), self.new)

    def _own_vectors(self, current: Catalog, theirs: pa.Array) -> np.ndarray:
        """The documents with a user's vectors that stay. They cannot be encoded, so their shards stay too."""
        settings = current.manifest.settings
        if settings.model or settings.splade:
            return np.zeros(0, np.int64)
        # If the plan kept none, only what was written since can be such a document.
        candidates = (
            changes.everything(current)
            if self.plan.own_vectors
            else np.setdiff1d(current.locate(theirs), ABSENT)
        )
        own = _of_origin(current, candidates, Origin.OWN_VECTORS)
        return own[self.base.at(self.new).locate(current.ids(own), current.column("key", own)) == ABSENT]


class Retraining(Replacement):
    def resolve(self, current: Catalog) -> Manifest:
        head, meanwhile = current.manifest, self.start.meanwhile
        if not head.settings.encodes_like(self.new.settings):
            raise ConflictError("The index got new settings meanwhile, so it needs no retraining.")
        meanwhile.follow(current)
        result = self._replace(current, meanwhile.ids)
        return result.but(settings=head.settings, source_read_at=head.source_read_at)


class Rebuild(Replacement):
    def __post_init__(self) -> None:
        super().__post_init__()
        self._read_at = self.start.source_read_at
        self._synced = history.union()

    def resolve(self, current: Catalog) -> Manifest:
        start, head = self.start, current.manifest
        start.meanwhile.follow(current)
        is_overtaken = start.is_overtaken(current)
        # A later sync is followed instead, or a long rebuild could never finish beside a schedule.
        if is_overtaken and "build" in start.meanwhile.operations:
            raise overtaken()
        if not any(head.settings.encodes_like(each.settings) for each in (self.base.manifest, self.new)):
            raise changes.Stale  # The settings that this run kept are no longer the index's.
        if head.source_read_at != self._read_at:
            self._synced = history.union(self._synced, self._overruled(current, is_overtaken))
            self._read_at = head.source_read_at

        result = self._replace(current, history.union(start.meanwhile.ids, self._synced))
        return result.but(
            settings=self.new.settings.but(sparse_step=result.settings.sparse_step),
            source_read_at=head.source_read_at if is_overtaken else start.time,
        )

    def _overruled(self, current: Catalog, is_later: bool) -> pa.Array:
        """Any other reading decides for the upserted documents that were carried over, and a later one for all."""
        new = self.base.at(self.new)
        count = (
            1
            << (int(max(new.document_base[-1], current.document_base[-1])) // _COMPARED_AT_ONCE).bit_length()
        )
        ranges = [bucket_range(bucket, count) for bucket in range(count)]
        items = [(new.store, _within(new, *keys), _within(current, *keys), keys, is_later) for keys in ranges]
        return history.union(*self.runner.map(_overruled_within, items, stage="Catching up", unit="parts"))


def _within(catalog: Catalog, low: int, high: int) -> Manifest:
    lowest, highest = catalog.key_ranges
    numbers = np.flatnonzero((lowest <= high) & (highest >= low))
    return changes.with_shards(catalog.manifest, [catalog.manifest.shards[number] for number in numbers])


def _overruled_within(
    _worker: Worker, item: tuple[Store, Manifest, Manifest, tuple[int, int], bool]
) -> pa.Array:
    store, built, head, keys, is_later = item
    new, current = Catalog(store, built), Catalog(store, head)
    if is_later:
        sourced = _of_origin(current, current.with_keys(*keys), Origin.SOURCE)
        ids = history.union(new.ids(new.with_keys(*keys)), current.ids(sourced))
    else:
        ids = history.union(new.ids(_of_origin(new, new.with_keys(*keys), Origin.UPSERT, Origin.OVER_SOURCE)))
    return ids.filter(differ(new, current, ids))


def _of_origin(catalog: Catalog, documents: np.ndarray, *origins: Origin) -> np.ndarray:
    return documents[np.isin(catalog.column("origin", documents), origins)]
