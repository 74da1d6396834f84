"""The routes that count and list documents."""

from typing import Any

import numpy as np
from fastapi import FastAPI, Request, Response

from lateshard.indexing.core.errors import InputError
from lateshard.indexing.search import listing
from lateshard.indexing.search.facets import facets
from lateshard.indexing.search.snapshot import Snapshot
from lateshard.indexing.shards.catalog import ABSENT
from lateshard.indexing.sources.document import decode_text
from lateshard.serving.engine.service import Service
from lateshard.serving.http import shapes
from lateshard.serving.http.replies import as_json, json_reply


def add_routes(app: FastAPI, service: Service) -> None:
    @app.post("/v1/indexes/{name}/count", response_model=shapes.CountResponse)
    async def count_documents(name: str, body: shapes.CountRequest, request: Request) -> Response:
        def find(snapshot: Snapshot) -> dict[str, Any]:
            return {"version": snapshot.version, "count": listing.count(snapshot, body.filter)}

        return json_reply(await service.read(name, None, find, request.state.room, as_json))

    @app.post("/v1/indexes/{name}/facets", response_model=shapes.FacetsResponse)
    async def count_values(name: str, body: shapes.FacetsRequest, request: Request) -> Response:
        """How many documents have each value of a field, most first."""

        def find(snapshot: Snapshot) -> dict[str, Any]:
            found = facets(snapshot, body.field, body.filter, body.limit).items()
            return {
                "version": snapshot.version,
                "facets": [{"value": value, "count": n} for value, n in found],
            }

        return json_reply(await service.read(name, None, find, request.state.room, as_json))

    @app.post("/v1/indexes/{name}/list", response_model=shapes.ListResponse)
    async def list_documents(name: str, body: shapes.ListRequest, request: Request) -> Response:
        """A page of documents. Every page is from the version of the first."""
        return json_reply(
            await service.read(
                name, body.version, lambda each: _page(each, body), request.state.room, as_json
            )
        )


def _page(snapshot: Snapshot, asked: shapes.ListRequest) -> dict[str, Any]:
    passing, first = snapshot.passing(asked.filter), 0
    if asked.after is not None:
        [last] = snapshot.catalog.locate([asked.after]).tolist()
        if last == ABSENT or not passing[last]:
            raise InputError("`after` is not from a page with this version and filter.")
        first = last + 1
    following = first + np.flatnonzero(passing[first:])[: listing.BATCH_DOCUMENTS + 1]
    table = next(listing.batches(snapshot, following), None)
    columns = [table[name].to_pylist() for name in ("id", "text", "title", "metadata")] if table else []
    documents = [
        {"id": id, "text": decode_text(text), "title": decode_text(title), "metadata": metadata}
        for id, text, title, metadata in zip(*columns, strict=True)
    ]
    after = documents[-1]["id"] if len(documents) < len(following) else None
    return {"version": snapshot.version, "documents": documents, "after": after}
