"""Where a flow's work runs. It never changes the result."""

from pydantic import Field

from lateshard.indexing.core.values import Value


class Placement(Value):
    ray_address: str | None = None
    """By default, a local Ray on this machine."""
    workers: int | None = Field(default=None, ge=1)
    gpus_per_worker: float | None = Field(default=None, ge=0)
    progress: bool = True
    """Whether to show progress on stderr."""
