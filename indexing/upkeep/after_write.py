"""Writes, with the upkeep that follows each."""

import contextlib
import logging
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from lateshard.indexing.core.errors import ConflictError, RevokedError
from lateshard.indexing.core.runner import InProcess, Runner, Worker
from lateshard.indexing.filters.syntax import Restriction
from lateshard.indexing.shards.catalog import Catalog
from lateshard.indexing.sources.records import each_record
from lateshard.indexing.storage.log import Log
from lateshard.indexing.upkeep.compaction import compact
from lateshard.indexing.upkeep.gc import collect_if_due, sweeping_if_revoked
from lateshard.indexing.upkeep.merge_policy import UNASKED
from lateshard.indexing.writing.committing import delete
from lateshard.indexing.writing.job import Job, Step, directly
from lateshard.indexing.writing.relabelling import Edit, update_metadata
from lateshard.indexing.writing.report import Report
from lateshard.indexing.writing.request import Gate, Request
from lateshard.indexing.writing.selection import chooser

logger = logging.getLogger("lateshard.maintenance")

MOST_REVOCATIONS = 5


def run_and_tidy(job: Job, runner: Runner, step: Step = directly) -> Report:
    """A job, and then the upkeep that has come due."""
    with sweeping_if_revoked(job.log):
        report = job.run(runner, step)
    if not job.published:
        return report
    return report.but(version=tidy(job.log, job.published, runner, merge=not job.request.replaces_all))


def upsert_here(
    log: Log, opened: Catalog, worker: Worker, records: Any, restriction: Restriction | None = None
) -> Report:
    """In the caller's process. There is no --force to offer here, so a failed check only warns."""
    request = Request(operation="upsert", index=log.store.url, gate=Gate(force=True))

    def run() -> Report:
        return run_and_tidy(Job(log, request, each_record(records), opened, restriction), InProcess(worker))

    return _again_if_revoked(log, run) if isinstance(records, Sequence) else run()


def delete_and_tidy(
    log: Log, opened: Catalog, ids: Any, filter: Any = None, restriction: Restriction | None = None
) -> Report:
    report = _again_if_revoked(log, partial(delete, log, opened, chooser(ids, filter, restriction)))
    return report.but(version=tidy(log, report.version)) if report.deleted else report


def update_and_tidy(
    log: Log,
    opened: Catalog,
    ids: Any,
    filter: Any,
    values: Any,
    unset: Any,
    restriction: Restriction | None = None,
) -> Report:
    change = chooser(ids, filter, restriction), Edit(values, unset, restriction)
    report = _again_if_revoked(log, partial(update_metadata, log, opened, *change))
    return report.but(version=tidy(log, report.version)) if report.updated else report


def _again_if_revoked(log: Log, write: Callable[[], Report]) -> Report:
    """Every erasure revokes the writes that are under way. A small one is cheap to repeat."""
    for _ in range(MOST_REVOCATIONS):
        with contextlib.suppress(RevokedError), sweeping_if_revoked(log):
            return write()
    raise ConflictError(
        f"The write was revoked {MOST_REVOCATIONS} times, and nothing was published. Erase less often."
    )


def tidy(log: Log, written: int, runner: Runner | None = None, *, merge: bool = True) -> int:
    """Follows a write, which has been published as version `written`, and so must not fail.

    Gives the newest version that holds that write's documents and nobody's later ones.
    When nothing is due, it does not touch the store.
    """
    version = written
    with _optional(written, "its shards were not merged"):
        if merge and UNASKED.has_work(log.last_seen()[1]):
            report = compact(log, runner, UNASKED)
            if report.has_changed and report.version == written + 1:
                version = report.version
    with _optional(written, "old versions were not collected"):
        collect_if_due(log)
    return version


@contextlib.contextmanager
def _optional(written: int, consequence: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        level = logging.INFO if isinstance(error, ConflictError) else logging.WARNING
        cause = str(error) or type(error).__name__
        logger.log(level, "Version %d was published, but %s. %s", written, consequence, cause)
