"""A build, sync, bulk upsert or retraining, from its sources to its commit. This side runs on the driver."""

import contextlib
import logging
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa

from lateshard.indexing.corpus import staging
from lateshard.indexing.corpus.reader import MAX_EXAMPLES
from lateshard.indexing.corpus.sources import Split, find_splits
from lateshard.indexing.errors import InputError, StoreError
from lateshard.indexing.maintenance.compaction import compact_if_due
from lateshard.indexing.runner import Runner, Worker
from lateshard.indexing.settings import BuildOptions, IndexSettings, SourceOptions
from lateshard.indexing.shards.catalog import Catalog
from lateshard.indexing.storage.commit import attempts, begin, commit, too_busy
from lateshard.indexing.storage.log import Log
from lateshard.indexing.storage.manifest import Manifest
from lateshard.indexing.storage.summary import live_documents
from lateshard.indexing.writing import changes, checks, codebooks, planning, publishing
from lateshard.indexing.writing.batch import unknown_warning
from lateshard.indexing.writing.planning import SCRATCH, Context, Piece
from lateshard.indexing.writing.receipts import RECEIPTS, Receipts
from lateshard.indexing.writing.report import Report
from lateshard.indexing.writing.request import Request
from lateshard.indexing.writing.stages import SAMPLES, Stages

logger = logging.getLogger("lateshard.writing")

Step = Callable[[str, Callable[[], Any]], Any]
"""Runs one named stage. A flow makes each a Prefect task."""


def directly(_name: str, stage: Callable[[], Any]) -> Any:
    return stage()


class Job:
    """Making one checks the index and finds the sources, so a wrong path fails before any cluster starts."""

    def __init__(self, log: Log, request: Request) -> None:
        self.log = log
        self.request = request
        self.began = log.clock()
        current = log.head_or_none() if request.operation == "build" else log.head()
        named = request.options.model_dump(include=set(SourceOptions.model_fields), exclude_none=True)
        self._source = (current.settings.source if current else SourceOptions()).but(**named)
        self.splits: list[Split] = []
        self.write = begin(log, resumable=True)
        self.report = Report(dry_run=request.gate.dry_run)
        try:
            if request.operation != "retrain":
                self.splits = find_splits(request.sources, self._source, exclude=log.store.url)
        except BaseException:
            self.discard()
            raise

    def run(self, runner: Runner, step: Step = directly) -> Report:
        self._runner, self._step = runner, step
        try:
            self._base = self._first = Catalog(self.log.store, self.log.head_or_none() or _NO_INDEX)
            self._context = Context(self.write, step("settings", self._settings), self._base.manifest.version)
            self._staged = step("stage", self._stage)
            self._receipts = Receipts(self.log, self.write)
            self._until_published()
        except BaseException:
            self.discard()
            raise
        self._delete(SCRATCH, SAMPLES, RECEIPTS)
        if self.report.version == self._base.manifest.version:
            self._delete("")
        elif not self.request.replaces_all:
            self.report = self.report.but(
                version=compact_if_due(self.log, self._base.at, self.report.version)
            )
        return self.report

    def discard(self) -> None:
        """After a failure, keep only what another run can take over."""
        with contextlib.suppress(StoreError):
            has_work = self.log.store.children(self.write.key(RECEIPTS)) or self._committing
            self._delete(SCRATCH if has_work else "")

    _committing = False

    def _delete(self, *folders: str) -> None:
        store = self.log.store
        try:
            store.delete(
                [entry.key for name in folders for entry in store.list(self.write.key(name).rstrip("/"))]
            )
        except StoreError as error:
            logger.warning("Some temporary files are left for `lateshard gc`. %s", error)

    def _settings(self) -> IndexSettings:
        current = self._base.manifest.settings if self._base.manifest.version else None
        if current and self.request.operation != "build":
            return current.but(source=self._source)
        return self._runner.map(_resolve, [(self.request.options, current)], stage="Models")[0]

    def _stage(self) -> list[staging.StagedSplit]:
        stored = sum(shard.files["text"].size for shard in self._base.manifest.shards)
        # Buckets also bound how much of the index one worker compares, or carries into a rebuild.
        self._buckets = max(
            staging.bucket_count(self.splits), 1 << (stored // (2 * staging.BUCKET_BYTES)).bit_length()
        )
        items = [(self._context, order, split, self._buckets) for order, split in enumerate(self.splits)]
        return self._runner.map(planning.stage_split, items, stage="Reading", unit="parts")

    def _until_published(self) -> None:
        for _ in attempts():
            pieces, vanished = self._step("plan", self._plan)
            if self.request.gate.dry_run:
                return
            new = self._encode(pieces)
            try:
                published = self._step("publish", lambda: self._publish(new, vanished))  # noqa: B023
            except changes.Stale:
                self._base = self._base.at(self.log.head())
                self._context = Context(self.write, self._settings(), self._base.manifest.version)
                continue
            self.report = self.report.but(version=published.version)
            return
        raise too_busy(self.log.store)

    def _plan(self) -> tuple[list[Piece], pa.ChunkedArray]:
        request, base = self.request, self._base.manifest
        items = [
            (self._context, request, self._staged, bucket, self._buckets) for bucket in range(self._buckets)
        ]
        plans = self._runner.map(planning.plan_bucket, items, stage="Comparing", unit="parts")
        read, counts = (
            staging.summarize(self._staged),
            sum((Counter(plan.counts) for plan in plans), Counter[str]()),
        )
        self.report = self.report.but(
            **{name: counts[name] for name in ("added", "updated", "deleted", "unchanged")},
            version=base.version,
            skipped=read.skipped + read.bad + sum(plan.duplicates for plan in plans),
            skipped_ids=read.skipped_ids,
            duplicate_ids=tuple(id for plan in plans for id in plan.duplicate_ids)[:MAX_EXAMPLES],
            bad_rows=read.bad_rows,
        )
        if not request.gate.dry_run:
            checks.check_deletions(request.gate, counts["deleted"], live_documents(base))
        own = sum(plan.own_vectors for plan in plans)
        if own and not base.settings.encodes_like(self._context.settings):
            raise InputError(
                f"{own:,} documents were upserted with their own vectors, so they cannot be encoded under new "
                "settings. Keep the settings, or add --prune to remove those documents."
            )
        vanished = pa.chunked_array([plan.vanished for plan in plans], pa.large_string())
        return [piece for plan in plans for piece in plan.pieces], vanished

    def _encode(self, pieces: Sequence[Piece], chosen: codebooks.Chosen | None = None) -> Manifest:
        """The pieces' shards, with the settings and codebooks that they need."""
        context, settings = self._context, self._context.settings
        base = (
            Manifest(settings=settings)
            if self.request.replaces_all
            else self._base.manifest.but(settings=settings)
        )
        stages = Stages(replace(context, base=base.version), self._runner, self._receipts, pieces)
        samples = [] if chosen else self._step("sample", stages.sample)
        if trained := self._step("train", lambda: stages.train(samples)):
            checks.check_agreement(self.request.gate, trained.agreement)
            if trained.agreement is not None:
                self.report = self.report.but(
                    checks={**self.report.checks, "score_agreement": trained.agreement}
                )
        chosen = trained.chosen if trained else chosen or codebooks.newest(base)
        written = self._step("write", lambda: stages.write(samples, chosen))

        works = [*samples, *written]
        warnings = unknown_warning(
            settings, sum(work.tokens for work in works), sum(work.unknown for work in works)
        )
        self.report = self.report.but(
            chunks_encoded=self.report.chunks_encoded + sum(work.chunks for work in works if not work.reused),
            shards_reused=self.report.shards_reused
            + sum(len(work.shards) for work in written if work.reused),
            warnings=self.report.warnings or warnings,
        )
        shards = [shard.but(built=self.request.replaces_all) for work in written for shard in work.shards]
        return changes.with_shards(codebooks.with_codebook(base, chosen), shards)

    def _encode_again(self, documents: pa.Table, new: Manifest) -> Manifest:
        """For a rebuild to catch up with documents that were written meanwhile."""
        tokens = planning.piece_tokens(int(staging.estimate_tokens(documents).sum()), new.settings)
        caught = self._encode(planning.save_pieces(self._context, documents, tokens), codebooks.newest(new))
        return caught.but(shards=tuple(shard.but(built=False) for shard in caught.shards))

    def _publish(self, new: Manifest, vanished: pa.ChunkedArray) -> Manifest:
        outcome = publishing.Outcome(
            self.log, self.write, self.request, self.began, self._first, self._base, new
        )
        resolvers = {
            "build": lambda head: outcome.replace(head, self._encode_again),
            "retrain": lambda head: outcome.replace(head, self._encode_again),
            "sync": lambda head: outcome.sync(head, vanished),
            "upsert": outcome.upsert,
        }
        self._committing = True  # The outcome of a failed commit may be unknown, so its files must stay.
        return commit(
            self.log,
            self.write,
            self.request.operation,
            resolvers[self.request.operation],
            self.report.counts(),
        )


_NO_INDEX = Manifest(settings=IndexSettings(model=None, chunk_tokens=0, overlap=0))


def _resolve(_worker: Worker, item: tuple[BuildOptions, IndexSettings | None]) -> IndexSettings:
    """On a worker, which has to load the models anyway, so that the driver never does."""
    from lateshard.indexing.encoders.resolve import resolve_settings

    return resolve_settings(*item)
