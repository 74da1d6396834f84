"""Checks what a flow is asked to do, and makes its paths mean the same to every worker."""

import os
import sys
from collections.abc import Sequence
from typing import Any, Literal

from lateshard.flows.placement import Placement
from lateshard.flows.shown import is_abridged
from lateshard.indexing.core.errors import InputError
from lateshard.indexing.core.settings import BuildOptions, SourceOptions
from lateshard.indexing.storage.store import Store
from lateshard.indexing.writing.request import Gate, Request

Location = str | os.PathLike[str]
Operation = Literal["build", "sync", "upsert"]


def make_request(
    operation: Operation,
    index: Location,
    sources: Sequence[Location],
    options: BuildOptions,
    gate: Gate,
    has_records: bool = False,
) -> Request:
    if not sources and not has_records:
        raise InputError("Give at least one source: a path, a glob, a URL or, in Python, some records.")
    if is_abridged(sources):
        raise InputError(
            "These sources are the short form in which Prefect shows a long list. Give the whole list, or leave "
            "the run to the `lateshard schedule` command that has it."
        )
    fixed = options.model_dump(exclude_none=True).keys() - {*SourceOptions.model_fields, "trust_remote_code"}
    if fixed and operation != "build":
        raise InputError(f"Changing {', '.join(sorted(fixed))} takes a rebuild. Use `build`.")
    return Request(
        operation=operation,
        index=Store(index).url,
        sources=tuple(map(_absolute, sources)),
        options=options.but(model=_model_path(options.model), splade_model=_model_path(options.splade_model)),
        gate=gate,
        scheduled=_begun_by_schedule(),
    )


def locations(request: Request) -> list[str]:
    return [request.index, *request.sources, *filter(None, [request.gate.queries, request.gate.qrels])]


def require_shared(*urls: str) -> None:
    for url in urls:
        if url.startswith("memory://"):
            raise InputError(
                f"{url} exists in this process only, so Ray's workers cannot see it. Use a folder or object "
                "storage, or fill an index in memory with `lateshard.create` and `upsert`."
            )


def parameters(request: Request, placement: Placement) -> dict[str, Any]:
    """A request as a flow's parameters."""
    return {
        "index": request.index,
        "sources": list(request.sources),
        "options": request.options,
        "gate": request.gate,
        "placement": placement,
    }


def _begun_by_schedule() -> bool:
    """Whether Prefect's scheduler began the flow that is running, or one that it runs within."""
    contexts = sys.modules.get("prefect.context")
    context = contexts.FlowRunContext.get() if contexts else None
    if not context or not context.flow_run:
        return False
    run, client = context.flow_run, context.client
    while not run.auto_scheduled and run.parent_task_run_id:
        parent = client.read_task_run(run.parent_task_run_id).flow_run_id
        if parent is None:
            break
        run = client.read_flow_run(parent)
    return run.auto_scheduled


def _absolute(source: Location) -> str:
    path = os.fspath(source)
    # An empty one, as from an unset shell variable, must not come to mean the working folder.
    return path if "://" in path or not path.strip() else os.path.abspath(os.path.expanduser(path))


def _model_path(name: str | None) -> str | None:
    if not name:
        return name
    path = name.removeprefix("tokens:")
    return name.removesuffix(path) + _absolute(path) if os.path.isdir(os.path.expanduser(path)) else name
