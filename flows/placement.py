"""Where a flow's work runs. It never changes the result."""

from pydantic import Field

from lateshard.indexing.core.values import Value


class Placement(Value):
    ray_address: str | None = Field(
        default=None, description="A Ray cluster. By default, a local one on this machine."
    )
    workers: int | None = Field(
        default=None,
        ge=1,
        description="How many Ray actors. By default, several for each GPU, or else one for each CPU.",
    )
    gpus_per_worker: float | None = Field(
        default=None, ge=0, description="GPUs for each actor: a whole number, or a share of one."
    )
    progress: bool = True
    """Whether to show progress on stderr."""
