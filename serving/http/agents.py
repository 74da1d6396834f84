"""The MCP route. It keeps no session, so any replica answers, each time within the key or token that was sent."""

import asyncio
from importlib import import_module
from typing import Any

from fastapi import FastAPI, Request, Response
from starlette.types import Receive, Scope, Send

from lateshard.indexing.search.options import SearchOptions
from lateshard.serving.engine.service import Caller, ClientSearch, Service
from lateshard.serving.http import listing, shapes
from lateshard.serving.http.reading import hits_as_json
from lateshard.serving.http.replies import as_json


def add_routes(app: FastAPI, service: Service) -> None:
    @app.post("/mcp", include_in_schema=False)
    async def mcp(request: Request) -> Response:
        # The SDK takes a second to import, which no other request should wait for.
        await asyncio.to_thread(import_module, "lateshard.serving.tools")
        return _Exchange(_Served(service, request.state.caller))


class _Served:
    def __init__(self, service: Service, caller: Caller) -> None:
        self._service = service
        self._caller = caller
        self.names = service.names(caller.grant)

    async def search(self, index: str, query: str, options: SearchOptions) -> bytes:
        asked = ClientSearch(options, query, None, None, None)
        return await self._service.search(index, asked, self._caller, hits_as_json)

    async def get(self, index: str, id: str) -> bytes:
        return await self._service.get(index, id, self._caller, as_json)

    async def facets(self, index: str, field: str, filter: Any, limit: int) -> bytes:
        asked = shapes.FacetsRequest(field=field, filter=filter, limit=limit)
        return await listing.read(self._service, index, self._caller, listing.values_of, asked)


class _Exchange(Response):
    """The SDK reads the request and writes the reply."""

    def __init__(self, reader: _Served) -> None:
        super().__init__()
        self._reader = reader

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        from mcp.server.streamable_http_manager import StreamableHTTPSessionManager

        from lateshard.serving.tools import tool_server

        manager = StreamableHTTPSessionManager(tool_server(self._reader), json_response=True, stateless=True)
        async with manager.run():
            await manager.handle_request(scope, receive, send)
