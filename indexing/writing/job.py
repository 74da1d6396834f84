"""The one pipeline of a build, sync, upsert or retraining: stage, plan, encode, check and commit.

This side runs on the driver. It takes any source and any runner.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from lateshard.indexing.core.errors import CheckError, ConflictError, InputError
from lateshard.indexing.core.runner import Runner, Worker
from lateshard.indexing.core.settings import BuildOptions, IndexSettings
from lateshard.indexing.evaluation.rare_words import rare_words_found
from lateshard.indexing.filters.syntax import Restriction
from lateshard.indexing.filters.writable import require_replaceable, require_writable
from lateshard.indexing.modes.encoding import unknown_warning
from lateshard.indexing.modes.sparse.weights import choose_step
from lateshard.indexing.shards import changes
from lateshard.indexing.shards.catalog import Catalog
from lateshard.indexing.shards.lists import plan_lists, with_lists, write_lists
from lateshard.indexing.sources import staging
from lateshard.indexing.sources.reader import describe
from lateshard.indexing.sources.typed_values import type_name
from lateshard.indexing.storage.commit import attempts, too_busy
from lateshard.indexing.storage.counts import live_documents
from lateshard.indexing.storage.log import Log
from lateshard.indexing.storage.manifest import FileRef, Manifest
from lateshard.indexing.storage.writes import begin, running
from lateshard.indexing.writing import checks, codebooks, extractions, planning, rebase, undone
from lateshard.indexing.writing.committing import commit_shards, manifest_for
from lateshard.indexing.writing.context import Context
from lateshard.indexing.writing.history import History
from lateshard.indexing.writing.opening import open_source
from lateshard.indexing.writing.planning import Piece, Plan
from lateshard.indexing.writing.rebase import (
    Answer,
    Change,
    Conflict,
    EncodeFirst,
    Publish,
    StartAgain,
    Unchanged,
)
from lateshard.indexing.writing.receipts import Receipts
from lateshard.indexing.writing.report import Report
from lateshard.indexing.writing.request import Request
from lateshard.indexing.writing.stages import Stages
from lateshard.indexing.writing.visibility import Visibility
from lateshard.indexing.writing.workspace import READING, MemoryWorkspace, Workspace

Step = Callable[[str, Callable[[], Any]], Any]
"""Runs one named stage. A flow makes each a Prefect task. Any but "publish" may be tried again."""

_NO_INDEX = Manifest(settings=IndexSettings(model=None, chunk_tokens=0, overlap=0))


def directly(_name: str, stage: Callable[[], Any]) -> Any:
    return stage()


class Job:
    """Making one checks the index and opens the source, so a wrong path or record fails before any cluster starts.

    The source is `records` if there are any, and otherwise the request's files. A caller that gives a version which
    it has `opened` will run the job in its own process, so nothing but the result is written to the store. An upsert
    with a `restriction` may neither write nor replace a document outside it.
    """

    def __init__(
        self,
        log: Log,
        request: Request,
        records: Any = None,
        opened: Catalog | None = None,
        restriction: Restriction | None = None,
    ) -> None:
        self.log = log
        self.request = request
        self._restriction = restriction
        self.report = Report(dry_run=request.gate.dry_run)
        self.published: int | None = None
        """The version, from the moment that its commit lands."""
        if request.operation != "build":
            log.head()
        self._judged = checks.load_judged(request.gate)
        self._began = log.clock()
        self.write = begin(log, resumable=not opened)
        self._workspace = (MemoryWorkspace if opened else Workspace)(self.write)
        try:
            if request.reads_source and not request.gate.dry_run:
                log.store.write(self.write.key(READING), b"")
            head = log.head_or_none() or _NO_INDEX
            self._base = self._first = opened.at(head) if opened else Catalog(log.store, head)
            self._history = History(log, self._base, request)
            self._source = open_source(log, request, records, self._base, self._workspace)
        except BaseException:
            self.discard()
            raise
        self.size = self._source.size
        self.probe = Visibility(self.write, tuple(self._source.paths)).check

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

    def _until_published(self) -> None:
        self._step("settings", self._settle)
        stored = (
            sum(shard.size("text") for shard in self._base.manifest.shards)
            if self.request.covers_index
            else 0
        )
        # Buckets also bound how much of the index one worker compares, or carries into a rebuild.
        buckets = staging.bucket_count(max(self.size, stored))
        self._staged = self._step("stage", partial(self._source.stage, self._runner, buckets))
        for _ in attempts():
            plan = self._step("plan", self._plan)
            if self.request.gate.dry_run:
                return
            new = self._base.at(self._encode(plan.pieces))
            read_at = self._first.manifest.source_read_at
            has_options = self._context.settings.source != self._base.manifest.settings.source
            has_notes = has_options or self._staged.tally.has_new_extractions
            change = Change(
                self._base, new, plan.touched, plan.report, self._began, read_at, has_notes=has_notes
            )
            if self._publish(change):
                return
            self._base = self._base.at(self.log.head_or_none() or _NO_INDEX)
            self._history.start_again(self._base)
            self._step("settings", self._settle)
        raise too_busy(self.log.store)

    def _settle(self) -> None:
        """The settings that the documents are encoded under."""
        head = self._base.manifest
        settings = head.settings
        if self.request.operation == "build":
            item = self.request.options, head.settings if head.version else None
            [settings] = self._runner.map(_resolve, [item], stage="Models")
        elif self.request.operation == "sync":
            # Or the next sync would remove or retype what this one writes.
            lasting = settings.source.changed_by(self.request.options, "formats", "field", "row_ids")
            settings = settings.but(source=lasting)
        self._context = Context(
            self._workspace, settings, head.version, None if self.write.resumable else self._base
        )

    def _plan(self) -> Plan:
        request, base, (buckets, tally) = self.request, self._base.manifest, self._staged
        left_out = tally.left_out
        items = [
            (self._context, request, load, at, len(buckets), left_out.bad > 0)
            for at, load in enumerate(buckets)
        ]
        plan = Plan.join(self._runner.map(planning.plan_bucket, items, stage="Comparing", unit="buckets"))
        self.report = (
            plan.report.but(
                version=base.version,
                dry_run=request.gate.dry_run,
                chunks_encoded=self.report.chunks_encoded,
                skipped=plan.report.skipped + left_out.blank + left_out.bad + left_out.unread,
                skipped_ids=tuple(left_out.blank_ids),
                bad_rows=tuple(describe(left_out.bad_rows)),
                field_types={name: type_name(types) for name, types in tally.types.items() if types},
            )
            .explained()
            .warning(*tally.warnings(base.settings.source.changed_by(request.options)))
        )
        if self._restriction:
            # All of them first: a refusal that depended on what is stored would confirm a guess at it.
            for load in buckets:
                require_writable(self._restriction, load().table)
            require_replaceable(self._restriction, self._base.table(plan.touched.replaced))
        self._fit_own_vectors(len(plan.touched.irreplaceable))
        try:
            checks.check_deletions(request.gate, plan.report, live_documents(base))
            checks.check_text(request.gate, plan.report, plan.loss)
            if request.scheduled:
                undone.require_new(self.log.store, base, self._context.settings, plan.redone_ids)
        except CheckError as error:
            if not request.gate.dry_run:
                raise
            self.report = self.report.warning(f"A real run would stop. {error}")
        return plan

    def _fit_own_vectors(self, irreplaceable: int) -> None:
        """Those that the source brings must go with those that stay. If none stay, they set the sparse scale."""
        settings, tally = self._context.settings, self._staged.tally
        if irreplaceable and not self._base.manifest.settings.encodes_like(settings):
            remedy = (
                "correct the broken rows" if tally.left_out.bad else "add --prune to remove those documents"
            )
            raise InputError(
                f"{irreplaceable:,} documents that the source lacks have their own vectors, so they cannot be "
                f"encoded under new settings. Keep the settings, or {remedy}."
            )
        any_stay = irreplaceable or not self.request.replaces_all
        held = codebooks.dimensions(self._base) if any_stay and tally.dimensions else None
        checks.check_own_vectors(settings, tally.dimensions, held)
        if tally.weights and not (any_stay and settings.sparse_step):
            step = choose_step(np.array(tally.weights), settings.sparse_step)
            self._context = replace(self._context, settings=settings.but(sparse_step=step))

    def _encode(self, pieces: Sequence[Piece], chosen: codebooks.Chosen | None = None) -> Manifest:
        """The pieces' shards, with the settings and codebooks that they need."""
        settings, gate = self._context.settings, self.request.gate
        base = (_NO_INDEX if self.request.replaces_all else self._base.manifest).but(settings=settings)
        if not pieces:
            return changes.with_shards(base, [])
        context = replace(self._context, base=base.version)
        stages = Stages(context, self._runner, Receipts(self.log, self.write), pieces)
        samples, trained = {}, None
        if not chosen and stages.vectors() and not codebooks.is_kept(base, stages.vectors()):
            samples = self._step("sample", stages.sample)
            trained = self._step("train", partial(stages.train, list(samples.values())))
        if is_measured := trained and trained.agreement is not None:
            self.report = checks.check_agreement(gate, self.report, trained.agreement)
        chosen = trained.chosen if trained else chosen or codebooks.newest(base)
        written = self._step("write", partial(stages.write, samples, chosen))

        works, report = [*samples.values(), *written], self.report
        tokens, unknown = sum(work.tokens for work in works), sum(work.unknown for work in works)
        self.report = report.but(
            chunks_encoded=report.chunks_encoded + sum(work.chunks for work in works if not work.reused),
            shards_reused=report.shards_reused + sum(len(work.shards) for work in written if work.reused),
        ).warning(*unknown_warning(settings, tokens, unknown))
        shards = [shard.but(built=self.request.replaces_all) for work in written for shard in work.shards]
        new = codebooks.with_written(base, chosen, shards)
        if is_measured and settings.model and self.write.resumable:
            # In one shard, so that the cost does not grow with the corpus.
            item = self.log.store, changes.with_shards(new, [max(shards, key=lambda shard: shard.vectors)])
            [found] = self._runner.map(rare_words_found, [item], stage="Checking")
            self.report = checks.check_rare_words(gate, self.report, found)
        if planned := plan_lists(new, is_asked=True):
            new = with_lists(new, self._step("list", partial(write_lists, self.write, self._runner, planned)))
        return new

    def _publish(self, change: Change) -> bool:
        """False if the work has to be prepared again."""
        for _ in attempts():
            answer = self._step("publish", partial(self._commit, change))
            if isinstance(answer, Conflict):
                raise ConflictError(answer.reason)
            if not isinstance(answer, EncodeFirst):
                return not isinstance(answer, StartAgain)
            new = answer.change.new
            more = self._encode(
                planning.save_pieces(self._context, answer.documents), codebooks.newest(new.manifest)
            )
            more = more.but(shards=tuple(shard.but(built=False) for shard in more.shards))
            ours = changes.remove(self.write, new, answer.withdrawn, self._runner)
            change = answer.change._replace(new=new.at(changes.add(ours, more)))
        raise too_busy(self.log.store)

    def _commit(self, change: Change) -> Answer:
        """Asks the rule again after each lost race, and gives its last answer."""
        answer: Answer = StartAgain()

        def resolve(head: Manifest | None) -> Manifest | None:
            nonlocal answer
            current = change.base.at(head or _NO_INDEX)
            since = self._history.since(change, current, self._runner)
            answer = rebase.RULES[self.request.operation](change, current, since)
            if isinstance(answer, Publish | Unchanged):
                self.report = self.report.but(**answer.counts)
            if not isinstance(answer, Publish):
                return None
            if self._restriction:  # Another writer may have taken an id since the plan.
                require_replaceable(self._restriction, answer.kept.table(answer.removed))
            result = manifest_for(answer, change.new, self.write, self._runner)
            self._judge(head, result)
            self._workspace.offered = True
            return self._noting_source(current.manifest, result)

        head = commit_shards(
            self.log, self.write, self.request.operation, resolve, lambda: self.report.counts()
        )
        self.report = self.report.but(version=head.version)
        self.published = head.version if isinstance(answer, Publish) else None
        return answer

    def _noting_source(self, head: Manifest, new: Manifest) -> Manifest:
        """A reading of every row of the source settles the rollbacks that it knew of."""
        if not self.request.reads_source:
            return new
        is_settled = (
            not self._staged.tally.left_out.bad and head.rolled_back == self._base.manifest.rolled_back
        )
        return new.but(
            settings=new.settings.but(source=self._context.settings.source),
            rolled_back=None if is_settled else head.rolled_back,
            side_files=self._source.side_files,
            extractions=self._extractions,
        )

    @cached_property
    def _extractions(self) -> FileRef | None:
        return extractions.save(self.write, self._staged.tally.extractions)

    def _judge(self, head: Manifest | None, new: Manifest) -> None:
        """Once for each plan: searching again after every lost race could lose the next one too."""
        if self._judged and "ndcg_after" not in self.report.checks:
            from lateshard.indexing.evaluation.gate import judge

            item = self.log.store, head, new, self._judged
            [figures] = self._step("judge", lambda: self._runner.map(judge, [item], stage="Checking"))
            self.report = checks.check_ndcg(self.request.gate, self.report, *figures)


def _resolve(_worker: Worker, item: tuple[BuildOptions, IndexSettings | None]) -> IndexSettings:
    """On a worker, which has to load the models anyway, so that the driver never does."""
    from lateshard.indexing.modes.resolve import resolve_settings

    return resolve_settings(*item)
