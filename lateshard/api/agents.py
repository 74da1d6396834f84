"""The MCP server over stdio, for an index in a store or on a server."""

import asyncio
import os
from dataclasses import asdict
from typing import Any

from mcp.server.stdio import stdio_server

import lateshard
from lateshard.indexing.core.errors import NotFoundError
from lateshard.indexing.search.facets import as_rows
from lateshard.indexing.search.options import SearchOptions
from lateshard.indexing.storage.store import Store
from lateshard.serving.http.api_keys import API_KEY
from lateshard.serving.http.replies import as_json
from lateshard.serving.tools import tool_server


class _Opened:
    def __init__(self, location: str, name: str | None, trust_remote_code: bool) -> None:
        self._index: Any
        if location.startswith(("http://", "https://")):
            self._index = lateshard.connect(location, name, os.environ.get(API_KEY))
            self.names = [self._index.name]
        else:
            self._index = lateshard.open(location, trust_remote_code=trust_remote_code)
            self.names = [name or Store(location).name]

    async def search(self, index: str, query: str, options: SearchOptions) -> bytes:
        given = {name: getattr(options, name) for name in options.model_fields_set}
        return as_json((await self._call("search", query, **given)).to_json())

    async def get(self, index: str, id: str) -> bytes:
        if document := await self._call("get", id):
            return as_json(asdict(document))
        raise NotFoundError(f"The index {index} has no document with the id {id!r:.200}.")

    async def facets(self, index: str, field: str, filter: Any, limit: int) -> bytes:
        return as_json({"facets": as_rows(await self._call("facets", field, filter, limit))})

    async def _call(self, method: str, *arguments: Any, **named: Any) -> Any:
        def on_the_newest_version() -> Any:
            if isinstance(self._index, lateshard.Index):
                self._index.refresh()
            return getattr(self._index, method)(*arguments, **named)

        return await asyncio.to_thread(on_the_newest_version)


def serve_stdio(location: str, name: str | None, trust_remote_code: bool) -> None:
    """Until the client closes stdin."""
    server = tool_server(_Opened(location, name, trust_remote_code))

    async def run() -> None:
        async with stdio_server() as (reading, writing):
            await server.run(reading, writing, server.create_initialization_options())

    asyncio.run(run())
