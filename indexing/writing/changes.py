"""Changes to a version, as functions from one manifest to the next. A commit applies them to each new head."""

from collections.abc import Sequence

import numpy as np

from lateshard.indexing.shards.catalog import Catalog
from lateshard.indexing.storage.arrays import pack
from lateshard.indexing.storage.manifest import CodebookRef, Manifest, ShardRef
from lateshard.indexing.storage.writes import Write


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


def put(write: Write, current: Catalog, replaced: np.ndarray, new: Manifest, base: Manifest) -> Manifest:
    """Swap some documents for the shards of `new`, which were prepared against `base`."""
    if not current.manifest.settings.encodes_like(new.settings):
        raise Stale
    for name in new.codebooks.keys() & base.codebooks.keys():
        # Bringing back what a retraining or rollback has dropped would undo it, and GC may have taken the file.
        held = current.manifest.codebooks.get(name)
        if held is None or not _extends(current, held, base.codebooks[name]):
            raise Stale
    remaining = remove(write, current, replaced).but(codebooks=current.manifest.codebooks)
    return add(current.at(remaining), new)


def add(catalog: Catalog, new: Manifest) -> Manifest:
    """Append the shards of `new`. Where two writers have extended one codebook, the second's is renamed."""
    manifest, shards = catalog.manifest, list(new.shards)
    codebooks = dict(manifest.codebooks)
    for name, ref in new.codebooks.items():
        held = codebooks.get(name)
        if held and _extends(catalog, held, ref):
            continue
        if held and not _extends(catalog, ref, held):
            fork = f"{name[:12]}-{ref.file.checksum[-12:]}-{manifest.version}"
            shards = [shard.but(codebook=fork) if shard.codebook == name else shard for shard in shards]
            name = fork
        codebooks[name] = ref
    settings = manifest.settings.but(sparse_step=manifest.settings.sparse_step or new.settings.sparse_step)
    return with_shards(manifest.but(settings=settings, codebooks=codebooks), [*manifest.shards, *shards])


def _extends(catalog: Catalog, later: CodebookRef, earlier: CodebookRef) -> bool:
    """Whether codes made under `earlier` mean the same under `later`. Both come from one training."""
    if later.centroids <= earlier.centroids:
        return later.file.checksum == earlier.file.checksum
    both = catalog.at(catalog.manifest.but(shards=(), codebooks={"later": later, "earlier": earlier}))
    long, short = both.codebook("later"), both.codebook("earlier")
    return all(
        np.array_equal(getattr(long, name)[: len(short)], getattr(short, name))
        for name in ("centroids", "scales")
    )
