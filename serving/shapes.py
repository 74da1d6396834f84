"""The bodies of requests and responses. Those of responses only describe: routes write their JSON directly."""

from typing import Any, Self

from pydantic import BaseModel, Field, model_validator

from lateshard.indexing.search.hit import Hit
from lateshard.indexing.search.options import MAX_K, MAX_QUERY_CHARACTERS, SearchOptions
from lateshard.indexing.search.query import MAX_QUERY_VECTORS
from lateshard.indexing.values import Value
from lateshard.serving import limits

# The engine checks this limit. Pydantic would refuse a lone surrogate in any string that it had to measure.
_QUERY_LIMIT: dict[str, Any] = {"maxLength": MAX_QUERY_CHARACTERS}


class SearchRequest(SearchOptions, defer_build=False):
    query: str | None = Field(default=None, json_schema_extra=_QUERY_LIMIT)
    vectors: list[list[float]] | None = Field(default=None, max_length=MAX_QUERY_VECTORS, fail_fast=True)
    sparse: dict[int, float] | None = Field(default=None, max_length=limits.MAX_SPARSE_TERMS)

    @model_validator(mode="after")
    def _few_explained(self) -> Self:
        if (self.explain or self.heat_map) and self.k > limits.MAX_EXPLAINED_HITS:
            raise ValueError(f"At most {limits.MAX_EXPLAINED_HITS} hits can be explained. Lower k.")
        return self

    def options(self) -> SearchOptions:
        return SearchOptions.model_construct(**{name: getattr(self, name) for name in _OPTIONS})


_OPTIONS = tuple(SearchOptions.model_fields)


class SearchResponse(BaseModel):
    version: int
    mode: str
    hits: list[Hit]


class IndexInfo(BaseModel, extra="allow"):
    """All that `lateshard info --json` gives, and the index's name."""

    name: str
    version: int
    documents: int
    chunks: int
    vectors: int
    shards: int
    modes: list[str]
    bytes: dict[str, int]


class IndexList(BaseModel):
    indexes: list[IndexInfo]


class UpsertRequest(Value, defer_build=False):
    documents: list[dict[str, Any]] = Field(
        fail_fast=True, examples=[[{"id": "a", "text": "A light laptop", "metadata": {"year": 2025}}]]
    )


class RerankRequest(BaseModel):
    """Cohere's and Jina's request. Their other fields, such as `max_tokens_per_doc`, have no effect."""

    model: str | None = None
    query: str = Field(json_schema_extra=_QUERY_LIMIT)
    documents: list[str | dict[str, Any]] = Field(max_length=limits.MAX_RERANK_DOCUMENTS)
    top_n: int | None = Field(default=None, ge=1)
    return_documents: bool | None = False
    rank_fields: list[str] | None = Field(default=None, max_length=32)


class RerankedText(BaseModel):
    text: str


class RerankResult(BaseModel):
    index: int
    relevance_score: float = Field(ge=0, le=1)
    document: RerankedText | None = None


class RerankResponse(BaseModel):
    results: list[RerankResult]


class DspyRequest(BaseModel):
    query: str = Field(json_schema_extra=_QUERY_LIMIT)
    k: int = Field(default=10, ge=1, le=MAX_K)


class DspyPassage(BaseModel):
    text: str
    long_text: str
    pid: str
    rank: int
    score: float
    prob: float


class DspyResponse(BaseModel):
    query: str
    version: int
    topk: list[DspyPassage]


class Status(BaseModel):
    status: str


class Error(BaseModel):
    type: str = Field(examples=["InputError"])
    message: str


class ErrorResponse(BaseModel):
    error: Error
