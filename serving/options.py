"""What a server is started with. The command line and Serve config files both fill in this one model."""

from typing import Self

from pydantic import Field, model_validator

from lateshard.indexing.core.settings import TrustRemoteCode
from lateshard.indexing.core.values import Value
from lateshard.indexing.storage.store import Store


class ServeOptions(Value):
    indexes: tuple[str, ...] = Field(min_length=1)
    replicas: int = Field(
        default=1, ge=1, le=1024, description="How many processes answer, and hold each partition."
    )
    max_replicas: int | None = Field(
        default=None, le=1024, description="Add replicas under load, up to this many."
    )
    partitions: int = Field(
        default=1, ge=1, le=1024, description="Split the shards, for an index larger than a node."
    )
    cpus: float | None = Field(
        default=None,
        ge=0,
        description="For each replica. By default 1 on a cluster, or a share of this machine.",
    )
    gpus: float = Field(
        default=0, ge=0, description="For each replica, to encode queries on a cluster's GPUs."
    )
    access_log: bool = Field(default=True, description="Log each request's key, route and status.")
    trust_remote_code: TrustRemoteCode = False

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.max_replicas is not None and self.max_replicas < self.replicas:
            raise ValueError(f"max_replicas is {self.max_replicas}. Make it at least {self.replicas}.")
        names = [store.name for store in self.stores()]
        for name in names:
            if names.count(name) > 1:
                raise ValueError(f"Two indexes are named {name!r}. Rename one, or serve them apart.")
        return self

    @property
    def autoscales(self) -> bool:
        return self.max_replicas not in (None, self.replicas)

    def stores(self) -> list[Store]:
        return [Store(index) for index in self.indexes]
