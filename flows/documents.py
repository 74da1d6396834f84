"""The flows that write documents."""

from contextvars import ContextVar
from typing import Any

from lateshard.flows import inputs
from lateshard.flows.outcome import Outcome
from lateshard.flows.placement import Placement
from lateshard.flows.run import as_task, flow, pool, recorded
from lateshard.flows.shown import public
from lateshard.indexing.core.settings import BuildOptions
from lateshard.indexing.writing.job import Job
from lateshard.indexing.writing.report import Report
from lateshard.indexing.writing.request import Gate, Request
from lateshard.indexing.writing.visibility import Visibility

_handed_over: ContextVar[Job | None] = ContextVar("job", default=None)


@flow("rebuild")
def rebuild(
    index: str,
    sources: list[str],
    options: BuildOptions = BuildOptions(),
    gate: Gate = Gate(),
    placement: Placement = Placement(),
) -> Report:
    """Encode the sources into a new version of the index, or its first."""
    return _run(inputs.make_request("build", index, sources, options, gate), placement)


@flow("sync")
def sync(
    index: str,
    sources: list[str],
    options: BuildOptions = BuildOptions(),
    gate: Gate = Gate(),
    placement: Placement = Placement(),
) -> Report:
    """Make the index follow the sources, encoding only the chunks that have changed."""
    return _run(inputs.make_request("sync", index, sources, options, gate), placement)


@flow("upsert")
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
    """The job travels beside the parameters: it has listed its sources already."""
    token = _handed_over.set(job)
    try:
        return FLOWS[job.request.operation](**inputs.parameters(job.request, placement))
    finally:
        _handed_over.reset(token)


def _run(request: Request, placement: Placement) -> Report:
    job = _handed_over.get()

    def work(outcome: Outcome) -> Report:
        nonlocal job
        inputs.require_shared(*inputs.locations(request))
        job = job or Job(outcome.log(request.index), request)
        try:
            probe = Visibility.of(job.write, job.splits).check
            with pool(placement, request.options.trust_remote_code, probe) as workers:
                return outcome.run(job, workers, as_task)
        except BaseException:
            job.discard()
            raise

    def facts() -> dict[str, Any]:
        """Only the figures. The rest of a report quotes the corpus, which a Prefect server has no need to hold."""
        report = job.report if job else Report()
        counts = {
            name: value for name, value in report.model_dump().items() if isinstance(value, int | float)
        }
        return {"index": public(request.index), **counts, **report.checks}

    return recorded(request.operation, work, facts)
