"""The flows that write documents. Prefect stores their parameters, so credentials belong in the environment."""

from contextvars import ContextVar
from typing import Any

from prefect import flow

from lateshard.flows import inputs
from lateshard.flows.placement import Placement
from lateshard.flows.run import as_task, pool, recorded
from lateshard.indexing.settings import BuildOptions
from lateshard.indexing.storage.log import Log
from lateshard.indexing.storage.store import Store
from lateshard.indexing.writing.job import Job
from lateshard.indexing.writing.report import Report
from lateshard.indexing.writing.request import Gate, Request
from lateshard.indexing.writing.visibility import Visibility

_EXAMPLES = {
    "added_ids",
    "updated_ids",
    "deleted_ids",
    "skipped_ids",
    "duplicate_ids",
    "bad_rows",
    "warnings",
}
"""These quote the corpus, which a Prefect server has no need to hold."""

_handed_over: ContextVar[Job | None] = ContextVar("job", default=None)


@flow(name="lateshard-rebuild", persist_result=False)
def rebuild(
    index: str,
    sources: list[str],
    options: BuildOptions = BuildOptions(),
    gate: Gate = Gate(),
    placement: Placement = Placement(),
) -> Report:
    """Encode the sources into a new version of the index, or its first."""
    return _run(inputs.make_request("build", index, sources, options, gate), placement)


@flow(name="lateshard-sync", persist_result=False)
def sync(
    index: str,
    sources: list[str],
    options: BuildOptions = BuildOptions(),
    gate: Gate = Gate(),
    placement: Placement = Placement(),
) -> Report:
    """Make the index follow the sources, encoding only the chunks that have changed."""
    return _run(inputs.make_request("sync", index, sources, options, gate), placement)


@flow(name="lateshard-upsert", persist_result=False)
def upsert(
    index: str,
    sources: list[str],
    options: BuildOptions = BuildOptions(),
    gate: Gate = Gate(),
    placement: Placement = Placement(),
) -> Report:
    """Add or replace the sources' documents, and remove none."""
    return _run(inputs.make_request("upsert", index, sources, options, gate), placement)


FLOWS = {"build": rebuild, "sync": sync, "upsert": upsert}


def run_as_flow(job: Job, placement: Placement) -> Report:
    """The job travels beside the parameters: it has listed its sources already, and may hold credentials."""
    token = _handed_over.set(job)
    try:
        return FLOWS[job.request.operation](**inputs.parameters(job.request, placement))
    finally:
        _handed_over.reset(token)


def _run(request: Request, placement: Placement) -> Report:
    job = _handed_over.get()

    def work() -> Report:
        nonlocal job
        inputs.require_shared(*inputs.locations(request))
        job = job or Job(Log(Store(request.index)), request)
        try:
            probe = Visibility.of(job.write, job.splits).check
            with pool(placement, request.options.trust_remote_code, probe) as workers:
                return job.run(workers, as_task)
        except BaseException:
            job.discard()
            raise

    def facts() -> dict[str, Any]:
        counts = job.report.model_dump(exclude={"checks", *_EXAMPLES}) | job.report.checks if job else {}
        return {"index": request.index, **counts}

    return recorded(request.operation, work, facts)
