"""What a pin's `config` holds: all that encoding needs, beside the weights and the vocabulary."""

from typing import Literal

from lateshard.indexing.core.values import Value

ModelKind = Literal["maxsim", "splade"]
Role = Literal["query", "document"]
ROLES: tuple[Role, ...] = ("query", "document")

PLAIN = "tokens:"
"""Before a model's name, asks for its own token vectors, with no projection."""


class Framing(Value):
    """A model input is `head`, the tokens of `prompt + text`, then `tail`."""

    head: list[int]
    prompt: str
    tail: list[int]
    pad: int
    unknown: int | None
    max_tokens: int


class QueryExpansion(Value):
    """Short queries are filled up to `length` with `token`, which other tokens may not `attend` to."""

    length: int
    token: int
    attend: bool


class MaxSimConfig(Value):
    query: Framing
    document: Framing
    document_length: int
    dim: int
    expansion: QueryExpansion | None
    skiplists: dict[Role, list[int]]
    """Tokens that get no vector."""


class TermPooling(Value):
    strategy: Literal["max", "sum"]
    activation: Literal["relu", "log1p_relu"]


class SpladeConfig(Value):
    query: Framing
    document: Framing
    document_length: int
    pooling: dict[Role, TermPooling]
    """With no pooling for queries they are inference-free: each of their tokens has a fixed weight."""
    max_terms: int | None
