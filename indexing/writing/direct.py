"""Upserts and deletes that run in the caller's process."""

import contextlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from lateshard.indexing.core.errors import InputError
from lateshard.indexing.core.runner import Worker
from lateshard.indexing.core.settings import IndexSettings
from lateshard.indexing.models.loaded import Models
from lateshard.indexing.shards.catalog import ABSENT, Catalog
from lateshard.indexing.shards.writer import SHARD_VECTORS
from lateshard.indexing.sources.document import Document
from lateshard.indexing.sources.fields import as_ids
from lateshard.indexing.sources.staging import cut
from lateshard.indexing.storage.commit import attempts, begin, commit, too_busy
from lateshard.indexing.storage.log import Log
from lateshard.indexing.storage.manifest import Manifest, ShardRef
from lateshard.indexing.storage.writes import Write, running
from lateshard.indexing.writing import changes, codebooks, piece
from lateshard.indexing.writing.batch import Encoder, chunk, unknown_warning
from lateshard.indexing.writing.committing import commit_shards
from lateshard.indexing.writing.comparison import compare, noting_replacements
from lateshard.indexing.writing.own_vectors import write_own
from lateshard.indexing.writing.records import Records, read_records
from lateshard.indexing.writing.report import Report

Opener = Callable[[Manifest], Catalog]
"""Gives a version's catalog, sharing the files that the caller has open."""


def create(log: Log, settings: Callable[[], IndexSettings]) -> Manifest:
    """`settings` may load a model, so it is called only once the place is known to be free."""

    def resolve(head: Manifest | None) -> Manifest:
        if head is not None:
            raise InputError(f"{log.store.url} is an index already. Open it, or choose another path.")
        return Manifest(settings=settings())

    return commit(log, begin(log), "create", resolve)


def tidy(log: Log, version: int) -> int:
    from lateshard.indexing.upkeep import after_write

    return after_write.tidy(log, version)


def delete(log: Log, open: Opener, ids: Iterable[str | int]) -> Report:
    wanted = as_ids(ids)
    log.head()
    write, report = begin(log), Report()

    def resolve(head: Manifest | None) -> Manifest | None:
        nonlocal report
        catalog = open(head or log.head())
        held = catalog.locate(wanted)
        report = Report(deleted=int(np.count_nonzero(held != ABSENT)))
        return changes.remove(write, catalog, held) if report.deleted else None

    version = commit_shards(log, write, "delete", resolve, lambda: report.counts()).version
    return report.but(version=tidy(log, version) if report.deleted else version)


def upsert(log: Log, open: Opener, worker: Worker, records: Iterable[Mapping[str, Any] | Document]) -> Report:
    given = read_records(records, log.head().settings.source)
    for _ in attempts():
        write = begin(log)
        with contextlib.suppress(changes.Stale), running(log, write):
            return _try_upsert(log, write, open, worker, given)
    raise too_busy(log.store)


def _try_upsert(log: Log, write: Write, open: Opener, worker: Worker, given: Records) -> Report:
    base = open(log.head())
    given = replace(given, documents=noting_replacements(base, given.documents))
    needed = compare(base, given.documents).needs_writing
    new, report = _prepare(write, base, worker, given, needed)
    changed_codebook = any(ref != base.manifest.codebooks.get(name) for name, ref in new.codebooks.items())

    def resolve(head: Manifest | None) -> Manifest | None:
        nonlocal report
        current = open(head or log.head())
        now = compare(current, given.documents)
        if (now.needs_writing & ~needed).any():
            raise changes.Stale
        # Starting again from the other writer's codebook costs less than a second one would cost each query.
        if changed_codebook and current.manifest.codebooks != base.manifest.codebooks:
            raise changes.Stale
        report = report.but(**now.counts())
        if not needed.any():
            return None
        changes.require_fit(current, new, base.manifest)
        return changes.put(write, current, now.held[needed], new)

    version = commit_shards(log, write, "upsert", resolve, lambda: report.counts()).version
    return report.but(version=tidy(log, version) if needed.any() else version)


def _prepare(
    write: Write, base: Catalog, worker: Worker, given: Records, needed: np.ndarray
) -> tuple[Manifest, Report]:
    """The shards of the needed documents, with their settings and codebooks."""
    documents, report = given.documents, given.report
    has_own = np.array([each is not None for each in given.own], bool)
    new = changes.with_shards(base.manifest, [])
    if own := [each for each, is_needed in zip(given.own, needed, strict=True) if each and is_needed]:
        new = write_own(write, base, documents.filter(needed & has_own), own)
        report = report.but(chunks_encoded=len(own))
    if (needed & ~has_own).any():
        encoder = Encoder(Models.on(worker, base.manifest.settings))
        written, encoded = _write_text(write, base, encoder, documents.filter(needed & ~has_own))
        new = changes.add(base.at(new), written)
        warnings = unknown_warning(encoder.models.settings, encoder.tokens, encoder.unknown)
        report = report.but(chunks_encoded=report.chunks_encoded + encoded).warning(*warnings)
    return new, report


def _write_text(write: Write, base: Catalog, encoder: Encoder, documents: pa.Table) -> tuple[Manifest, int]:
    """The new shards with their codebooks, and how many chunks were encoded."""
    pieces = cut(documents.sort_by("key"), SHARD_VECTORS)
    shards: list[ShardRef] = []
    chosen, encoded = None, 0
    for table in pieces:
        batches = chunk(encoder.models, table, base)
        sampled = None if chosen else piece.sample(encoder, batches, codebooks.SAMPLE_VECTORS)
        if sampled:
            chosen = codebooks.choose(write, base, sampled.vectors, sampled.expected * len(pieces))
        shards += piece.write_batches(
            write, base, encoder, batches, chosen, sampled.vectors if sampled else None
        )
        encoded += sum(len(batch.fresh) for batch in batches)
    return codebooks.with_written(base.manifest, chosen, shards), encoded
