"""A build, sync, bulk upsert or retraining, from its sources to its commit. This side runs on the driver."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from lateshard.indexing.core.errors import CheckError, InputError
from lateshard.indexing.core.runner import Runner, Worker
from lateshard.indexing.core.settings import BuildOptions, IndexSettings, SourceOptions
from lateshard.indexing.shards.catalog import Catalog
from lateshard.indexing.sources import staging
from lateshard.indexing.sources.fields import require_named
from lateshard.indexing.sources.preview import check_fields
from lateshard.indexing.sources.regrouping import spills_by_bucket
from lateshard.indexing.sources.splits import find_splits, side_files_in
from lateshard.indexing.storage.commit import attempts, begin, too_busy
from lateshard.indexing.storage.log import Log
from lateshard.indexing.storage.manifest import Manifest
from lateshard.indexing.storage.summary import live_documents
from lateshard.indexing.storage.writes import running
from lateshard.indexing.writing import changes, checks, codebooks, history, planning, undone
from lateshard.indexing.writing.batch import unknown_warning
from lateshard.indexing.writing.committing import commit_shards
from lateshard.indexing.writing.planning import Context, Piece, Plan
from lateshard.indexing.writing.publishing import Change, Start, Sync, Upsert
from lateshard.indexing.writing.rare_words import rare_words_found
from lateshard.indexing.writing.receipts import Receipts
from lateshard.indexing.writing.replacing import Rebuild, Retraining
from lateshard.indexing.writing.report import Report
from lateshard.indexing.writing.request import Gate, Request
from lateshard.indexing.writing.side_files import was_read
from lateshard.indexing.writing.stages import Stages
from lateshard.indexing.writing.workspace import SCRATCH, Workspace

if TYPE_CHECKING:
    from lateshard.indexing.evaluation.gate import Judged

Step = Callable[[str, Callable[[], Any]], Any]
"""Runs one named stage. A flow makes each a Prefect task."""

_CHANGES: dict[str, type[Change]] = {"build": Rebuild, "retrain": Retraining, "sync": Sync, "upsert": Upsert}
_NO_INDEX = Manifest(settings=IndexSettings(model=None, chunk_tokens=0, overlap=0))


def directly(_name: str, stage: Callable[[], Any]) -> Any:
    return stage()


class Job:
    """Making one checks the index and finds the sources, so a wrong path fails before any cluster starts."""

    def __init__(self, log: Log, request: Request) -> None:
        self.log = log
        self.request = request
        self.report = Report(dry_run=request.gate.dry_run)
        self.published: int | None = None
        """The version, from the moment that its commit lands."""
        if request.operation != "build":
            log.head()
        self._judged = _load_judged(request.gate)
        began = log.clock()
        self.write = begin(log, resumable=True)
        self._workspace = Workspace(self.write)
        try:
            self._start = self._begin(began)
            named = request.options.model_dump(include=set(SourceOptions.model_fields), exclude_none=True)
            self._source = self._base.manifest.settings.source.but(**named)
            is_spared = partial(was_read, self._base, self._source)
            self.splits = find_splits(request.sources, self._source, log.store.url, is_spared)
            # A whole source that lacks one of the index's text fields would drop that text from every document.
            stored = {"text_field": self._source.text_field} if request.reads_source else {}
            self._required = request.options.but(**stored)
            check_fields(self.splits, self._source, self._required)
        except BaseException:
            self.discard()
            raise

    def run(self, runner: Runner, step: Step = directly) -> Report:
        self._runner, self._step = runner, step
        try:
            with running(self.log, self.write):
                self._until_published()
        except BaseException:
            self.discard()
            raise
        self._workspace.finish()
        return self.report

    def discard(self) -> None:
        """After a failure, keep only what another run can take over."""
        self._workspace.abandon()

    def _begin(self, began: float) -> Start:
        log, request = self.log, self.request
        if request.reads_source and not request.gate.dry_run:
            log.store.write(self.write.key(history.READING), b"")
        self._base = first = Catalog(log.store, log.head_or_none() or _NO_INDEX)
        meanwhile = history.Meanwhile(log, first, () if request.operation == "retrain" else history.BY_JOBS)
        return Start(log, self.write, request, began, first.manifest.source_read_at, meanwhile)

    def _until_published(self) -> None:
        self._step("settings", self._rebase)
        self._step("stage", self._stage)
        for _ in attempts():
            plan = self._step("plan", self._plan)
            if self.request.gate.dry_run:
                return
            kind = _CHANGES[self.request.operation]
            new = self._encode(plan.pieces)
            change = kind(self._start, self._base, plan, new, self._encode_more, self._runner)
            if self._step("publish", partial(self._publish, change)):
                return
            self._step("settings", self._rebase)
        raise too_busy(self.log.store)

    def _rebase(self) -> None:
        self._base = self._base.at(self.log.head_or_none() or _NO_INDEX)
        self._start.meanwhile.follow(self._base)
        head = self._base.manifest
        settings = head.settings.but(source=self._source)
        if self.request.operation == "build":
            item = self.request.options, head.settings if head.version else None
            [settings] = self._runner.map(_resolve, [item], stage="Models")
        self._context = Context(self.write, settings, head.version)

    def _stage(self) -> None:
        buckets = planning.bucket_count(self.request, self.splits, self._base.manifest)
        items = [(self._context, order, split, buckets) for order, split in enumerate(self.splits)]
        self._staged = self._runner.map(planning.stage_split, items, stage="Reading", unit="parts")
        self._has_bad_rows = any(split.bad for split in self._staged)
        require_named(self._required, [name for split in self._staged for name in split.names])
        self._spills = spills_by_bucket(
            self.log.store, self._runner, self._staged, self.write.key(SCRATCH), buckets
        )

    def _plan(self) -> Plan:
        gate, base = self.request.gate, self._base.manifest
        items = [
            (self._context, self.request, spills, bucket, len(self._spills), self._has_bad_rows)
            for bucket, spills in enumerate(self._spills)
        ]
        plan = Plan.join(
            self._runner.map(planning.plan_bucket, items, stage="Comparing", unit="parts"), self._staged
        )
        self.report = plan.report.but(
            version=base.version, dry_run=gate.dry_run, chunks_encoded=self.report.chunks_encoded
        )
        if plan.own_vectors and not base.settings.encodes_like(self._context.settings):
            raise InputError(
                f"{plan.own_vectors:,} documents were upserted with their own vectors, so they cannot be encoded "
                "under new settings. Keep the settings, or add --prune to remove those documents."
            )
        try:
            checks.check_deletions(gate, plan.report, live_documents(base))
            checks.check_text(gate, plan.report, plan.loss)
            if self.request.scheduled:
                undone.require_new(self.log.store, base, self._context.settings, plan.redone_ids)
        except CheckError as error:
            if not gate.dry_run:
                raise
            self.report = self.report.warning(f"A real run would stop. {error}")
        return plan

    def _encode(self, pieces: Sequence[Piece], chosen: codebooks.Chosen | None = None) -> Manifest:
        """The pieces' shards, with the settings and codebooks that they need."""
        settings = self._context.settings
        base = (_NO_INDEX if self.request.replaces_all else self._base.manifest).but(settings=settings)
        if not pieces:
            return changes.with_shards(base, [])
        context = replace(self._context, base=base.version)
        stages = Stages(context, self._runner, Receipts(self.log, self.write), pieces)
        samples = [] if chosen else self._step("sample", stages.sample)
        trained = self._step("train", partial(stages.train, samples)) if samples else None
        if trained and trained.agreement is not None:
            self._note_checks({"score_agreement": trained.agreement})
            checks.check_agreement(self.request.gate, trained.agreement)
        chosen = trained.chosen if trained else chosen or codebooks.newest(base)
        written = self._step("write", partial(stages.write, samples, chosen))

        works, report = [*samples, *written], self.report
        tokens, unknown = sum(work.tokens for work in works), sum(work.unknown for work in works)
        self.report = report.but(
            chunks_encoded=report.chunks_encoded + sum(work.chunks for work in works if not work.reused),
            shards_reused=report.shards_reused + sum(len(work.shards) for work in written if work.reused),
        ).warning(*unknown_warning(settings, tokens, unknown))
        shards = [shard.but(built=self.request.replaces_all) for work in written for shard in work.shards]
        new = codebooks.with_written(base, chosen, shards)
        if trained and trained.agreement is not None:
            self._check_rare_words(new)
        return new

    def _check_rare_words(self, new: Manifest) -> None:
        """In one shard, so that the cost does not grow with the corpus."""
        item = self.log.store, changes.with_shards(new, [max(new.shards, key=lambda shard: shard.vectors)])
        [found] = self._runner.map(rare_words_found, [item], stage="Checking")
        if found is not None:
            self._note_checks({"rare_words_found": found})
            checks.check_rare_words(self.request.gate, found)

    def _encode_more(self, documents: pa.Table, new: Manifest) -> Manifest:
        tokens = planning.piece_tokens(int(staging.estimate_tokens(documents).sum()), new.settings)
        more = self._encode(planning.save_pieces(self._context, documents, tokens), codebooks.newest(new))
        return more.but(shards=tuple(shard.but(built=False) for shard in more.shards))

    def _publish(self, change: Change) -> bool:
        """False if the work has to be prepared again."""
        result = None

        def resolve(head: Manifest | None) -> Manifest | None:
            nonlocal result
            result = change.resolve(self._base.at(head or _NO_INDEX))
            self.report = self.report.but(**change.counts)
            if result:
                self._judge(head, result)
                self._workspace.offered = True
                result = self._noting_source(head or _NO_INDEX, result)
            return result

        try:
            head = commit_shards(
                self.log, self.write, self.request.operation, resolve, lambda: self.report.counts()
            )
        except changes.Stale:
            return False
        self.report = self.report.but(version=head.version)
        self.published = head.version if result else None
        return True

    def _noting_source(self, head: Manifest, new: Manifest) -> Manifest:
        """A reading of every row of the source settles the rollbacks that it knew of."""
        is_whole = self.request.reads_source and not self._has_bad_rows
        is_settled = is_whole and head.rolled_back == self._base.manifest.rolled_back
        return new.but(
            rolled_back=None if is_settled else head.rolled_back,
            side_files=side_files_in(self.splits) if self.request.reads_source else head.side_files,
        )

    def _judge(self, head: Manifest | None, new: Manifest) -> None:
        """Once for each plan: searching again after every lost race could lose the next one too."""
        if self._judged and checks.NDCG_AFTER not in self.report.checks:
            item = self.log.store, head, new, self._judged
            [figures] = self._step("judge", lambda: self._runner.map(checks.judge, [item], stage="Checking"))
            self._note_checks(figures)
            checks.check_ndcg(self.request.gate, figures)

    def _note_checks(self, figures: dict[str, float]) -> None:
        self.report = self.report.but(checks={**self.report.checks, **figures})


def _load_judged(gate: Gate) -> "Judged | None":
    if gate.queries is None or gate.qrels is None:
        return None
    from lateshard.indexing.evaluation.gate import load_judged

    return load_judged(gate.queries, gate.qrels)


def _resolve(_worker: Worker, item: tuple[BuildOptions, IndexSettings | None]) -> IndexSettings:
    """On a worker, which has to load the models anyway, so that the driver never does."""
    from lateshard.indexing.modes.resolve import resolve_settings

    return resolve_settings(*item)
