"""The HTTP interface, as a plain ASGI app."""

import asyncio
import mimetypes
from importlib.metadata import version
from importlib.resources import files
from typing import Any

from fastapi import FastAPI, Request, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from starlette.exceptions import HTTPException
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp

from lateshard.indexing.core.errors import ClusterError, NotFoundError
from lateshard.serving.engine.service import Service
from lateshard.serving.http import agents, compatible, listing, reading, shapes, writing
from lateshard.serving.http.access_log import AccessLog
from lateshard.serving.http.api_keys import ApiKeys
from lateshard.serving.http.guard import Guard
from lateshard.serving.http.replies import error_reply, reply
from lateshard.serving.http.strict import StrictRoute

_PAGE_HEADERS = {
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "referrer-policy": "no-referrer",
}
_ERRORS: dict[int | str, dict[str, Any]] = {
    "4XX": {"model": shapes.ErrorResponse, "description": "The request is wrong, too large or not allowed."},
    "5XX": {"model": shapes.ErrorResponse, "description": "After a 503, try again."},
}
_NO_KEY: dict[str, Any] = {"security": []}


def build_asgi(
    service: Service, keys: ApiKeys, shares_port: bool = False, access_log: AccessLog | None = None
) -> ASGIApp:
    app = FastAPI(
        title="lateshard",
        version=version("lateshard"),
        docs_url=None,  # Both pages load their scripts from a CDN.
        redoc_url=None,
        redirect_slashes=False,
        responses=_ERRORS,
        exception_handlers={HTTPException: _no_route},
        generate_unique_id_function=lambda route: route.name,
    )
    app.router.route_class = StrictRoute
    for routes in (reading, writing, listing, compatible, agents):
        routes.add_routes(app, service)
    _add_operations(app, service)
    _add_page(app)

    schema = app.openapi()  # Made once: the app serves this same object.
    schema["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
    schema["security"] = [{"key": []}] if keys.are_needed else []
    return Guard(app, service, keys, shares_port, access_log)


def _add_operations(app: FastAPI, service: Service) -> None:
    @app.get("/healthz", response_model=shapes.Probe, openapi_extra=_NO_KEY)
    async def health() -> Response:
        return reply({"status": "alive"})

    @app.get("/readyz", response_model=shapes.Probe, openapi_extra=_NO_KEY)
    async def readiness() -> Response:
        """Whether every index can be searched now."""
        if not all(index.can_answer for index in service.indexes.values()):
            raise ClusterError("A partition is not answering. The server's log says which.")
        return reply({"status": "ready"})

    @app.get("/metrics", response_class=PlainTextResponse, responses=_json_errors())
    async def metrics() -> Response:
        """Every replica's metrics, for Prometheus."""
        return Response(await asyncio.to_thread(service.exposition), media_type=CONTENT_TYPE_PLAIN_0_0_4)


def _add_page(app: FastAPI) -> None:
    folder = files("lateshard.serving.http") / "page"
    contents = {file.name: file.read_bytes() for file in folder.iterdir() if file.is_file()}
    types = mimetypes.MimeTypes()  # Python's own table, whatever the system's says of .js.

    @app.get("/page/{name}", include_in_schema=False)
    async def page_file(name: str) -> Response:
        if name not in contents:
            raise NotFoundError(f"The search page has no file {name!r:.200}.")
        return Response(contents[name], headers=_PAGE_HEADERS, media_type=types.guess_type(name)[0])

    @app.get("/", include_in_schema=False)
    async def page() -> Response:
        return await page_file("index.html")


def _json_errors() -> dict[int | str, dict[str, Any]]:
    """FastAPI would give errors the media type of the route's success."""
    content = {"application/json": {"schema": {"$ref": "#/components/schemas/ErrorResponse"}}}
    return {
        status: {"description": error["description"], "content": content} for status, error in _ERRORS.items()
    }


async def _no_route(_: Request, error: HTTPException) -> Response:
    error.detail = f"{error.detail}. /openapi.json lists the routes."
    return error_reply(error)
