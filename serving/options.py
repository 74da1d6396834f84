"""What a server is started with. The command line and Serve config files both fill in this one model."""

from typing import Self

from pydantic import Field, model_validator

from lateshard.indexing.core.values import Value
from lateshard.indexing.storage.store import Store


class ServeOptions(Value):
    indexes: tuple[str, ...] = Field(min_length=1)
    replicas: int = Field(default=1, ge=1, le=1024)
    max_replicas: int | None = Field(default=None, le=1024)
    """With this, the number of replicas follows the load."""
    partitions: int = Field(default=1, ge=1, le=1024)
    cpus: float | None = Field(default=None, ge=0)
    """For each replica."""
    gpus: float = Field(default=0, ge=0)
    """For each replica that encodes queries."""
    trust_remote_code: bool = False

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.max_replicas is not None and self.max_replicas < self.replicas:
            raise ValueError(f"max_replicas is {self.max_replicas}. Make it at least {self.replicas}.")
        names = [store.name for store in self.stores()]
        for name in names:
            if names.count(name) > 1:
                raise ValueError(f"Two indexes are named {name!r}. Rename one, or serve them apart.")
        return self

    def stores(self) -> list[Store]:
        return [Store(index) for index in self.indexes]
