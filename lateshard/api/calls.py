"""What each method of a client asks of a server, and makes of the answers. Nothing here waits.

A method is a generator. It yields a `Call`, or a list of such generators to run side by side, and is sent the answer.
Searching loads neither NumPy nor Arrow.
"""

import json
import logging
from collections.abc import Generator, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar
from urllib.parse import quote

from lateshard.api.endpoint import Call
from lateshard.indexing.core.errors import ConflictError, InputError, NotFoundError
from lateshard.indexing.search.hit import Hit, Hits
from lateshard.indexing.search.options import DEFAULT_K, SearchOptions
from lateshard.indexing.writing.report import EraseReport, Report, Written

if TYPE_CHECKING:
    from lateshard.indexing.sources.document import Document
    from lateshard.indexing.storage.runs import Status

logger = logging.getLogger("lateshard")

PARALLEL_SEARCHES = 8
"""Enough for the server to encode them in a batch, and far fewer than would fill its queue."""
ROUNDS_FOR_ONE_VERSION = 10

T = TypeVar("T")
Steps = Generator[Any, Any, T]
Page = dict[str, Any]


def advance(steps: Steps[Any], answer: Any) -> tuple[bool, Any]:
    """Whether they are done, and then their result, or else what they ask for next."""
    try:
        return False, steps.throw(answer) if isinstance(answer, Exception) else steps.send(answer)
    except StopIteration as end:
        return True, end.value


def choose_index(url: str, name: str | None) -> Steps[str]:
    names = [index["name"] for index in (yield Call("GET", "/v1/indexes"))["indexes"]]
    if not names:
        raise NotFoundError(f"The token opens none of the indexes at {url}.")
    if name is None and len(names) > 1:
        raise InputError(f"{url} has several indexes. As `name`, give one of: {', '.join(names)}.")
    if name is not None and name not in names:
        raise NotFoundError(f"{url} has no index {name!r:.200}. Choose one of: {', '.join(names)}.")
    return name or names[0]


class IndexCalls:
    def __init__(self, name: str) -> None:
        self._path = f"/v1/indexes/{_segment(name)}"

    def info(self) -> Steps[dict[str, Any]]:
        return (yield Call("GET", self._path))

    def status(self) -> "Steps[Status]":
        from lateshard.indexing.storage.runs import Status

        return Status.model_validate((yield Call("GET", f"{self._path}/status")), extra="ignore")

    def search(
        self,
        query: str | None = None,
        k: int = DEFAULT_K,
        *,
        vectors: Any = None,
        token_ids: Any = None,
        sparse: Mapping[int, float] | None = None,
        **options: Any,
    ) -> Steps[Hits]:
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
        answer = yield Call("POST", f"{self._path}/search", body)
        return Hits([Hit.from_json(hit) for hit in answer["hits"]], answer["version"], answer["mode"])

    def search_many(self, queries: Sequence[str], k: int = DEFAULT_K, **options: Any) -> Steps[list[Hits]]:
        """As `search`, several at a time, all on one version: answers from an older one are asked for again."""
        if isinstance(queries, str):
            raise InputError("Give a list of queries, or call `search` with this one.")
        texts, answers = list(queries), dict[int, Hits]()
        behind = list(range(len(texts)))
        for _ in range(ROUNDS_FOR_ONE_VERSION):
            found = yield [self.search(texts[place], k, **options) for place in behind]
            answers.update(zip(behind, found, strict=True))
            newest = max((hits.version for hits in answers.values()), default=0)
            behind = [place for place, hits in answers.items() if hits.version < newest]
            if not behind:
                return list(answers.values())
        raise ConflictError("The index keeps changing between these queries. Send fewer, or call `search`.")

    def get(self, id: str) -> "Steps[Document | None]":
        from lateshard.indexing.sources.document import Document

        if not _can_exist(str(id)):
            return None
        try:
            return Document(**(yield Call("GET", f"{self._path}/documents/{_segment(str(id))}")))
        except NotFoundError:
            yield from self.info()  # Raises if it is the index that has gone.
            return None

    def count(self, filter: Any = None) -> Steps[int]:
        return (yield Call("POST", f"{self._path}/count", _about(None, filter)))["count"]

    def facets(self, field: str, filter: Any = None, limit: int = 1000) -> Steps[dict[Any, int]]:
        """As `Index.facets`."""
        answer = yield Call("POST", f"{self._path}/facets", _about(None, filter, field=field, limit=limit))
        return {each["value"]: each["count"] for each in answer["facets"]}

    def page(self, filter: Any, last: Page | None, export: bool = False) -> Steps[Page | None]:
        """The page of documents that follows another, or the first. None after the end."""
        if last and last["after"] is None:
            return None
        cursor = {"version": last["version"], "after": last["after"]} if last else {}
        return (yield Call("POST", f"{self._path}/list", _about(None, filter, export=export, **cursor)))

    def upsert(self, documents: Iterable["Mapping[str, Any] | Document"]) -> Steps[Report]:
        """Add documents, or replace those with the same ids, as one new version."""
        from lateshard.indexing.sources.jsontext import canonical_json
        from lateshard.indexing.sources.parquet_rows import without_nulls
        from lateshard.indexing.sources.records import TableRow, each_record

        records = (
            without_nulls(each) if isinstance(each, TableRow) else each for each in each_record(documents)
        )
        body = canonical_json({"documents": [_with_lists(record) for record in records]})
        return self._write(Report, "documents", body)

    def delete(self, ids: Iterable[str] | None = None, *, filter: Any = None) -> Steps[Report]:
        """As `Index.delete`."""
        return self._write(Report, "documents/delete", _about(ids, filter))

    def update_metadata(
        self,
        ids: Iterable[str] | None = None,
        *,
        filter: Any = None,
        set: Mapping[str, Any] | None = None,
        unset: Iterable[str] | None = None,
    ) -> Steps[Report]:
        """As `Index.update_metadata`."""
        return self._write(Report, "documents/metadata", _about(ids, filter, set=set, unset=unset))

    def erase(self, ids: Iterable[str] | None = None, *, filter: Any = None) -> Steps[EraseReport]:
        """As `Index.erase`."""
        return self._write(EraseReport, "documents/erase", _about(ids, filter))

    def _write(self, kind: type[Written], route: str, body: bytes) -> Steps[Written]:
        # A newer server may report more than this release knows of.
        report = kind.model_validate(
            (yield Call("POST", f"{self._path}/{route}", body, True)), extra="ignore"
        )
        for warning in report.warnings:
            logger.warning(warning)
        return report


def documents_in(page: Page) -> "list[Document]":
    from lateshard.indexing.sources.document import Document

    return [Document(**each) for each in page["documents"]]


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
