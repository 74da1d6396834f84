"""An index that `lateshard serve` holds, used over HTTP."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import wraps
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, Self

import httpx

from lateshard.api import calls
from lateshard.api.calls import IndexCalls, Page, Steps, T
from lateshard.api.endpoint import Call, Endpoint

if TYPE_CHECKING:
    from lateshard.indexing.sources.document import Document
    from lateshard.indexing.sources.exporting import Destination

P = ParamSpec("P")


def connect(
    url: str,
    name: str | None = None,
    api_key: str | None = None,
    write_key: str | None = None,
    *,
    timeout: float = 300,
) -> "RemoteIndex":
    """Use a served index. `name` may be left out if the server has only one. `timeout` is in seconds.

    A token is given as `api_key`.
    """
    return RemoteIndex(Endpoint(url, api_key, write_key, timeout), name)


def _blocking(
    steps: Callable[Concatenate[IndexCalls, P], Steps[T]],
) -> "Callable[Concatenate[RemoteIndex, P], T]":
    @wraps(steps, assigned=("__name__", "__doc__"))
    def method(index: "RemoteIndex", /, *arguments: P.args, **named: P.kwargs) -> T:
        return index._run(steps(index._calls, *arguments, **named))

    return method


class RemoteIndex:
    """Like `Index`, but always at the version that the server has reached. Threads may share it."""

    def __init__(self, endpoint: Endpoint, name: str | None) -> None:
        self._endpoint = endpoint
        self._http = httpx.Client(**endpoint.client_options)
        try:
            self.name = self._run(calls.choose_index(endpoint.url, name))
        except BaseException:
            self.close()
            raise
        self._calls = IndexCalls(self.name)

    def __repr__(self) -> str:
        return f"<RemoteIndex {self.name} at {self._endpoint.url}>"

    def __len__(self) -> int:
        return self.info()["documents"]

    def __bool__(self) -> bool:
        return True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._http.close()

    @property
    def version(self) -> int:
        return self.info()["version"]

    info = _blocking(IndexCalls.info)
    status = _blocking(IndexCalls.status)
    search = _blocking(IndexCalls.search)
    search_many = _blocking(IndexCalls.search_many)
    get = _blocking(IndexCalls.get)
    count = _blocking(IndexCalls.count)
    facets = _blocking(IndexCalls.facets)
    upsert = _blocking(IndexCalls.upsert)
    delete = _blocking(IndexCalls.delete)
    update_metadata = _blocking(IndexCalls.update_metadata)
    erase = _blocking(IndexCalls.erase)

    def documents(self, filter: Any = None) -> Iterator["Document"]:
        """As `Index.documents`, a page at a time."""
        return (document for page in self._pages(filter) for document in calls.documents_in(page))

    def export(self, to: "Destination", filter: Any = None) -> int:
        """As `Index.export`."""
        from lateshard.indexing.sources.exporting import opened

        pages, count = self._pages(filter, export=True), 0
        with opened(to) as file:
            for page in pages:
                file.write(page["lines"].encode())
                count += page["lines"].count("\n")
        return count

    def _pages(self, filter: Any, export: bool = False) -> Iterator[Page]:
        """The first is fetched now, which fixes the version."""

        def from_on(page: Page | None) -> Iterator[Page]:
            while page:
                yield page
                page = self._run(self._calls.page(filter, page, export))

        return from_on(self._run(self._calls.page(filter, None, export)))

    def _run(self, steps: Steps[T]) -> T:
        is_done, value = calls.advance(steps, None)
        while not is_done:
            is_done, value = calls.advance(steps, self._answer(value))
        return value

    def _answer(self, asked: Call | list[Steps[Any]]) -> Any:
        if isinstance(asked, list):
            with ThreadPoolExecutor(calls.PARALLEL_SEARCHES) as pool:
                return list(pool.map(self._run, asked))
        try:
            return self._endpoint.answer(asked, self._http.request(**self._endpoint.request(asked)))
        except httpx.RequestError as error:
            return self._endpoint.answer(asked, error)
