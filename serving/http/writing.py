"""The routes that change documents. They lie under `/documents`, where the guard asks for the right to write."""

from collections.abc import Callable
from typing import Any

from fastapi import FastAPI, Request, Response

from lateshard.indexing.writing.report import EraseReport, Report
from lateshard.serving.engine.index import ServedIndex
from lateshard.serving.engine.service import Service
from lateshard.serving.http import shapes
from lateshard.serving.http.reading import ONE_DOCUMENT
from lateshard.serving.http.replies import reply

_DOCUMENTS = "/v1/indexes/{name}/documents"
_WRITE_KEY: dict[str, Any] = {"security": [{"key": []}]}


def add_routes(app: FastAPI, service: Service) -> None:
    async def write(name: str, request: Request, method: Callable[..., Any], *change: Any) -> Response:
        return reply(dict(await service.write(name, request.state.caller, method, *change)))

    @app.post(_DOCUMENTS, response_model=Report, openapi_extra=_WRITE_KEY)
    async def upsert_documents(name: str, body: shapes.UpsertRequest, request: Request) -> Response:
        """Add or replace documents, as one new version."""
        return await write(name, request, ServedIndex.upsert, body.documents)

    @app.post(f"{_DOCUMENTS}/delete", response_model=Report, openapi_extra=_WRITE_KEY)
    async def delete_documents(name: str, body: shapes.DeleteRequest, request: Request) -> Response:
        """Delete documents, as one new version. An unknown id is no error."""
        return await write(name, request, ServedIndex.delete, body.ids, body.filter)

    @app.post(f"{_DOCUMENTS}/metadata", response_model=Report, openapi_extra=_WRITE_KEY)
    async def update_metadata(name: str, body: shapes.UpdateRequest, request: Request) -> Response:
        """Set or remove some documents' fields, as one new version."""
        return await write(
            name, request, ServedIndex.update_metadata, body.ids, body.filter, body.set, body.unset
        )

    @app.post(f"{_DOCUMENTS}/erase", response_model=EraseReport, openapi_extra=_WRITE_KEY)
    async def erase_documents(name: str, body: shapes.DeleteRequest, request: Request) -> Response:
        """Remove every trace of some documents. Earlier versions of the index can no longer be restored."""
        return await write(name, request, ServedIndex.erase, body.ids, body.filter)

    @app.delete(ONE_DOCUMENT, response_model=Report, openapi_extra=_WRITE_KEY)
    async def delete_document(name: str, id: str, request: Request) -> Response:
        """An unknown id is no error."""
        return await write(name, request, ServedIndex.delete, [id], None)
