"""Entry points that run a Prefect flow on Ray."""

import logging
from collections.abc import Iterator, Sequence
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
"""Sources up to this size are upserted in process, unless workers are asked for."""


class _Upkeep(Retention):
    trust_remote_code: bool = False


def build(index: Location, *sources: Any, **settings: Any) -> "Index":
    """Build an index, or rebuild one. `index.report` says what was done.

    The sources are files, folders and globs, or else records: a list or a generator of dicts or `Document`s, a
    DataFrame or an Arrow table. The settings are the flags of `lateshard build`, with underscores. `model=None`
    leaves MaxSim out.
    """
    if settings.get("model", "") is None:
        settings["model"] = "none"
    return _write_and_open("build", index, sources, settings)


def sync(index: Location, *sources: Any, **settings: Any) -> "Index":
    """Make an index follow its sources, encoding only what has changed. The arguments are as for `build`."""
    return _write_and_open("sync", index, sources, settings)


def upsert(index: Location, *sources: Any, **settings: Any) -> "Index":
    """Add or replace documents, on Ray if there are many, and remove none. The arguments are as for `build`."""
    return _write_and_open("upsert", index, sources, settings)


def maintain(index: Location, **settings: Any) -> "MaintenanceReport":
    """Retrain if drift calls for it, compact, and collect. The settings are `lateshard maintain`'s flags."""
    parameters = prepare_maintenance(index, settings)
    outcome = Outcome(parameters["index"], "maintain")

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
    paths: Sequence[Location],
    settings: dict[str, Any],
    has_records: bool = False,
) -> tuple[Request, Placement]:
    """Sort a caller's settings into their models."""
    settings = dict(settings)
    placement, gate = _take(Placement, settings), _take(Gate, settings)
    options = BuildOptions.of(**settings)
    return inputs.make_request(operation, index, paths, options, gate, has_records), placement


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


def _written(
    request: Request, placement: Placement, records: Iterator[Any] | None = None
) -> tuple[Report, Log]:
    """The report, and the log that the job has read and published through."""
    from lateshard.indexing.writing.job import Job

    outcome = Outcome.of_request(request)
    log = outcome.log()

    def write() -> Report:
        # A wrong path or record fails here, before the seconds that Ray and Prefect take to start.
        job = Job(log, request, records)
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


def _write_and_open(
    operation: Operation, index: Location, sources: Sequence[Any], settings: dict[str, Any]
) -> "Index":
    from lateshard.api.index import Index
    from lateshard.indexing.sources.records import paths_or_records, peek

    paths, records = paths_or_records(sources)
    if records is not None and operation != "upsert":
        # An empty list, as from a glob that matched nothing, must not stand for an empty corpus.
        first, records = peek(records)
        records = None if first is None else records
    request, placement = prepare(operation, index, paths, settings, has_records=records is not None)
    report, log = _written(request, placement, records)
    for warning in report.warnings:
        logger.warning("%s", warning)
    opened = Index(_JustWritten(log), trust_remote_code=request.options.trust_remote_code)
    opened.report = report
    return opened
