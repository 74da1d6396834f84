"""The stage that compares each bucket of documents with the index, and cuts the work into pieces."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from xxhash import xxh3_128

from lateshard.indexing.core.runner import Worker
from lateshard.indexing.core.values import MAX_EXAMPLES
from lateshard.indexing.evaluation import text_loss
from lateshard.indexing.evaluation.text_loss import TextLoss
from lateshard.indexing.filters.ambiguity import ambiguous_values
from lateshard.indexing.shards.catalog import ABSENT, Catalog
from lateshard.indexing.shards.comparison import Comparison, compare
from lateshard.indexing.shards.rows import FROM_SOURCE, WITH_VECTORS, Origin, are_among, with_origin
from lateshard.indexing.sources import staging
from lateshard.indexing.sources.document import concat
from lateshard.indexing.sources.own import brings_own, vector_counts
from lateshard.indexing.sources.spill import bucket_range
from lateshard.indexing.sources.staging import Bucket
from lateshard.indexing.storage.manifest import SHARD_CHUNKS, SHARD_VECTORS, FileRef
from lateshard.indexing.writing import undone
from lateshard.indexing.writing.context import Context
from lateshard.indexing.writing.report import Report
from lateshard.indexing.writing.request import Request

_NONE = np.zeros(0, np.int64)


class Piece(NamedTuple):
    """Documents of one bucket that have to be encoded. A worker makes a shard of one, or of a few small ones."""

    file: FileRef
    documents: int
    tokens: int
    own_vectors: int
    fingerprint: str


class Touched(NamedTuple):
    """Documents of the compared version, by number, so that a commit need not look their ids up again."""

    vanished: np.ndarray = _NONE
    """Those to remove."""
    replaced: np.ndarray = _NONE
    """Those whose ids the pieces have."""
    edited: np.ndarray = _NONE
    """The replaced ones whose content changes."""
    already_held: np.ndarray = _NONE
    """For an upsert, those that need no writing as long as nobody else changes them."""
    irreplaceable: np.ndarray = _NONE
    """For a job that replaces everything, only these: the ones that stay, and whose vectors are the user's."""


class Plan(NamedTuple):
    """What one bucket calls for, or all of them."""

    pieces: list[Piece]
    report: Report
    touched: Touched
    loss: TextLoss
    redone_ids: tuple[str, ...]
    """For a scheduled run, a few documents whose changes a rollback has undone before."""

    @staticmethod
    def join(plans: Sequence["Plan"]) -> "Plan":
        if len(plans) == 1:
            return plans[0]
        return Plan(
            pieces=[piece for plan in plans for piece in plan.pieces],
            report=Report.total([plan.report for plan in plans]),
            touched=Touched(*map(np.concatenate, zip(*(plan.touched for plan in plans), strict=True))),
            loss=TextLoss.join([plan.loss for plan in plans]),
            redone_ids=tuple(id for plan in plans for id in plan.redone_ids),
        )


def piece_tokens(total: int, context: Context) -> int:
    """Small pieces spread and resume well, and large ones search well. The worker count plays no part."""
    if not context.write.resumable or not (context.settings.model or context.settings.splade):
        return SHARD_VECTORS
    return int(np.clip(max(40 * total**0.5, total / 64), 4096, SHARD_VECTORS))


def save_pieces(context: Context, documents: pa.Table, buckets: int = 1) -> list[Piece]:
    """`documents` are those of one of so many buckets."""
    tokens, pieces, start = staging.estimate_tokens(documents), [], 0
    for table in staging.cut(documents, piece_tokens(int(tokens.sum()) * buckets, context), SHARD_CHUNKS):
        digest = xxh3_128()
        for name in ("key", "digest", "origin", "stamp"):
            digest.update(table[name].to_numpy().tobytes())
        sizes = len(table), int(tokens[start : start + len(table)].sum()), int(vector_counts(table).sum())
        start += len(table)
        pieces.append(Piece(context.workspace.put_table(table), *sizes, digest.hexdigest()))
    return pieces


def by_shard(context: Context, pieces: Sequence[Piece]) -> Iterator[slice]:
    """Runs of neighbours that fit one shard. A bucket of own vectors, for one, holds only a small part of a shard."""
    limit = piece_tokens(sum(piece.tokens for piece in pieces), context)
    start, filled = 0, 0.0
    for at, piece in enumerate(pieces):
        share = max(piece.tokens / limit, piece.documents / SHARD_CHUNKS)
        if at and filled + share > 1:
            yield slice(start, at)
            start, filled = at, 0.0
        filled += share
    yield slice(start, len(pieces))


def plan_bucket(_worker: Worker, item: tuple[Context, Request, Callable[[], Bucket], int, int, bool]) -> Plan:
    context, request, load, number, buckets, has_bad_rows = item
    catalog, bucket = context.catalog(), load()
    documents, comparison = _compared(catalog, request, bucket.table)
    held, same, needs_writing = comparison

    lacking = _NONE
    if request.covers_index:
        lacking = np.setdiff1d(catalog.with_keys(*bucket_range(number, buckets)), held)
    origins = catalog.column("origin", lacking)
    # A broken row's id is unknown, so any document that the source seems to lack may be that row.
    removes = request.reads_source and not has_bad_rows
    vanishes = removes & (request.gate.prune | are_among(origins, FROM_SOURCE))
    vanished = lacking[vanishes]

    if request.replaces_all:
        has_vectors = are_among(origins, WITH_VECTORS)
        work = concat([documents, catalog.table(lacking[~vanishes & ~has_vectors])]).sort_by("key")
        touched = Touched(irreplaceable=lacking[~vanishes & has_vectors])
    else:
        work = documents if needs_writing.all() else documents.filter(needs_writing)
        is_replaced = needs_writing & (held != ABSENT)
        already_held = _NONE if request.reads_source else held[~needs_writing]
        touched = Touched(vanished, held[is_replaced], held[is_replaced & ~same], already_held)

    report = Report().but(
        **comparison.counts(),
        deleted=len(vanished),
        skipped=bucket.duplicates,
        duplicate_ids=bucket.duplicate_ids,
        ambiguous_values=ambiguous_values(documents, np.flatnonzero(~same)),
        kept_ids=_some(catalog.ids(lacking[~vanishes & (origins == Origin.OVER_SOURCE)])) if removes else (),
    )
    if request.gate.dry_run:
        report = report.but(
            added_ids=_some(documents["id"].filter(held == ABSENT)),
            updated_ids=_some(documents["id"].filter((held != ABSENT) & ~same)),
            deleted_ids=_some(catalog.ids(vanished[:MAX_EXAMPLES])),
            tokens_to_encode=int(staging.estimate_tokens(work).sum()),
        )
    is_gated = request.reads_source and request.gate.limits_loss and catalog.shards
    return Plan(
        pieces=[] if request.gate.dry_run else save_pieces(context, work, buckets),
        report=report,
        touched=touched,
        loss=text_loss.measure(catalog, documents, comparison, vanished) if is_gated else TextLoss(),
        redone_ids=undone.redone_ids(catalog, documents.filter(~same), vanished) if request.scheduled else (),
    )


def _compared(catalog: Catalog, request: Request, table: pa.Table) -> tuple[pa.Table, Comparison]:
    """The documents with their origins. That of an upserted one depends on the document that it replaces."""
    held, has_vectors = catalog.locate(table["id"], table["key"].to_numpy()), brings_own(table)
    if request.reads_source:
        origins = np.where(has_vectors, Origin.SOURCE_VECTORS, Origin.SOURCE)
    else:
        was_sourced = (held != ABSENT) & are_among(
            catalog.column("origin", held), (*FROM_SOURCE, Origin.OVER_SOURCE)
        )
        origins = np.where(
            has_vectors, Origin.OWN_VECTORS, np.where(was_sourced, Origin.OVER_SOURCE, Origin.UPSERT)
        )
    documents = with_origin(table, origins)
    return documents, compare(catalog, documents, held)


def _some(ids: pa.Array | pa.ChunkedArray) -> tuple[str, ...]:
    return tuple(ids[:MAX_EXAMPLES].to_pylist())
