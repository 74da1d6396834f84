"""Entry points that run a Prefect flow on Ray."""

import logging
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal

from lateshard.flows.placement import Placement
from lateshard.flows.session import prefect_session
from lateshard.indexing.errors import InputError
from lateshard.indexing.progress import Display, Silent
from lateshard.indexing.runner import InProcess, Worker
from lateshard.indexing.settings import BuildOptions, SourceOptions
from lateshard.indexing.storage.log import Log
from lateshard.indexing.storage.store import Store
from lateshard.indexing.writing.report import Report
from lateshard.indexing.writing.request import Gate, Request
from lateshard.workers.cluster import connect

if TYPE_CHECKING:
    from lateshard.api.index import Index

logger = logging.getLogger("lateshard")

Location = str | os.PathLike[str]
Operation = Literal["build", "sync", "upsert"]

SMALL_UPSERT_BYTES = 2 << 20
"""Source files up to this size are upserted in process, unless workers are asked for."""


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


def prepare(
    operation: Operation,
    index: Location,
    sources: Sequence[Location | Sequence[Location]],
    settings: dict[str, Any],
) -> tuple[Request, Placement]:
    """Sort a caller's settings into their models, and make paths mean the same to every worker."""
    paths = [path for each in sources for path in ([each] if isinstance(each, str | os.PathLike) else each)]
    if not paths or not all(isinstance(path, str | os.PathLike) for path in paths):
        raise InputError(
            "Give at least one source, as a path, glob or URL. To add records, use `index.upsert`."
        )
    settings = dict(settings)
    placement, gate = (
        kind.of(**{name: settings.pop(name) for name in kind.model_fields if name in settings})
        for kind in (Placement, Gate)
    )
    options = BuildOptions.of(**settings)
    fixed = options.model_dump(exclude_none=True).keys() - {*SourceOptions.model_fields, "trust_remote_code"}
    if fixed and operation != "build":
        raise InputError(f"Changing {', '.join(sorted(fixed))} takes a rebuild. Use `build`.")
    request = Request(
        operation=operation,
        index=Store(index).url,
        sources=tuple(map(_absolute, paths)),
        options=options.but(model=_model_path(options.model), splade_model=_model_path(options.splade_model)),
        gate=gate,
    )
    return request, placement


def run(request: Request, placement: Placement) -> Report:
    from lateshard.indexing.writing.job import Job

    # A wrong path fails here, before the seconds that Ray and Prefect take to start.
    job = Job(Log(Store(request.index)), request)
    small = sum(split.size for split in job.splits) <= SMALL_UPSERT_BYTES
    if request.operation == "upsert" and small and placement == Placement(progress=placement.progress):
        worker = Worker(trust_remote_code=request.options.trust_remote_code)
        return job.run(InProcess(worker, Display() if placement.progress else Silent()))
    job.discard()

    with connect(placement.ray_address, wait=False), prefect_session():
        from lateshard.flows import documents

        flow = {"build": documents.rebuild, "sync": documents.sync, "upsert": documents.upsert}[
            request.operation
        ]
        return flow(request.index, list(request.sources), request.options, request.gate, placement)


def _opened(request: Request, placement: Placement) -> "Index":
    from lateshard.api.index import Index

    report = run(request, placement)
    for warning in report.warnings:
        logger.warning(warning)
    index = Index(Log(Store(request.index)), trust_remote_code=request.options.trust_remote_code)
    index.report = report
    return index


def _absolute(source: Location) -> str:
    path = os.fspath(source)
    return path if "://" in path else os.path.abspath(os.path.expanduser(path))


def _model_path(name: str | None) -> str | None:
    prefix, path = (
        ("tokens:", name.removeprefix("tokens:")) if name and name.startswith("tokens:") else ("", name)
    )
    return prefix + _absolute(path) if path and os.path.isdir(os.path.expanduser(path)) else name
