"""What an evaluation may be asked. The CLI, the Python API and the flow all fill in this one model."""

import os
from typing import Any, Self

from pydantic import Field, field_validator, model_validator

from lateshard.indexing.core.settings import TrustRemoteCode
from lateshard.indexing.core.values import Value
from lateshard.indexing.modes.registry import HYBRID, ModeOrHybrid
from lateshard.indexing.search.options import Weights

BASELINE_KINDS = ("dense", "cross-encoder")


class EvalOptions(Value):
    queries: str = Field(description="A table of ids and texts, or TREC topics.")
    qrels: str | None = Field(
        default=None, description="BEIR or TREC judgments. Without them, compare with exact search."
    )
    modes: tuple[ModeOrHybrid, ...] = Field(
        default=(), description="maxsim, splade, bm25 or hybrid. By default, all."
    )
    weights: Weights = None
    baselines: tuple[str, ...] = Field(default=(), description="dense:MODEL or cross-encoder:MODEL.")
    group_by: str | None = Field(
        default=None, description="Also report for each value of this field of the queries."
    )
    limit: int | None = Field(
        default=None, ge=1, description="Use this many queries, spread evenly over the file."
    )
    exact: bool = Field(default=False, description="Measure search with no pruning.")
    report: str | None = Field(default=None, description="Write one self-contained HTML page.")
    runs: str | None = Field(default=None, description="Write a TREC run for each mode.")
    encoding: str | None = Field(default=None, description="Both files' encoding, if not UTF-8.")
    version: int | None = None
    trust_remote_code: TrustRemoteCode = False

    @field_validator("queries", "qrels", "report", "runs", mode="before")
    @classmethod
    def _path_as_text(cls, path: Any) -> Any:
        return os.fspath(path) if isinstance(path, os.PathLike) else path

    @field_validator("modes", "baselines", mode="before")
    @classmethod
    def _one_or_many(cls, names: Any) -> Any:
        return (names,) if isinstance(names, str) else names

    @field_validator("baselines")
    @classmethod
    def _known_kinds(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        for name in names:
            kind, _, model = name.partition(":")
            if kind not in BASELINE_KINDS or not model:
                raise ValueError(f"{name!r} is not a baseline. Write dense:MODEL or cross-encoder:MODEL")
        return names

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.weights is not None and self.modes and HYBRID not in self.modes:
            raise ValueError("Weights apply to hybrid search. Measure that mode too, or leave them out.")
        if self.qrels is None and (self.baselines or self.exact):
            raise ValueError("Baselines and --exact are measured against judgments. Give some with --qrels.")
        return self
