"""Stage functions that read the sources, compare them with the index, and cut the work into pieces."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from xxhash import xxh3_128

from lateshard.indexing.core.runner import Worker
from lateshard.indexing.core.settings import IndexSettings
from lateshard.indexing.shards.catalog import ABSENT, Catalog
from lateshard.indexing.shards.rows import Origin, with_origin
from lateshard.indexing.shards.writer import SHARD_VECTORS
from lateshard.indexing.sources import staging
from lateshard.indexing.sources.reader import MAX_EXAMPLES
from lateshard.indexing.sources.spill import Spill
from lateshard.indexing.sources.splits import Split
from lateshard.indexing.storage.arrays import pack_table
from lateshard.indexing.storage.log import Log
from lateshard.indexing.storage.manifest import FileRef, Manifest
from lateshard.indexing.storage.store import Store
from lateshard.indexing.storage.writes import Write
from lateshard.indexing.writing import text_loss, undone
from lateshard.indexing.writing.ambiguity import ambiguous_values
from lateshard.indexing.writing.comparison import Comparison, compare, noting_replacements, text_hashes
from lateshard.indexing.writing.report import Report
from lateshard.indexing.writing.request import Request
from lateshard.indexing.writing.text_loss import TextLoss
from lateshard.indexing.writing.workspace import SCRATCH


@dataclass(frozen=True)
class Context:
    """What every item of a stage carries to its worker."""

    write: Write
    settings: IndexSettings
    base: int
    """The version that the work is compared with, or 0 for none."""

    def catalog(self) -> Catalog:
        """A new one for each item, or a worker would come to hold every shard of a large index mapped."""
        store = self.write.store
        return Catalog(
            store,
            _manifest(store, self.write.id, self.base) if self.base else Manifest(settings=self.settings),
        )


@lru_cache(maxsize=1)
def _manifest(store: Store, _write: str, version: int) -> Manifest:
    """Shared by the items of one write. Another write may find another index at the same place."""
    return Log(store).at(version)


@dataclass(frozen=True)
class Piece:
    """Documents that one worker turns into a shard."""

    file: FileRef
    tokens: int
    fingerprint: str


class Touched(NamedTuple):
    """Documents of the compared version, by number, so that a commit need not look their ids up again."""

    vanished: np.ndarray
    """Those to remove."""
    replaced: np.ndarray
    """Those whose ids the pieces have."""
    edited: np.ndarray
    """The replaced ones whose content changes."""
    already_held: np.ndarray
    """For an upsert, those that need no writing as long as nobody else changes them."""


@dataclass(frozen=True)
class Plan:
    """What one bucket calls for, or all of them."""

    pieces: list[Piece]
    report: Report
    touched: Touched
    """Empty for a run that replaces everything."""
    own_vectors: int
    """How many documents stay that cannot be encoded again."""
    loss: TextLoss
    redone_ids: tuple[str, ...]
    """For a scheduled run, a few documents whose changes a rollback has undone before."""

    @staticmethod
    def join(plans: Sequence["Plan"], staged: Sequence[staging.StagedSplit]) -> "Plan":
        read = staging.summarize(staged)
        left_out = Report(
            skipped=read.skipped + read.bad, skipped_ids=read.skipped_ids, bad_rows=read.bad_rows
        )
        return Plan(
            pieces=[piece for plan in plans for piece in plan.pieces],
            report=_total([left_out, *(plan.report for plan in plans)]).explained(),
            touched=Touched(*map(np.concatenate, zip(*(plan.touched for plan in plans), strict=True))),
            own_vectors=sum(plan.own_vectors for plan in plans),
            loss=TextLoss.join([plan.loss for plan in plans]),
            redone_ids=tuple(id for plan in plans for id in plan.redone_ids),
        )


def _total(reports: Sequence[Report]) -> Report:
    counts = ("added", "updated", "deleted", "unchanged", "skipped", "tokens_to_encode")
    examples = (
        "added_ids",
        "updated_ids",
        "deleted_ids",
        "skipped_ids",
        "duplicate_ids",
        "bad_rows",
        "ambiguous_values",
        "kept_ids",
    )
    return Report().but(
        **{name: sum(getattr(each, name) for each in reports) for name in counts},
        **{
            name: tuple(id for each in reports for id in getattr(each, name))[:MAX_EXAMPLES]
            for name in examples
        },
    )


def bucket_count(request: Request, splits: Sequence[Split], base: Manifest) -> int:
    """Buckets also bound how much of the index one worker compares, or carries into a rebuild."""
    stored = 0 if request.operation == "upsert" else sum(shard.size("text") for shard in base.shards)
    return max(staging.bucket_count(splits), 1 << (stored // staging.BUCKET_BYTES).bit_length())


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


def plan_bucket(_worker: Worker, item: tuple[Context, Request, Sequence[Spill], int, int, bool]) -> Plan:
    context, request, spills, bucket, buckets, has_bad_rows = item
    catalog, loaded = context.catalog(), staging.load_bucket(context.write.store, spills, bucket)
    if request.operation == "upsert":
        documents = noting_replacements(catalog, with_origin(loaded.table, Origin.UPSERT))
    else:
        documents = with_origin(loaded.table, Origin.SOURCE)
    comparison = compare(catalog, documents)

    lacking = np.zeros(0, np.int64)
    if request.operation != "upsert":
        lacking = np.setdiff1d(catalog.with_keys(*staging.bucket_range(bucket, buckets)), comparison.held)
    origins = catalog.column("origin", lacking)
    # A broken row's id is unknown, so any document that the source seems to lack may be that row.
    removes = request.operation != "retrain" and not has_bad_rows
    vanishes = removes & (request.gate.prune | (origins == Origin.SOURCE))
    own = ~vanishes & (origins == Origin.OWN_VECTORS)

    vanished = lacking[vanishes]
    report = Report().but(
        **comparison.counts(),
        deleted=len(vanished),
        skipped=loaded.duplicates,
        duplicate_ids=loaded.duplicate_ids,
        ambiguous_values=ambiguous_values(documents.select(["id", "metadata"]).filter(~comparison.same)),
        kept_ids=_some(catalog.ids(lacking[removes & ~vanishes & (origins == Origin.OVER_SOURCE)])),
    )

    if request.replaces_all:
        work = pa.concat_tables([documents, catalog.table(lacking[~vanishes & ~own])]).sort_by("key")
    else:
        work = documents.filter(comparison.needs_writing)
    tokens, pieces = int(staging.estimate_tokens(work).sum()), []
    if request.gate.dry_run:
        is_new = comparison.held == ABSENT
        report = report.but(
            added_ids=_some(documents["id"].filter(is_new)),
            updated_ids=_some(documents["id"].filter(~is_new & ~comparison.same)),
            deleted_ids=_some(catalog.ids(vanished[:MAX_EXAMPLES])),
            tokens_to_encode=tokens,
        )
    else:
        pieces = save_pieces(context, work, piece_tokens(tokens * buckets, context.settings))
    held, is_replaced = comparison.held, comparison.needs_writing & (comparison.held != ABSENT)
    touched = Touched(
        vanished=vanished,
        replaced=held[is_replaced],
        edited=held[is_replaced & ~comparison.same],
        already_held=held[~comparison.needs_writing & (request.operation == "upsert")],
    )
    if request.replaces_all:
        touched = Touched(*(np.zeros(0, np.int64) for _ in touched))
    is_gated = request.reads_source and request.gate.limits_loss and catalog.shards
    loss = text_loss.measure(catalog, documents, comparison, vanished) if is_gated else TextLoss()
    redone_ids = _redone(catalog, documents, comparison, vanished) if request.scheduled else ()
    return Plan(pieces, report, touched, int(np.count_nonzero(own)), loss, redone_ids)


def _redone(
    catalog: Catalog, documents: pa.Table, comparison: Comparison, vanished: np.ndarray
) -> tuple[str, ...]:
    marks = undone.read(catalog.store, catalog.manifest).marks
    if not len(marks):
        return ()
    changed = documents.filter(~comparison.same)
    keys, written = changed["key"].to_numpy(), np.zeros(len(changed), bool)
    for hashes in (changed["digest"].to_numpy(), text_hashes(changed["text"])):
        written |= np.isin(undone.marks(keys, hashes), marks)
    removed = vanished[np.isin(undone.marks(catalog.column("key", vanished)), marks)]
    return _some(changed["id"].filter(written)) + _some(catalog.ids(removed))


def _some(ids: pa.Array | pa.ChunkedArray) -> tuple[str, ...]:
    return tuple(ids[:MAX_EXAMPLES].to_pylist())
