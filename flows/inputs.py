"""Checks what a flow is asked to do, and makes its paths mean the same to every worker."""

import os
import re
from collections.abc import Sequence
from typing import Any, Literal

from lateshard.flows.placement import Placement
from lateshard.indexing.errors import InputError
from lateshard.indexing.settings import BuildOptions, SourceOptions
from lateshard.indexing.storage.store import Store
from lateshard.indexing.writing.request import Gate, Request

Location = str | os.PathLike[str]
Operation = Literal["build", "sync", "upsert"]


def make_request(
    operation: Operation, index: Location, sources: Sequence[Location], options: BuildOptions, gate: Gate
) -> Request:
    if not sources or not all(isinstance(path, str | os.PathLike) for path in sources):
        raise InputError(
            "Give at least one source, as a path, glob or URL. To add records, use `index.upsert`."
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


def public(url: str) -> str:
    """A URL without its credentials. Azure's `container@account` is none, but on the web a lone name is."""
    from lateshard.indexing.corpus.files import without_secrets  # It imports Arrow.

    return re.sub(r"(https?://)[^\s/]*@", r"\1", without_secrets(url))


def parameters(request: Request, placement: Placement) -> dict[str, Any]:
    """A request as a flow's parameters. Prefect stores and shows these, so they hold no credentials."""
    gate = request.gate
    return {
        "index": request.index,
        "sources": [public(source) for source in request.sources],
        "options": request.options,
        "gate": gate.but(
            queries=gate.queries and public(gate.queries), qrels=gate.qrels and public(gate.qrels)
        ),
        "placement": placement,
    }


def _absolute(source: Location) -> str:
    path = os.fspath(source)
    # An empty one, as from an unset shell variable, must not come to mean the working folder.
    return path if "://" in path or not path.strip() else os.path.abspath(os.path.expanduser(path))


def _model_path(name: str | None) -> str | None:
    if not name:
        return name
    path = name.removeprefix("tokens:")
    return name.removesuffix(path) + _absolute(path) if os.path.isdir(os.path.expanduser(path)) else name
