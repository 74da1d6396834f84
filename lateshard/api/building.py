"""Entry points that run a Prefect flow on Ray."""

import logging
import os
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from lateshard.flows import inputs
from lateshard.flows.inputs import Location, Operation
from lateshard.flows.outcome import Outcome
from lateshard.flows.placement import Placement
from lateshard.flows.session import prefect_session
from lateshard.flows.stopping import interruptible
from lateshard.indexing.core.progress import Display, Silent
from lateshard.indexing.core.runner import InProcess, Worker
from lateshard.indexing.core.settings import BuildOptions
from lateshard.indexing.core.values import Value
from lateshard.indexing.storage.log import Log
from lateshard.indexing.storage.manifest import Manifest
from lateshard.indexing.storage.retention import Retention, periods
from lateshard.indexing.storage.store import Store
from lateshard.indexing.writing.report import Report
from lateshard.indexing.writing.request import Gate, Request
from lateshard.workers.cluster import connect

if TYPE_CHECKING:
    from lateshard.api.index import Index
    from lateshard.indexing.upkeep.maintain import MaintenanceReport
    from lateshard.indexing.writing.job import Job

logger = logging.getLogger("lateshard")

V = TypeVar("V", bound=Value)

SMALL_UPSERT_BYTES = 2 << 20
"""Source files up to this size are upserted in process, unless workers are asked for."""


class _Upkeep(Retention):
    trust_remote_code: bool = False


def build(index: Location, *sources: Location | Sequence[Location], **settings: Any) -> "Index":
    """Build an index from files, folders or globs, or rebuild one. `index.report` says what was done.

    The settings are the flags of `lateshard build`, with underscores. `model=None` leaves MaxSim out.
    """
    if settings.get("model", "") is None:
        settings["model"] = "none"
    return _opened(*prepare("build", index, sources, settings))


def sync(index: Location, *sources: Location | Sequence[Location], **settings: Any) -> "Index":
    """Make an index follow its sources, encoding only what has changed. The settings are as for `build`."""
    return _opened(*prepare("sync", index, sources, settings))


def maintain(index: Location, **settings: Any) -> "MaintenanceReport":
    """Retrain if drift calls for it, compact, and collect. The settings are `lateshard maintain`'s flags."""
    parameters = prepare_maintenance(index, settings)

    outcome = Outcome()

    def as_flow() -> "MaintenanceReport":
        with prefect_session():
            from lateshard.flows import upkeep
            from lateshard.flows.run import with_body

            return with_body(upkeep.maintain, partial(upkeep.keep_up, outcome))(**parameters)

    with interruptible():
        return outcome.of(as_flow)


def prepare(
    operation: Operation,
    index: Location,
    sources: Sequence[Location | Sequence[Location]],
    settings: dict[str, Any],
) -> tuple[Request, Placement]:
    """Sort a caller's settings into their models."""
    paths = [path for each in sources for path in ([each] if isinstance(each, str | os.PathLike) else each)]
    settings = dict(settings)
    placement, gate = _take(Placement, settings), _take(Gate, settings)
    return inputs.make_request(operation, index, paths, BuildOptions.of(**settings), gate), placement


def prepare_maintenance(index: Location, settings: dict[str, Any]) -> dict[str, Any]:
    """The parameters of the `maintain` flow. A wrong one fails here, before Prefect starts."""
    settings = dict(settings)
    placement, upkeep = _take(Placement, settings), _Upkeep.of(**settings)
    periods(upkeep.retain_days, upkeep.grace_hours)
    store = Store(index)
    inputs.require_shared(store.url)
    Log(store).head()
    return {"index": store.url, **upkeep.model_dump(), "placement": placement}


def run(request: Request, placement: Placement) -> Report:
    return _written(request, placement)[0]


def _written(request: Request, placement: Placement) -> tuple[Report, Log]:
    """The report, and the log that the job has read and published through."""
    from lateshard.indexing.writing.job import Job

    outcome = Outcome()
    log = outcome.log(request.index)

    def write() -> Report:
        # A wrong path fails here, before the seconds that Ray and Prefect take to start.
        job = Job(log, request)
        try:
            return (_in_process if _is_small(job, placement) else _on_ray)(job, placement, outcome)
        except BaseException:
            job.discard()
            raise

    with interruptible():
        return outcome.of(write), log


def _is_small(job: "Job", placement: Placement) -> bool:
    if job.request.operation != "upsert" or placement != Placement(progress=placement.progress):
        return False
    return job.size <= SMALL_UPSERT_BYTES


def _in_process(job: "Job", placement: Placement, outcome: Outcome) -> Report:
    worker = Worker(trust_remote_code=job.request.options.trust_remote_code)
    return outcome.run(job, InProcess(worker, Display() if placement.progress else Silent()))


def _on_ray(job: "Job", placement: Placement, outcome: Outcome) -> Report:
    inputs.require_shared(*inputs.locations(job.request))
    with connect(placement.ray_address, wait=False), prefect_session():
        from lateshard.flows.documents import FLOWS, write
        from lateshard.flows.run import with_body

        flow = with_body(
            FLOWS[job.request.operation], lambda **_: write(job.request, placement, outcome, job)
        )
        return flow(**inputs.parameters(job.request, placement))


def _take(kind: type[V], settings: dict[str, Any]) -> V:
    return kind.of(**{name: settings.pop(name) for name in kind.model_fields if name in settings})


class _JustWritten(Log):
    """Opens at the version that a job has left, so that a store which fails next cannot hide its report."""

    def __init__(self, written: Log) -> None:
        super().__init__(written.store)
        self._first: Manifest | None = written.last_seen()[1]

    def head(self) -> Manifest:
        first, self._first = self._first, None
        return first or super().head()


def _opened(request: Request, placement: Placement) -> "Index":
    from lateshard.api.index import Index

    report, log = _written(request, placement)
    for warning in report.warnings:
        logger.warning("%s", warning)
    index = Index(_JustWritten(log), trust_remote_code=request.options.trust_remote_code)
    index.report = report
    return index
