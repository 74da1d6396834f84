"""The routes that count and list documents."""

from collections.abc import Callable
from typing import Any

import numpy as np
from fastapi import FastAPI, Request, Response

from lateshard.indexing.core.errors import InputError
from lateshard.indexing.filters.syntax import Restriction, within
from lateshard.indexing.search import listing
from lateshard.indexing.search.facets import as_rows, facets
from lateshard.indexing.shards.catalog import ABSENT
from lateshard.indexing.shards.rows import SCHEMA
from lateshard.indexing.sources.document import decode_text
from lateshard.indexing.sources.exporting import as_json_lines
from lateshard.indexing.storage.manifest import SHARD_CHUNKS
from lateshard.serving.engine.index import ServedIndex
from lateshard.serving.engine.service import Caller, Service
from lateshard.serving.http import shapes
from lateshard.serving.http.replies import as_json, json_reply


def add_routes(app: FastAPI, service: Service) -> None:
    async def answer(name: str, request: Request, find: Callable[..., Any], asked: Any) -> Response:
        return json_reply(await read(service, name, request.state.caller, find, asked))

    @app.post("/v1/indexes/{name}/count", response_model=shapes.CountResponse)
    async def count_documents(name: str, body: shapes.CountRequest, request: Request) -> Response:
        return await answer(name, request, _count, body)

    @app.post("/v1/indexes/{name}/facets", response_model=shapes.FacetsResponse)
    async def count_values(name: str, body: shapes.FacetsRequest, request: Request) -> Response:
        """How many documents have each value of a field, most first."""
        return await answer(name, request, values_of, body)

    @app.post("/v1/indexes/{name}/list", response_model=shapes.ListResponse)
    async def list_documents(name: str, body: shapes.ListRequest, request: Request) -> Response:
        """A page of documents. Every page is from the version of the first."""
        return await answer(name, request, _page, body)


async def read(service: Service, name: str, caller: Caller, find: Callable[..., Any], asked: Any) -> bytes:
    return await service.read(
        name, caller, lambda index: as_json(find(index, asked, caller.grant.restriction))
    )


def _count(index: ServedIndex, asked: shapes.CountRequest, restriction: Restriction | None) -> Any:
    snapshot = index.snapshot()
    return {"version": snapshot.version, "count": listing.count(snapshot, within(restriction, asked.filter))}


def values_of(index: ServedIndex, asked: shapes.FacetsRequest, restriction: Restriction | None) -> Any:
    snapshot = index.snapshot()
    found = facets(snapshot, asked.field, within(restriction, asked.filter), asked.limit)
    return {"version": snapshot.version, "facets": as_rows(found)}


def _page(index: ServedIndex, asked: shapes.ListRequest, restriction: Restriction | None) -> Any:
    snapshot = index.snapshot(asked.version)
    passing, first = snapshot.passing(within(restriction, asked.filter)), 0
    if asked.after is not None:
        [last] = snapshot.catalog.locate([asked.after]).tolist()
        if last == ABSENT or not passing[last]:
            raise InputError("`after` is not from a page with this version and filter.")
        first = last + 1
    table = next(listing.batches(snapshot, _following(passing, first)), SCHEMA.empty_table())
    after = table["id"][-1].as_py() if len(table) else None
    if after is not None and not passing[snapshot.catalog.locate([after])[0] + 1 :].any():
        after = None
    if restriction:
        # An earlier version must not show what has been taken from the caller since.
        table = table.filter(index.snapshot().locate(table["id"], restriction) != ABSENT)
    lines = as_json_lines(table, with_outlines=asked.export)
    held = {"lines": decode_text(lines)} if asked.export else {"documents": lines.splitlines()}
    return {"version": snapshot.version, **held, "after": after}


def _following(passing: np.ndarray, first: int) -> np.ndarray:
    """The next few that pass. Finding all the rest for each page would take most of its time."""
    start = first + int(passing[first:].argmax()) if first < len(passing) else first
    return start + np.flatnonzero(passing[start : start + SHARD_CHUNKS])[: listing.BATCH_DOCUMENTS]
