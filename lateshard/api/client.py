"""An index that `lateshard serve` holds, used over HTTP. Searching it loads neither NumPy nor Arrow."""

import json
import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any, Self
from urllib.parse import quote

import httpx

from lateshard.indexing.core import errors
from lateshard.indexing.core.errors import (
    ClusterError,
    ConflictError,
    InputError,
    LateshardError,
    NotFoundError,
)
from lateshard.indexing.search.hit import Hit, Hits
from lateshard.indexing.search.options import DEFAULT_K, SearchOptions
from lateshard.indexing.writing.report import Report

if TYPE_CHECKING:
    from lateshard.indexing.sources.document import Document

logger = logging.getLogger("lateshard")

PARALLEL_SEARCHES = 8
"""Enough for the server to encode them in a batch, and far fewer than would fill its queue."""
ROUNDS_FOR_ONE_VERSION = 10
CONNECT_SECONDS = 10
IDLE_SECONDS = 2
"""Less than servers and proxies keep an idle connection, so no request goes out on one that is closing."""

_ERRORS = {name: kind for name, kind in vars(errors).items() if isinstance(kind, type)}
_ERRORS |= {"AuthError": InputError, "BusyError": ClusterError}


def connect(
    url: str,
    name: str | None = None,
    api_key: str | None = None,
    write_key: str | None = None,
    *,
    timeout: float = 300,
) -> "RemoteIndex":
    """Use a served index. `name` may be left out if the server has only one. `timeout` is in seconds."""
    server = _Server(url, api_key, write_key, timeout)
    try:
        names = [index["name"] for index in server.call("GET", "/v1/indexes")["indexes"]]
        if name is None and len(names) > 1:
            raise InputError(f"{server.url} has several indexes. As `name`, give one of: {', '.join(names)}.")
        if name is not None and name not in names:
            raise NotFoundError(
                f"{server.url} has no index {name!r:.200}. Choose one of: {', '.join(names)}."
            )
    except BaseException:
        server.close()
        raise
    return RemoteIndex(server, name or names[0])


class RemoteIndex:
    """Like `Index`, but always at the version that the server has reached. Threads may share it."""

    def __init__(self, server: "_Server", name: str) -> None:
        self.name = name
        self._server = server
        self._path = f"/v1/indexes/{_segment(name)}"

    def __repr__(self) -> str:
        return f"<RemoteIndex {self.name} at {self._server.url}>"

    def __len__(self) -> int:
        return self.info()["documents"]

    def __bool__(self) -> bool:
        return True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._server.close()

    @property
    def version(self) -> int:
        return self.info()["version"]

    def info(self) -> dict[str, Any]:
        return self._server.call("GET", self._path)

    def search(
        self,
        query: str | None = None,
        k: int = DEFAULT_K,
        *,
        vectors: Any = None,
        token_ids: Any = None,
        sparse: Mapping[int, float] | None = None,
        **options: Any,
    ) -> Hits:
        """As `Index.search`."""
        chosen = SearchOptions.of(k=k, **options)
        request = {name: getattr(chosen, name) for name in chosen.model_fields_set}
        request |= {"query": query, "vectors": _listed(vectors), "sparse": sparse}
        if token_ids is not None:
            request["token_ids"] = _listed(token_ids)
        try:
            body = json.dumps(request, allow_nan=False).encode()
        except (TypeError, ValueError, RecursionError):
            body = _unusual_json(request)
        answer = self._server.call("POST", f"{self._path}/search", body)
        return Hits([Hit.from_json(hit) for hit in answer["hits"]], answer["version"], answer["mode"])

    def search_many(self, queries: Sequence[str], k: int = DEFAULT_K, **options: Any) -> list[Hits]:
        """As `search`, several at a time, all on one version: answers from an older one are asked for again."""
        if isinstance(queries, str):
            raise InputError("Give a list of queries, or call `search` with this one.")
        texts, answers = list(queries), dict[int, Hits]()
        behind = list(range(len(texts)))
        with ThreadPoolExecutor(PARALLEL_SEARCHES) as pool:
            for _ in range(ROUNDS_FOR_ONE_VERSION):
                found = pool.map(lambda place: self.search(texts[place], k, **options), behind)
                answers.update(zip(behind, found, strict=True))
                newest = max((hits.version for hits in answers.values()), default=0)
                behind = [place for place, hits in answers.items() if hits.version < newest]
                if not behind:
                    return list(answers.values())
        raise ConflictError("The index keeps changing between these queries. Send fewer, or call `search`.")

    def get(self, id: str) -> "Document | None":
        from lateshard.indexing.sources.document import Document

        if not _can_exist(str(id)):
            return None
        try:
            return Document(**self._server.call("GET", f"{self._path}/documents/{_segment(str(id))}"))
        except NotFoundError:
            self.info()  # Raises if it is the index that has gone.
            return None

    def upsert(self, documents: Iterable["Mapping[str, Any] | Document"]) -> Report:
        """Add documents, or replace those with the same ids, as one new version."""
        from lateshard.indexing.sources.jsontext import canonical_json
        from lateshard.indexing.sources.parquet_rows import without_nulls
        from lateshard.indexing.sources.records import TableRow, each_record

        records = (
            without_nulls(each) if isinstance(each, TableRow) else each for each in each_record(documents)
        )
        body = canonical_json({"documents": [_with_lists(record) for record in records]})
        return self._write("documents", body)

    def delete(self, ids: Iterable[str] | None = None, *, filter: Any = None) -> Report:
        """As `Index.delete`."""
        return self._write("documents/delete", _about(ids, filter))

    def update_metadata(
        self,
        ids: Iterable[str] | None = None,
        *,
        filter: Any = None,
        set: Mapping[str, Any] | None = None,
        unset: Iterable[str] | None = None,
    ) -> Report:
        """As `Index.update_metadata`."""
        return self._write("documents/metadata", _about(ids, filter, set=set, unset=unset))

    def count(self, filter: Any = None) -> int:
        return self._server.call("POST", f"{self._path}/count", _about(None, filter))["count"]

    def facets(self, field: str, filter: Any = None, limit: int = 1000) -> dict[Any, int]:
        """As `Index.facets`."""
        answer = self._server.call(
            "POST", f"{self._path}/facets", _about(None, filter, field=field, limit=limit)
        )
        return {each["value"]: each["count"] for each in answer["facets"]}

    def documents(self, filter: Any = None) -> Iterator["Document"]:
        """As `Index.documents`, a page at a time."""
        from lateshard.indexing.sources.document import Document

        def fetch(**cursor: Any) -> dict[str, Any]:
            return self._server.call("POST", f"{self._path}/list", _about(None, filter, **cursor))

        def from_on(page: dict[str, Any]) -> Iterator[Document]:
            while True:
                yield from (Document(**each) for each in page["documents"])
                if page["after"] is None:
                    return
                page = fetch(version=page["version"], after=page["after"])

        return from_on(fetch())

    def _write(self, route: str, body: bytes) -> Report:
        answer = self._server.call("POST", f"{self._path}/{route}", body, writes=True)
        # A newer server may report more than this release knows of.
        report = Report(**{name: value for name, value in answer.items() if name in Report.model_fields})
        for warning in report.warnings:
            logger.warning(warning)
        return report


class _Server:
    def __init__(self, url: str, api_key: str | None, write_key: str | None, timeout: float) -> None:
        self.url = _checked_url(url)
        # The write key reads too.
        self._reading, self._writing = _headers(api_key or write_key), _headers(write_key or api_key)
        self._http = httpx.Client(
            timeout=httpx.Timeout(timeout, connect=min(timeout, CONNECT_SECONDS)),
            limits=httpx.Limits(keepalive_expiry=IDLE_SECONDS),
        )

    def close(self) -> None:
        self._http.close()

    def call(self, method: str, path: str, body: bytes | None = None, writes: bool = False) -> Any:
        headers = self._writing if writes else self._reading
        try:
            response = self._http.request(method, self.url + path, content=body, headers=headers)
        except httpx.RequestError as error:
            unknown = " The write may have been published; repeating it is safe." if writes else ""
            raise ClusterError(
                f"{self.url} did not answer ({error}). Check that `lateshard serve` is running there.{unknown}"
            ) from None
        try:
            answer = response.json()
            if response.is_success:
                return answer
            kind, message = answer["error"]["type"], answer["error"]["message"]
        except (ValueError, LookupError, TypeError):
            raise ClusterError(
                f"{self.url} answered with status {response.status_code}, and not as lateshard does. "
                "Check the address, and any proxy in front of the server."
            ) from None
        if kind == "AuthError":
            message += f" In Python, pass `{'write_key' if writes else 'api_key'}` to `connect`."
        raise _ERRORS.get(kind, LateshardError)(message)


def _checked_url(url: str) -> str:
    """The messages leave the address out, since it may hold a password."""
    try:
        parts = httpx.URL(url)
    except (httpx.InvalidURL, TypeError):
        parts = httpx.URL()
    if parts.scheme not in ("http", "https") or not parts.host:
        raise InputError("Give a server's address, such as http://127.0.0.1:8000. For a store, use `open`.")
    if parts.userinfo or parts.query or parts.fragment:
        raise InputError("The address holds a password, a query or a fragment. Pass a key as `api_key`.")
    return str(parts).rstrip("/")


def _headers(key: str | None) -> dict[bytes, bytes]:
    headers = {b"content-type": b"application/json"}
    key = (key or "").strip()
    if not key.isprintable():  # The HTTP library would refuse it too, but with the key in its message.
        raise InputError("A key holds a line break or another control character. Check how it was read.")
    return headers | {b"authorization": f"Bearer {key}".encode()} if key else headers


def _segment(text: str) -> str:
    """Dots too, or the ids "." and ".." would be taken as steps in the path."""
    return quote(text, safe="").replace(".", "%2E")


def _can_exist(id: str) -> bool:
    """No index holds an id that an address cannot carry."""
    from lateshard.indexing.sources.document import MAX_ID_BYTES

    try:
        return 0 < len(id.encode()) <= MAX_ID_BYTES
    except UnicodeEncodeError:
        return False


def _about(ids: Any, filter: Any, **more: Any) -> bytes:
    """The body of a request about some documents."""
    from lateshard.indexing.sources.fields import as_ids

    request = {"ids": None if ids is None else as_ids(ids), "filter": filter, **more}
    return _unusual_json({name: value for name, value in request.items() if value is not None})


def _unusual_json(request: dict[str, Any]) -> bytes:
    """JSON for a request with dates, sets or NumPy's values. NaN would become null, which is another filter."""
    from lateshard.indexing.filters.syntax import parse_filter
    from lateshard.indexing.sources.jsontext import canonical_json

    if request.get("filter") is not None:
        parse_filter(request["filter"])
    return canonical_json(request)


def _listed(value: Any) -> Any:
    """An array or a tensor as lists."""
    return value.tolist() if hasattr(value, "tolist") else value


def _with_lists(record: Any) -> Any:
    if not isinstance(record, Mapping):
        return record
    return {**record, **{name: _listed(record[name]) for name in ("vectors", "token_ids") if name in record}}
