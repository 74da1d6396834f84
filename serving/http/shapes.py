"""The bodies of requests and responses. Those of responses only describe: routes write their JSON directly."""

from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, FailFast, Field, StrictInt, model_validator

from lateshard.indexing.core.values import Value
from lateshard.indexing.modes.maxsim.mode import MAX_QUERY_VECTORS
from lateshard.indexing.modes.registry import ModeOrHybrid
from lateshard.indexing.search.facets import DEFAULT_VALUES, MAX_VALUES
from lateshard.indexing.search.hit import Hit
from lateshard.indexing.search.options import (
    DEFAULT_K,
    MAX_K,
    MAX_MUST_TERMS,
    MAX_QUERY_CHARACTERS,
    SearchOptions,
    as_terms,
)
from lateshard.indexing.sources.document import Document
from lateshard.serving import limits
from lateshard.serving.engine.service import ClientSearch

# The engine checks this limit. Pydantic would refuse a lone surrogate in any string that it had to measure.
_QUERY_LIMIT: dict[str, Any] = {"maxLength": MAX_QUERY_CHARACTERS}


MOST_FIELDS = 64


class _Request(Value, defer_build=False):
    @model_validator(mode="before")
    @classmethod
    def _few_items(cls, given: Any) -> Any:
        """Pydantic checks a length last, after making an error for each wrong item: a gigabyte, from 4 MiB."""
        if not isinstance(given, dict):
            return given
        if len(given) > MOST_FIELDS:
            raise ValueError(f"it has {len(given):,} fields. Give only those that /openapi.json lists.")
        for name, value in given.items():
            if isinstance(value, list | dict) and name in cls.model_fields:
                for rule in cls.model_fields[name].metadata:
                    if len(value) > getattr(rule, "max_length", len(value)):
                        raise ValueError(f"`{name}` has {len(value)} items. Give at most {rule.max_length}.")
        return given


class SearchRequest(_Request, SearchOptions, defer_build=False):
    query: str | None = Field(default=None, json_schema_extra=_QUERY_LIMIT)
    vectors: list[Annotated[list[float], FailFast()]] | None = Field(
        default=None, max_length=MAX_QUERY_VECTORS, fail_fast=True
    )
    token_ids: list[StrictInt] | None = Field(default=None, max_length=MAX_QUERY_VECTORS, fail_fast=True)
    sparse: dict[int, float] | None = Field(default=None, max_length=limits.MAX_SPARSE_TERMS)

    @model_validator(mode="after")
    def _few_explained(self) -> Self:
        if (self.explain or self.heat_map) and self.k > limits.MAX_EXPLAINED_HITS:
            raise ValueError(f"At most {limits.MAX_EXPLAINED_HITS} hits can be explained. Lower k.")
        return self

    def asked(self) -> ClientSearch:
        options = SearchOptions.model_construct(**{name: getattr(self, name) for name in _OPTIONS})
        return ClientSearch(options, self.query, self.vectors, self.sparse, self.token_ids)


_OPTIONS = tuple(SearchOptions.model_fields)


class SearchResponse(BaseModel):
    version: int
    mode: str
    hits: list[Hit]


class IndexInfo(BaseModel, extra="allow"):
    """All that `lateshard info --json` gives, and the index's name. A token with a filter gets only a part."""

    name: str
    version: int
    documents: int
    chunks: int
    vectors: int
    modes: list[str]
    shards: int | None = None
    bytes: dict[str, int] | None = None


class IndexList(BaseModel):
    indexes: list[IndexInfo]


class UpsertRequest(_Request):
    documents: list[dict[str, Any]] = Field(
        fail_fast=True, examples=[[{"id": "a", "text": "A light laptop", "metadata": {"year": 2025}}]]
    )


class CountRequest(_Request):
    filter: dict[str, Any] | str | None = Field(default=None, examples=[{"year": {"$gte": 2024}}])


class DeleteRequest(CountRequest):
    """It has `ids` or a `filter`."""

    ids: Annotated[list[Any], Field(json_schema_extra={"items": {"type": ["string", "integer"]}})] | None = (
        Field(default=None, examples=[["a", "b"]])
    )


class UpdateRequest(DeleteRequest):
    set: dict[str, Any] | None = Field(default=None, examples=[{"groups": ["hr"]}])
    unset: list[str] | None = Field(default=None, fail_fast=True)


class FacetsRequest(CountRequest):
    field: str = Field(max_length=1024)
    limit: int = Field(default=DEFAULT_VALUES, ge=1, le=MAX_VALUES)


class ListRequest(CountRequest):
    """For each page after the first, give the `version` and the `after` of the one before."""

    version: int | None = Field(default=None, ge=1, lt=10**12)
    after: str | None = None
    export: bool = Field(default=False, description="Give `lines` of an export in place of `documents`.")

    @model_validator(mode="after")
    def _on_one_version(self) -> Self:
        if self.after is not None and self.version is None:
            raise ValueError("`after` needs the `version` of the page that gave it.")
        return self


class CountResponse(BaseModel):
    version: int
    count: int


class FacetCount(BaseModel):
    value: str | int | float | bool
    count: int


class FacetsResponse(BaseModel):
    version: int
    facets: list[FacetCount]


class ListResponse(BaseModel):
    version: int
    documents: list[Document] | None = None
    lines: str | None = None
    after: str | None
    """Null on the last page."""


class RerankRequest(_Request):
    """Cohere's and Jina's request."""

    model: str | None = None
    query: str = Field(json_schema_extra=_QUERY_LIMIT)
    documents: list[str | dict[str, Any]] = Field(max_length=limits.MAX_RERANK_DOCUMENTS)
    top_n: int | None = Field(default=None, ge=1)
    return_documents: bool | None = False
    rank_fields: list[str] | None = Field(default=None, max_length=32)
    # These tune the vendors' own services, and choose no documents. They have no effect.
    max_tokens_per_doc: Any = None
    max_chunks_per_doc: Any = None
    max_doc_length: Any = None
    truncation: Any = None
    priority: Any = None
    relevant_spans: Any = None
    return_embeddings: Any = None


class RerankedText(BaseModel):
    text: str


class RerankResult(BaseModel):
    index: int
    relevance_score: float = Field(ge=0, le=1)
    document: RerankedText | None = None


class RerankResponse(BaseModel):
    results: list[RerankResult]


class DspyAddress(_Request):
    """DSPy's client sends only `query` and `k`, so its user puts these in the address."""

    mode: ModeOrHybrid | None = None
    filter: str | None = None
    must: list[str] = Field(default_factory=list, max_length=MAX_MUST_TERMS)


class DspyQuery(DspyAddress):
    query: str = Field(json_schema_extra=_QUERY_LIMIT)
    k: int = Field(default=DEFAULT_K, ge=1, le=MAX_K)


class DspyRequest(DspyQuery):
    filter: dict[str, Any] | str | None = None  # type: ignore[assignment]
    must: Annotated[list[str], BeforeValidator(as_terms)] = Field(
        default_factory=list, max_length=MAX_MUST_TERMS
    )


class DspyPassage(BaseModel):
    text: str
    long_text: str
    pid: str
    location: dict[str, Any]
    rank: int
    score: float
    prob: float


class DspyResponse(BaseModel):
    query: str
    version: int
    topk: list[DspyPassage]


class Probe(BaseModel):
    status: str


class Error(BaseModel):
    type: str = Field(examples=["InputError"])
    message: str


class ErrorResponse(BaseModel):
    error: Error
