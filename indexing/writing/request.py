"""What a build, sync, bulk upsert or retraining is asked to do."""

from typing import Literal

from pydantic import Field

from lateshard.indexing.settings import BuildOptions
from lateshard.indexing.values import Value


class Gate(Value):
    """What a run may remove and publish."""

    prune: bool = False
    """Also remove upserted documents that the source lacks."""
    dry_run: bool = False
    max_deleted: float = Field(default=0.2, ge=0, le=1)
    """The share of the documents that a run may remove."""
    force: bool = False
    """Publish even if a check fails."""


class Request(Value):
    operation: Literal["build", "sync", "upsert", "retrain"]
    index: str
    sources: tuple[str, ...] = ()
    options: BuildOptions = BuildOptions()
    """Only a build may change more than how sources are read."""
    gate: Gate = Gate()

    @property
    def replaces_all(self) -> bool:
        return self.operation in ("build", "retrain")
