"""The flows that write documents. `options`, `gate` and `placement` may be plain dicts."""

from typing import Any

from prefect import flow

from lateshard.flows import inputs
from lateshard.flows.outcome import Outcome
from lateshard.flows.placement import Placement
from lateshard.flows.run import as_task, ray_runner, recorded
from lateshard.flows.shown import discreet, public
from lateshard.indexing.core.settings import BuildOptions
from lateshard.indexing.writing.job import Job
from lateshard.indexing.writing.report import Report
from lateshard.indexing.writing.request import Gate, Request


@discreet
@flow(name="lateshard-rebuild", persist_result=False)
def rebuild(
    index: str,
    sources: list[str],
    options: BuildOptions = BuildOptions(),
    gate: Gate = Gate(),
    placement: Placement = Placement(),
) -> Report:
    """Encode the sources into a new version of the index, or its first."""
    return write(inputs.make_request("build", index, sources, options, gate), placement)


@discreet
@flow(name="lateshard-sync", persist_result=False)
def sync(
    index: str,
    sources: list[str],
    options: BuildOptions = BuildOptions(),
    gate: Gate = Gate(),
    placement: Placement = Placement(),
) -> Report:
    """Make the index follow the sources, encoding only the chunks that have changed."""
    return write(inputs.make_request("sync", index, sources, options, gate), placement)


@discreet
@flow(name="lateshard-upsert", persist_result=False)
def upsert(
    index: str,
    sources: list[str],
    options: BuildOptions = BuildOptions(),
    gate: Gate = Gate(),
    placement: Placement = Placement(),
) -> Report:
    """Add or replace the sources' documents, and remove none."""
    return write(inputs.make_request("upsert", index, sources, options, gate), placement)


FLOWS = {"build": rebuild, "sync": sync, "upsert": upsert}


def write(
    request: Request, placement: Placement, outcome: Outcome | None = None, job: Job | None = None
) -> Report:
    """The body of each flow. A caller that has made the `job` already, with `outcome.log`, passes both."""
    outcome = outcome or Outcome.of_request(request)

    def work() -> Report:
        nonlocal job
        inputs.require_shared(*inputs.locations(request))
        job = job or Job(outcome.log(), request)
        try:
            with ray_runner(placement, request.options.trust_remote_code, job.probe) as runner:
                return outcome.run(job, runner, as_task)
        except BaseException:
            job.discard()
            raise

    def facts() -> dict[str, Any]:
        """Only the figures. The rest of a report quotes the corpus, which a Prefect server has no need to hold."""
        report = job.report if job else Report()
        counts = {name: value for name, value in report if isinstance(value, int | float)}
        return {"index": public(request.index), **counts, **report.checks}

    return recorded(request.operation, outcome, work, facts)
