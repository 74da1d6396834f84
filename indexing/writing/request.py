"""What a build, sync, upsert or retraining is asked to do."""

import os
from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from lateshard.indexing.core.settings import BuildOptions
from lateshard.indexing.core.values import Value


class Gate(Value):
    """What a run may remove and publish."""

    prune: bool = Field(default=False, description="Also remove upserted documents that the source lacks.")
    dry_run: bool = Field(default=False, description="Print what would be done, and change nothing.")
    max_deleted: float = Field(
        default=0.2, ge=0, le=1, description="Stop if over this share of the documents would go."
    )
    """The limits on lost text follow from it."""
    queries: str | None = Field(
        default=None, description="Check nDCG@10 on these queries before publishing. Needs --qrels."
    )
    qrels: str | None = Field(default=None, description="The judgments of --queries.")
    margin: float = Field(default=0.01, ge=0, le=1, description="How far nDCG@10 may fall.")
    force: bool = Field(default=False, description="Publish even if a check fails.")

    @field_validator("queries", "qrels", mode="before")
    @classmethod
    def _same_for_every_worker(cls, path: Any) -> Any:
        if not isinstance(path, str | os.PathLike):
            return path
        return os.fspath(path) if "://" in os.fspath(path) else os.path.abspath(os.path.expanduser(path))

    @model_validator(mode="after")
    def _both_or_neither(self) -> Self:
        if (self.queries is None) != (self.qrels is None):
            raise ValueError("To check nDCG@10 before publishing, give both --queries and --qrels.")
        return self

    @property
    def limits_loss(self) -> bool:
        return not self.force and self.max_deleted < 1


class Request(Value):
    operation: Literal["build", "sync", "upsert", "retrain"]
    index: str
    sources: tuple[str, ...] = ()
    options: BuildOptions = BuildOptions()
    """Only a build may change more than how sources are read."""
    gate: Gate = Gate()
    scheduled: bool = False
    """Whether a schedule began the run, so that nobody has looked at the source."""

    @property
    def reads_source(self) -> bool:
        """Whether its sources stand for the whole corpus."""
        return self.operation in ("build", "sync")

    @property
    def covers_index(self) -> bool:
        """Whether it also has to look at the documents that its source lacks."""
        return self.reads_source or self.replaces_all

    @property
    def replaces_all(self) -> bool:
        return self.operation in ("build", "retrain")
