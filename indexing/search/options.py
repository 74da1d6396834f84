"""What a search may be asked. The CLI, the Python API and the HTTP routes all fill in this one model."""

import json
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from lateshard.indexing.core.values import Value
from lateshard.indexing.modes.registry import MODES, ModeName, ModeOrHybrid

DEFAULT_K = 10
MAX_K = 10_000
MAX_QUERY_CHARACTERS = 16_384
MAX_MUST_TERMS = 32
MAX_CONTEXT = 10


Weights = Annotated[
    dict[ModeName, Annotated[float, Field(ge=0, le=1e6)]] | None,
    Field(
        max_length=len(MODES),
        description="For hybrid search. A mode that is not named keeps the index's weight.",
    ),
]


def as_terms(terms: Any) -> Any:
    """`must` may be one term, several, or None."""
    return (terms,) if isinstance(terms, str) else () if terms is None else terms


class SearchOptions(Value):
    k: int = Field(default=DEFAULT_K, ge=1, le=MAX_K, description="How many hits.")
    offset: int = Field(
        default=0, ge=0, le=MAX_K, description="Skip so many hits. Keep k the same from page to page."
    )
    context: int = Field(
        default=0, ge=0, le=MAX_CONTEXT, description="Also give so many chunks on each side of a hit."
    )
    mode: ModeOrHybrid | None = Field(
        default=None, description="maxsim, splade, bm25 or hybrid. By default, the first that the index has."
    )
    filter: dict[str, Any] | str | None = Field(default=None, description='Such as {"year": {"$gte": 2024}}.')
    must: tuple[Annotated[str, Field(max_length=256, pattern=r"\S")], ...] = Field(
        default=(), max_length=MAX_MUST_TERMS, description="A word or identifier that a hit must hold."
    )
    """Each must be in the hit's chunk or title, exactly."""
    per: Literal["document", "chunk"] = Field(
        default="document", description="A hit for each document, or for each chunk."
    )
    exact: bool = Field(default=False, description="Score every stored chunk, with no pruning.")
    explain: bool = Field(default=False, description="Show what each query token or term matched.")
    heat_map: bool = False
    """With MaxSim, give each hit the similarity of every query token to every one of its tokens."""
    weights: Weights = None
    fusion: Literal["weighted", "rrf"] = Field(
        default="weighted", description="For hybrid search: weighted or rrf."
    )

    @field_validator("filter", mode="before")
    @classmethod
    def _an_object(cls, filter: Any) -> Any:
        if not isinstance(filter, Mapping | str | None):
            raise ValueError('give one object, such as {"year": {"$gte": 2024}}, and join several with $and')
        return filter

    @field_validator("must", mode="before")
    @classmethod
    def _one_or_many(cls, terms: Any) -> Any:
        return as_terms(terms)

    @model_validator(mode="after")
    def _within_reach(self) -> Self:
        if self.offset + self.k > MAX_K:
            raise ValueError(
                f"offset and k come to over {MAX_K:,}. Narrow the search, or list the documents."
            )
        return self


NARROWING = ("filter", "must")
"""The options that say which documents may be hits."""


def layered(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """Options from several places. A later one replaces an earlier, but every `filter` and `must` applies."""
    options = {name: value for layer in layers for name, value in layer.items() if name not in NARROWING}
    # One filter that is in two layers counts once towards the limits on a filter's size.
    filters = {id(layer["filter"]): layer["filter"] for layer in layers if layer.get("filter") is not None}
    if len(filters) > 1:
        options["filter"] = {"$and": [_as_object(filter) for filter in filters.values()]}
    elif filters:
        [options["filter"]] = filters.values()
    if terms := [
        term for layer in layers if "must" in layer for term in SearchOptions.of(must=layer["must"]).must
    ]:
        options["must"] = tuple(dict.fromkeys(terms))
    return options


def _as_object(filter: Any) -> Any:
    if not isinstance(filter, str):
        return filter
    from lateshard.indexing.filters.syntax import parse_filter

    parse_filter(filter)  # It refuses a repeated key, which `loads` would drop.
    return json.loads(filter)
