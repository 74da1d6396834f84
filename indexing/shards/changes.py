"""Changes to a version, as functions from one manifest to the next. A commit applies them to each new head."""

from collections.abc import Sequence
from itertools import chain

import numpy as np

from lateshard.indexing.core.runner import InProcess, Runner, Worker
from lateshard.indexing.shards.catalog import ABSENT, Catalog
from lateshard.indexing.storage.arrays import pack
from lateshard.indexing.storage.manifest import Manifest, ShardRef
from lateshard.indexing.storage.writes import Write

SHARDS_AT_ONCE = 64
"""How many shards one process holds mapped while it marks their rows."""


def everything(catalog: Catalog) -> np.ndarray:
    return np.flatnonzero(catalog.live)


def remove(write: Write, catalog: Catalog, documents: np.ndarray, runner: Runner | None = None) -> Manifest:
    """Mark documents as deleted. ABSENT ones are ignored, and a shard left with none goes.

    Each shard's keys have to be fetched, so `runner` shares the work where there are many.
    """
    manifest = catalog.manifest
    if not (documents != ABSENT).any():
        return manifest
    rows = {number: rows for number, _, rows in catalog.by_shard(documents)}
    numbers = list(rows)
    runs = [numbers[start : start + SHARDS_AT_ONCE] for start in range(0, len(numbers), SHARDS_AT_ONCE)]
    items = [
        (write, with_shards(manifest, [manifest.shards[at] for at in run]), [rows[at] for at in run])
        for run in runs
    ]
    done = (runner if runner and len(runs) > 1 else InProcess()).map(
        _mark, items, stage="Removing", unit="groups"
    )
    marked = dict(zip(numbers, chain.from_iterable(done), strict=True))
    shards = (marked.get(number, shard) for number, shard in enumerate(manifest.shards))
    return with_shards(manifest, [shard for shard in shards if shard])


def _mark(_worker: Worker, item: tuple[Write, Manifest, list[np.ndarray]]) -> Sequence[ShardRef | None]:
    write, manifest, rows = item
    catalog = Catalog(write.store, manifest)

    def marked(number: int) -> ShardRef | None:
        deleted = ~catalog.live_in(number)
        deleted[rows[number]] = True
        if deleted.all():
            return None
        keys = catalog.shards[number].part("keys")
        return manifest.shards[number].but(
            deleted=write.store.put(write.unique_key("deleted"), pack({"deleted": np.packbits(deleted)})),
            deleted_documents=int(np.count_nonzero(deleted)),
            deleted_chunks=int(np.diff(keys["chunk_offsets"])[deleted].sum()),
            deleted_vectors=int(keys["vector_counts"][deleted].sum()),
        )

    return write.store.each(marked, range(len(rows)))


def with_shards(manifest: Manifest, shards: Sequence[ShardRef]) -> Manifest:
    """Codebooks that none of them uses go."""
    used = {shard.codebook for shard in shards}
    codebooks = {name: ref for name, ref in manifest.codebooks.items() if name in used}
    return manifest.but(shards=tuple(shards), codebooks=codebooks)


def add(manifest: Manifest, new: Manifest) -> Manifest:
    """Append the shards of `new`."""
    shards = list(new.shards)
    codebooks = dict(manifest.codebooks)
    for name, ref in new.codebooks.items():
        # Format 1 appended centroids to a codebook under its old name, so one name may stand for two files.
        if name in codebooks and codebooks[name].file.checksum != ref.file.checksum:
            fork = f"{name[:12]}-{ref.file.checksum[-12:]}-{manifest.version}"
            shards = [shard.but(codebook=fork) if shard.codebook == name else shard for shard in shards]
            name = fork
        codebooks.setdefault(name, ref)
    settings = manifest.settings.but(sparse_step=manifest.settings.sparse_step or new.settings.sparse_step)
    return with_shards(manifest.but(settings=settings, codebooks=codebooks), [*manifest.shards, *shards])
