"""Stage functions that read the sources, compare them with the index, and cut the work into pieces."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import pyarrow as pa
from xxhash import xxh3_128

from lateshard.indexing.corpus import staging
from lateshard.indexing.corpus.sources import Split
from lateshard.indexing.runner import Worker
from lateshard.indexing.settings import IndexSettings
from lateshard.indexing.shards.catalog import Catalog
from lateshard.indexing.shards.rows import Origin, with_origin
from lateshard.indexing.shards.writer import SHARD_VECTORS
from lateshard.indexing.storage.arrays import pack_table
from lateshard.indexing.storage.log import Log
from lateshard.indexing.storage.manifest import FileRef, Manifest
from lateshard.indexing.storage.store import Store
from lateshard.indexing.storage.writes import Write
from lateshard.indexing.writing.comparison import compare
from lateshard.indexing.writing.request import Request

SCRATCH = "scratch"
"""The folder, within a write's, of files that only the running job needs."""


@dataclass(frozen=True)
class Context:
    """What every item of a stage carries to its worker."""

    write: Write
    settings: IndexSettings
    base: int
    """The version that the work is compared with, or 0 for none."""

    def catalog(self) -> Catalog:
        if not self.base:
            return Catalog(self.write.store, Manifest(settings=self.settings))
        return _catalog(self.write.store, self.write.id, self.base)


@lru_cache(maxsize=1)
def _catalog(store: Store, _write: str, version: int) -> Catalog:
    """Shared by the items of one write. Another write may find another index at the same place."""
    return Catalog(store, Log(store).at(version))


@dataclass(frozen=True)
class Piece:
    """Documents that one worker turns into a shard."""

    file: FileRef
    tokens: int
    fingerprint: str


@dataclass(frozen=True)
class BucketPlan:
    pieces: list[Piece]
    counts: dict[str, int]
    vanished: pa.Array
    """The ids to remove."""
    duplicates: int
    duplicate_ids: tuple[str, ...]
    own_vectors: int
    """How many documents stay that cannot be encoded again."""


def piece_tokens(total: int, settings: IndexSettings) -> int:
    """Small pieces spread and resume well, and large ones search well. The worker count plays no part."""
    if settings.model is None and settings.splade is None:
        return SHARD_VECTORS
    return int(np.clip(max(40 * total**0.5, total / 64), 4096, SHARD_VECTORS))


def save_pieces(context: Context, documents: pa.Table, tokens: int) -> list[Piece]:
    pieces = []
    for table in staging.cut(documents, tokens):
        digest = xxh3_128()
        for name in ("key", "digest", "origin", "stamp"):
            digest.update(table[name].to_numpy().tobytes())
        file = context.write.store.put(context.write.unique_key("piece", SCRATCH), pack_table(table))
        pieces.append(Piece(file, int(staging.estimate_tokens(table).sum()), digest.hexdigest()))
    return pieces


def stage_split(_worker: Worker, item: tuple[Context, int, Split, int]) -> staging.StagedSplit:
    context, order, split, buckets = item
    write = context.write
    return staging.stage_split(
        split, order, context.settings.source, write.store, write.key(SCRATCH), buckets
    )


def plan_bucket(
    _worker: Worker, item: tuple[Context, Request, Sequence[staging.StagedSplit], int, int]
) -> BucketPlan:
    context, request, staged, bucket, buckets = item
    catalog, loaded = context.catalog(), staging.load_bucket(context.write.store, staged, bucket, buckets)
    documents = with_origin(loaded.table, Origin.UPSERT if request.operation == "upsert" else Origin.SOURCE)
    comparison = compare(catalog, documents)

    lacking = np.zeros(0, np.int64)
    if request.operation != "upsert":
        lacking = np.setdiff1d(catalog.with_keys(*staging.bucket_range(bucket, buckets)), comparison.held)
    origins = catalog.column("origin", lacking)
    # A broken row's id is unknown, so any document that the source seems to lack may be that row.
    removes = request.operation != "retrain" and not any(split.bad for split in staged)
    vanishes = removes & (request.gate.prune | (origins == Origin.SOURCE))
    own = ~vanishes & (origins == Origin.OWN_VECTORS)

    if request.replaces_all:
        documents = pa.concat_tables([documents, catalog.table(lacking[~vanishes & ~own])]).sort_by("key")
    else:
        documents = documents.filter(comparison.needs_writing)
    tokens = piece_tokens(int(staging.estimate_tokens(documents).sum()) * buckets, context.settings)
    return BucketPlan(
        pieces=[] if request.gate.dry_run else save_pieces(context, documents, tokens),
        counts={**comparison.counts(), "deleted": int(np.count_nonzero(vanishes))},
        vanished=catalog.ids(lacking[vanishes]).combine_chunks(),
        duplicates=loaded.duplicates,
        duplicate_ids=loaded.duplicate_ids,
        own_vectors=int(np.count_nonzero(own)),
    )
