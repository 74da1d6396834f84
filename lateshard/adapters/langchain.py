"""A LangChain retriever."""

import asyncio
from typing import Any, Self

from pydantic import ConfigDict, Field

from lateshard.adapters.common import check, chunk_id, metadata_with_title
from lateshard.indexing.search.hit import Hit
from lateshard.indexing.search.options import DEFAULT_K, NARROWING, layered

try:
    from langchain_core.documents import Document
    from langchain_core.retrievers import BaseRetriever
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "This retriever needs LangChain. Run `pip install langchain-core`, or install lateshard with its "
        "`langchain` extra.",
        name=error.name,
    ) from error


class LateshardRetriever(BaseRetriever):
    """Gives a `Document` for each hit. Keywords to `invoke` set the options of `search` for that call.

    A `filter` or `must` only ever narrows: the retriever's own apply, whatever is given later.
    """

    # LangChain ignores unknown keywords, so `filter=...` here would quietly search everything.
    model_config = ConfigDict(extra="forbid")

    index: Any
    """From `lateshard.open` or `lateshard.connect`."""
    k: int = DEFAULT_K
    search_kwargs: dict[str, Any] = Field(default_factory=dict)
    """The options of `search`, such as `mode` and `filter`."""
    bounds: tuple[dict[str, Any], ...] = Field(default=(), repr=False)
    """Each `filter` and `must` that this retriever, or one that it was made from, was given. It is a field
    because `configurable_fields` makes a new retriever from the fields, with other `search_kwargs`."""

    def __init__(self, **fields: Any) -> None:
        super().__init__(**fields)
        check(self.index, self.k, self.search_kwargs)
        self.bounds = self._all_bounds()

    def bind(self, **options: Any) -> Self:
        """A retriever with more options. In LangChain's own binding, a call's filter would replace this one."""
        options.pop("verbose", None)
        changes = {"search_kwargs": self.search_kwargs | options, "bounds": self._all_bounds()}
        return type(self)(**dict(self) | changes)

    def _all_bounds(self) -> tuple[dict[str, Any], ...]:
        return (*self.bounds, {name: self.search_kwargs.get(name) for name in NARROWING})

    def _get_relevant_documents(self, query: str, *, run_manager: Any, **overrides: Any) -> list[Document]:
        overrides.pop("verbose", None)  # `invoke` reads this one itself, and still passes it on.
        options = layered({"k": self.k}, *self.bounds, self.search_kwargs, overrides)
        hits = self.index.search(query, **options)
        per_chunk = options.get("per") == "chunk"
        return [_document(hit, chunk_id(hit) if per_chunk else hit.id, hits.version) for hit in hits]

    async def _aget_relevant_documents(
        self, query: str, *, run_manager: Any, **overrides: Any
    ) -> list[Document]:
        return await asyncio.to_thread(self._get_relevant_documents, query, run_manager=None, **overrides)


def _document(hit: Hit, id: str, version: int) -> Document:
    # Under one key, so that a document's own "score" or "version" is left as it is.
    found = {
        name: value for name, value in hit.to_json().items() if name not in ("text", "title", "metadata")
    }
    metadata = {**metadata_with_title(hit), "lateshard": {**found, "version": version}}
    return Document(id=id, page_content=hit.text, metadata=metadata)
