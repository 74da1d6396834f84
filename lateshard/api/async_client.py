"""An index that `lateshard serve` holds, used from asyncio."""

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine
from functools import wraps
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, Self

import httpx

from lateshard.api import calls
from lateshard.api.calls import IndexCalls, Steps, T
from lateshard.api.endpoint import Call, Endpoint

if TYPE_CHECKING:
    from lateshard.indexing.sources.document import Document
    from lateshard.indexing.sources.exporting import Destination

P = ParamSpec("P")


async def connect_async(
    url: str,
    name: str | None = None,
    api_key: str | None = None,
    write_key: str | None = None,
    *,
    timeout: float = 300,
) -> "AsyncRemoteIndex":
    """As `connect`."""
    index = AsyncRemoteIndex(Endpoint(url, api_key, write_key, timeout))
    try:
        index.name = await index._run(calls.choose_index(index._endpoint.url, name))
    except BaseException:
        await index.close()
        raise
    return index


def _awaited(
    steps: Callable[Concatenate[IndexCalls, P], Steps[T]],
) -> "Callable[Concatenate[AsyncRemoteIndex, P], Coroutine[Any, Any, T]]":
    @wraps(steps, assigned=("__name__", "__doc__"))
    async def method(index: "AsyncRemoteIndex", /, *arguments: P.args, **named: P.kwargs) -> T:
        return await index._run(steps(IndexCalls(index.name), *arguments, **named))

    return method


class AsyncRemoteIndex:
    """Like `RemoteIndex`, with each call awaited. The tasks of one event loop may share it."""

    name: str

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._http = httpx.AsyncClient(**endpoint.client_options)

    def __repr__(self) -> str:
        return f"<AsyncRemoteIndex {self.name} at {self._endpoint.url}>"

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._http.aclose()

    info = _awaited(IndexCalls.info)
    status = _awaited(IndexCalls.status)
    search = _awaited(IndexCalls.search)
    search_many = _awaited(IndexCalls.search_many)
    get = _awaited(IndexCalls.get)
    count = _awaited(IndexCalls.count)
    facets = _awaited(IndexCalls.facets)
    upsert = _awaited(IndexCalls.upsert)
    delete = _awaited(IndexCalls.delete)
    update_metadata = _awaited(IndexCalls.update_metadata)
    erase = _awaited(IndexCalls.erase)

    async def documents(self, filter: Any = None) -> AsyncIterator["Document"]:
        """As `Index.documents`, for `async for`."""
        page = None
        while page := await self._run(IndexCalls(self.name).page(filter, page)):
            for document in calls.documents_in(page):
                yield document

    async def export(self, to: "Destination", filter: Any = None) -> int:
        """As `Index.export`."""
        from lateshard.indexing.sources.exporting import opened

        page, count = await self._run(IndexCalls(self.name).page(filter, None, export=True)), 0
        with opened(to) as file:
            while page:
                await asyncio.to_thread(file.write, page["lines"].encode())
                count += page["lines"].count("\n")
                page = await self._run(IndexCalls(self.name).page(filter, page, export=True))
        return count

    async def _run(self, steps: Steps[T]) -> T:
        is_done, value = calls.advance(steps, None)
        while not is_done:
            is_done, value = calls.advance(steps, await self._answer(value))
        return value

    async def _answer(self, asked: Call | list[Steps[Any]]) -> Any:
        if isinstance(asked, list):
            return await self._side_by_side(asked)
        try:
            return self._endpoint.answer(asked, await self._http.request(**self._endpoint.request(asked)))
        except httpx.RequestError as error:
            return self._endpoint.answer(asked, error)

    async def _side_by_side(self, several: list[Steps[T]]) -> list[T]:
        turns = asyncio.Semaphore(calls.PARALLEL_SEARCHES)

        async def in_turn(steps: Steps[T]) -> T:
            async with turns:
                return await self._run(steps)

        tasks = [asyncio.create_task(in_turn(steps)) for steps in several]
        try:
            return await asyncio.gather(*tasks)
        finally:
            for task in tasks:
                task.cancel()
