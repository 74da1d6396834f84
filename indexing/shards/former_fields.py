"""The metadata fields of shards that have gone. A filter that once could name a field always can."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from lateshard.indexing.core.errors import DamagedError
from lateshard.indexing.shards.catalog import Catalog
from lateshard.indexing.storage.arrays import pack, unpack
from lateshard.indexing.storage.manifest import Manifest
from lateshard.indexing.storage.store import Store
from lateshard.indexing.storage.writes import Write

_NONE = np.zeros(0, np.uint64)


def read(store: Store, manifest: Manifest) -> np.ndarray:
    """A tag for each field and kind of value."""
    return unpack(store.get(manifest.former_fields))["tags"] if manifest.former_fields else _NONE


def carry(write: Write, head: Manifest, new: Manifest) -> Manifest:
    """`new`, remembering the fields that it would lose as it follows `head`."""
    lost = _NONE
    for tags in _tags_only_in(write.store, head, new):
        lost = np.union1d(lost, tags)
    added = _tags_only_in(write.store, new, head)
    while len(lost) and (kept := next(added, None)) is not None:
        lost = np.setdiff1d(lost, kept)
    if not len(lost) and new.former_fields == head.former_fields:
        return new

    known, file = _NONE, None
    with suppress(DamagedError):
        known, file = read(write.store, head), head.former_fields
    if not np.isin(lost, known).all():
        file = write.store.put(write.unique_key("fields"), pack({"tags": np.union1d(known, lost)}))
    return new.but(former_fields=file)


def _tags_only_in(store: Store, manifest: Manifest, other: Manifest) -> Iterator[np.ndarray]:
    """For each shard that the other lacks. Damage is passed over, since a rebuild or a rollback must cure it."""
    shared = {shard.name for shard in other.shards}
    for shard in manifest.shards:
        if shard.name not in shared:
            with suppress(DamagedError):
                yield Catalog(store, manifest.but(shards=(shard,))).shards[0].filters["tags"]
