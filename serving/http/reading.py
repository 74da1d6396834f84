"""The routes that search, give one document, and describe an index."""

from typing import Any

from fastapi import FastAPI, Request, Response
from starlette.convertors import PathConvertor, register_url_convertor

from lateshard.indexing.modes.summary import summarize
from lateshard.indexing.search.hit import Hits
from lateshard.indexing.search.listing import summary_within
from lateshard.indexing.sources.document import Document
from lateshard.indexing.storage.runs import Status
from lateshard.serving.engine.index import ServedIndex
from lateshard.serving.engine.service import Caller, Service
from lateshard.serving.http import shapes
from lateshard.serving.http.replies import as_json, json_reply, reply

ONE_DOCUMENT = "/v1/indexes/{name}/documents/{id:any_text}"


class _AnyText(PathConvertor):
    regex = r"[\s\S]+"  # Starlette's own pattern drops a final newline, and would name another document.


register_url_convertor("any_text", _AnyText())


def add_routes(app: FastAPI, service: Service) -> None:
    async def info(name: str, caller: Caller) -> Any:
        if restriction := caller.grant.restriction:
            return await service.read(
                name,
                caller,
                lambda index: as_json({"name": name, **summary_within(index.snapshot(), restriction)}),
            )
        return {"name": name, **summarize(service.index(name, caller.grant).loaded.catalog.manifest)}

    @app.post("/v1/indexes/{name}/search", response_model=shapes.SearchResponse)
    async def search(name: str, body: shapes.SearchRequest, request: Request) -> Response:
        """Search by `query`, or by your own token `vectors` or `sparse` weights."""
        return json_reply(await service.search(name, body.asked(), request.state.caller, hits_as_json))

    @app.get("/v1/indexes", response_model=shapes.IndexList)
    async def list_indexes(request: Request) -> Response:
        caller = request.state.caller
        return reply({"indexes": [await info(name, caller) for name in service.names(caller.grant)]})

    @app.get("/v1/indexes/{name}", response_model=shapes.IndexInfo)
    async def get_index(name: str, request: Request) -> Response:
        return reply(await info(name, request.state.caller))

    @app.get("/v1/indexes/{name}/status", response_model=Status)
    async def get_status(name: str, request: Request) -> Response:
        """The index's age, and how its recent runs ended."""

        def render(index: ServedIndex) -> bytes:
            request.state.caller.grant.require_whole_index("The status")
            return as_json(index.status().model_dump())

        return json_reply(await service.read(name, request.state.caller, render))

    @app.get(ONE_DOCUMENT, response_model=Document)
    async def get_document(name: str, id: str, request: Request) -> Response:
        return json_reply(await service.get(name, id, request.state.caller, as_json))


def hits_as_json(hits: Hits) -> bytes:
    return as_json(hits.to_json())
