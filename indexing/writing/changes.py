"""Changes to a version, as functions from one manifest to the next. A commit applies them to each new head."""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa

from lateshard.indexing.shards.catalog import Catalog
from lateshard.indexing.storage.arrays import pack
from lateshard.indexing.storage.log import Log
from lateshard.indexing.storage.manifest import CodebookRef, Manifest, ShardRef
from lateshard.indexing.storage.writes import Write

SOURCE_OPERATIONS = ("build", "sync")


class Stale(Exception):
    """The head has changed in a way that the prepared work cannot follow. The writer prepares it again."""


def everything(catalog: Catalog) -> np.ndarray:
    return np.flatnonzero(catalog.live)


def remove(write: Write, catalog: Catalog, documents: np.ndarray) -> Manifest:
    """Mark documents as deleted. ABSENT ones are ignored, and a shard left with none goes."""
    shards: list[ShardRef | None] = [*catalog.manifest.shards]
    for number, _, rows in catalog.by_shard(documents):
        deleted = ~catalog.live_in(number)
        deleted[rows] = True
        if deleted.all():
            shards[number] = None
            continue
        keys = catalog.shards[number].part("keys")
        shards[number] = catalog.manifest.shards[number].but(
            deleted=write.store.put(write.unique_key("deleted"), pack({"deleted": np.packbits(deleted)})),
            deleted_documents=int(np.count_nonzero(deleted)),
            deleted_chunks=int(np.diff(keys["chunk_offsets"])[deleted].sum()),
            deleted_vectors=int(keys["vector_counts"][deleted].sum()),
        )
    return with_shards(catalog.manifest, [shard for shard in shards if shard])


def with_shards(manifest: Manifest, shards: Sequence[ShardRef]) -> Manifest:
    """Codebooks that none of them uses go."""
    used = {shard.codebook for shard in shards}
    codebooks = {name: ref for name, ref in manifest.codebooks.items() if name in used}
    return manifest.but(shards=tuple(shards), codebooks=codebooks)


def add(manifest: Manifest, new: Manifest, replaces: Mapping[str, CodebookRef]) -> Manifest:
    """Append the shards of `new`, whose codebooks are, or extend, those in `replaces`.

    A codebook that someone else has changed since then stays, and the new shards' one joins under a new name.
    """
    shards, codebooks = list(new.shards), dict(manifest.codebooks)
    for name, ref in new.codebooks.items():
        if codebooks.get(name, ref) not in (ref, replaces.get(name)):
            fork = f"{name[:12]}-{ref.file.checksum[-12:]}-{manifest.version}"
            shards = [shard.but(codebook=fork) if shard.codebook == name else shard for shard in shards]
            name = fork
        codebooks[name] = ref
    settings = manifest.settings.but(sparse_step=manifest.settings.sparse_step or new.settings.sparse_step)
    return with_shards(manifest.but(settings=settings, codebooks=codebooks), [*manifest.shards, *shards])


def _only_in(catalog: Catalog, other: Catalog) -> np.ndarray:
    """The documents that are live in one version, and not live in the same shard of the other."""
    places = {ref.name: number for number, ref in enumerate(other.manifest.shards)}
    found = [np.zeros(0, np.int64)]
    for number, ref in enumerate(catalog.manifest.shards):
        there = places.get(ref.name)
        if there is None or other.manifest.shards[there].deleted != ref.deleted:
            live = (
                catalog.live_in(number) if there is None else catalog.live_in(number) & ~other.live_in(there)
            )
            found.append(catalog.document_base[number] + np.flatnonzero(live))
    return np.concatenate(found)


def written_between(before: Catalog, after: Catalog) -> pa.Array:
    """The ids that were added, replaced or deleted. A document that only moved keeps its stamp."""
    gone, come = _only_in(before, after), _only_in(after, before)
    old, new = before.column("stamp", gone), after.column("stamp", come)
    parts = [*before.ids(gone[~np.isin(old, new)]).chunks, *after.ids(come[~np.isin(new, old)]).chunks]
    return pa.chunked_array(parts, pa.large_string()).unique()


def written_by_users(log: Log, base: Catalog, head: Catalog) -> pa.Array:
    """The same, leaving out what builds and syncs did: a later reading of the source overrules those."""
    parts, start = [], base
    if head.manifest.version > base.manifest.version:
        for record in log.records_from(base.manifest.version + 1, log.required_tip()):
            if record.operation in SOURCE_OPERATIONS and record.version <= head.manifest.version:
                if record.version > start.manifest.version + 1:
                    parts.append(written_between(start, start.at(log.at(record.version - 1))))
                start = start.at(log.at(record.version))
    return pa.chunked_array([*parts, written_between(start, head)], pa.large_string()).unique()
