"""The tools of the MCP server, whatever they read from and whichever transport carries them."""

from functools import cache
from importlib.metadata import version
from typing import Any, Protocol

from mcp import types
from mcp.server.lowlevel import Server
from pydantic import Field

from lateshard.indexing.core.errors import InputError, LateshardError
from lateshard.indexing.core.values import Value
from lateshard.indexing.modes.registry import ModeOrHybrid
from lateshard.indexing.search.options import MAX_CONTEXT, MAX_MUST_TERMS, SearchOptions

_VERSION = version("lateshard")
MOST_HITS = 100
MOST_VALUES = 1000
"""An answer goes into a model's context."""


class ToolReader(Protocol):
    """Each answer is JSON, shaped as over HTTP."""

    names: list[str]

    async def search(self, index: str, query: str, options: SearchOptions) -> bytes: ...

    async def get(self, index: str, id: str) -> bytes: ...

    async def facets(self, index: str, field: str, filter: Any, limit: int) -> bytes: ...


class _Tool(Value):
    index: str | None = None

    async def run(self, reader: ToolReader, index: str) -> bytes:
        raise NotImplementedError


class _Filtered(_Tool):
    filter: dict[str, Any] | str | None = Field(
        default=None,
        description='On metadata, such as {"topic": "billing", "year": {"$gte": 2024}}. The operators are $eq, $ne, '
        "$gt, $gte, $lt, $lte, $in, $nin and $exists, and $and and $or join filters.",
    )


class _Search(_Filtered):
    """Find the passages that best answer a question. Each hit is a document's best passage, with its id."""

    query: str = Field(description="A question, or a few words.")
    k: int = Field(default=5, ge=1, le=MOST_HITS, description="How many hits.")
    offset: int = Field(default=0, ge=0, description="Skip so many hits, for the next page.")
    mode: ModeOrHybrid | None = Field(default=None, description="bm25 suits exact names and codes.")
    must: list[str] = Field(
        default_factory=list, max_length=MAX_MUST_TERMS, description="Words that each hit must hold."
    )
    context: int = Field(default=0, ge=0, le=MAX_CONTEXT, description="Add so many passages on each side.")

    async def run(self, reader: ToolReader, index: str) -> bytes:
        options = {name: value for name, value in self if name in SearchOptions.model_fields}
        return await reader.search(index, self.query, SearchOptions.of(**options))


class _Get(_Tool):
    """Read a whole document, with its title and metadata."""

    id: str = Field(description="As a hit gives it.")

    async def run(self, reader: ToolReader, index: str) -> bytes:
        return await reader.get(index, self.id)


class _Facets(_Filtered):
    """List the values of a metadata field, with how many documents have each. Use it to choose a filter."""

    field: str = Field(max_length=1024)
    limit: int = Field(default=20, ge=1, le=MOST_VALUES, description="How many values, most common first.")

    async def run(self, reader: ToolReader, index: str) -> bytes:
        return await reader.facets(index, self.field, self.filter, self.limit)


TOOLS: dict[str, type[_Tool]] = {"search": _Search, "get": _Get, "facets": _Facets}


def tool_server(reader: ToolReader) -> Server:
    async def list_tools(_context: Any, _parameters: Any) -> types.ListToolsResult:
        return types.ListToolsResult(tools=[_described(name, reader.names) for name in TOOLS])

    async def call_tool(_context: Any, call: types.CallToolRequestParams) -> types.CallToolResult:
        try:
            text, is_error = (await _run(reader, call.name, call.arguments or {})).decode(), False
        except LateshardError as error:
            text, is_error = str(error), True
        return types.CallToolResult(content=[types.TextContent(type="text", text=text)], is_error=is_error)

    return Server("lateshard", version=_VERSION, on_list_tools=list_tools, on_call_tool=call_tool)


def _described(name: str, indexes: list[str]) -> types.Tool:
    schema: dict[str, Any] = _schema(name) | {"title": name}
    schema["properties"] = schema["properties"] | {"index": {"type": "string", "enum": indexes}}
    schema["required"] = schema["required"] + ["index"] * (len(indexes) > 1)
    hints = types.ToolAnnotations(read_only_hint=True, open_world_hint=False)
    return types.Tool(name=name, description=TOOLS[name].__doc__, input_schema=schema, annotations=hints)


@cache
def _schema(name: str) -> dict[str, Any]:
    return TOOLS[name].model_json_schema()


async def _run(reader: ToolReader, name: str, arguments: dict[str, Any]) -> bytes:
    if name not in TOOLS:
        raise InputError(f"There is no tool {name!r:.200}. Choose one of: {', '.join(TOOLS)}.")
    if unknown := arguments.keys() - TOOLS[name].model_fields.keys():
        raise InputError(
            f"{name} takes no {unknown.pop()!r:.200}, but only: {', '.join(TOOLS[name].model_fields)}."
        )
    tool = TOOLS[name].of(**arguments)
    index = reader.names[0] if tool.index is None and len(reader.names) == 1 else tool.index
    if index is None or index not in reader.names:
        raise InputError(f"As `index`, give one of: {', '.join(reader.names)}.")
    return await tool.run(reader, index)
