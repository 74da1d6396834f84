"""The two kinds of Ray Serve replica: one that answers HTTP, and one that holds a partition."""

import asyncio
import gc
import os
import pickle
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import grpc
import ray
from ray import serve
from ray.actor import ActorHandle
from ray.serve.handle import DeploymentHandle
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy
from starlette.applications import Starlette
from starlette.types import Receive, Scope, Send

from lateshard.indexing.core.errors import LateshardError
from lateshard.indexing.models.onnx_backend import MOST_THREADS
from lateshard.serving.engine.heartbeats import Heartbeats
from lateshard.serving.engine.partition import Partition
from lateshard.serving.engine.service import Service
from lateshard.serving.http.access_log import AccessLog
from lateshard.serving.http.addresses import STDERR, borrow
from lateshard.serving.http.api_keys import ApiKeys
from lateshard.serving.http.listener import Listener
from lateshard.serving.http.routes import build_asgi
from lateshard.serving.on_ray.heartbeat_tables import heartbeat_table
from lateshard.serving.on_ray.partitions import RayPartitions
from lateshard.serving.options import ServeOptions
from lateshard.workers.gpus import hide_gpus_unless_given


class ReplicaSettings(NamedTuple):
    """All that a replica is told. Ray keeps it in memory, and its only secret is that of tokens."""

    options: ServeOptions
    keys: ApiKeys
    server: str
    """Tells this server's heartbeats from another's on the same cluster."""
    socket_path: str | None = None
    """On the local Ray, where to borrow the listening socket. Elsewhere Serve's proxy brings requests."""

    @property
    def threads(self) -> int:
        if self.options.cpus or not self.socket_path:
            return max(1, int(self.options.cpus or 1))
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        return min(max(1, cores // self.options.replicas), MOST_THREADS)


class _ToReplica(Starlette):
    """Serve wants an app with no arguments, so this one passes each request to the app that the replica built."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await super().__call__(scope, receive, send)
        else:
            await serve.get_replica_context().servable_object.http(scope, receive, send)


class SearchReplica:
    _service: Service | None = None
    _listener: Listener | None = None
    _access_log: AccessLog | None = None

    async def __init__(self, settings: ReplicaSettings, partitions: list[DeploymentHandle]) -> None:  # type: ignore[misc]
        hide_gpus_unless_given()
        if settings.socket_path:
            keep_grpc_on_loopback()
        self._service = await asyncio.to_thread(_start_service, settings, partitions)
        most = settings.options.max_replicas or settings.options.replicas
        listening, stderr = borrow(settings.socket_path) if settings.socket_path else (None, STDERR)
        self._access_log = AccessLog(stderr) if settings.options.access_log else None
        self.http = build_asgi(self._service, settings.keys, bool(listening) and most > 1, self._access_log)
        # Otherwise each full collection walks every library's objects, and stalls a request while it does.
        gc.collect()
        gc.freeze()
        if listening:
            self._listener = Listener(self.http, listening)

    async def check_health(self) -> None:
        if self._listener and not self._listener.is_alive():
            raise RuntimeError("The HTTP server has stopped.")

    async def __del__(self) -> None:
        if self._service:
            self._service.is_stopping = True
        if self._listener:
            await asyncio.to_thread(self._listener.stop)
        if self._service:
            self._service.close()
        if self._access_log:
            self._access_log.close()


class AutoscaledSearchReplica(SearchReplica):
    """A class of its own, since Ray 2.55 cannot start a replica that has this method and does not autoscale."""

    async def record_autoscaling_stats(self) -> dict[str, int]:
        return {"requests": self._service.requests if self._service else 0}


def as_ingress(replica: type[SearchReplica]) -> Any:
    return serve.ingress(lambda: _ToReplica())(replica)


def _start_service(settings: ReplicaSettings, partitions: list[DeploymentHandle]) -> Service:
    heartbeats = Heartbeats(heartbeat_table(settings.server, settings.socket_path))
    try:
        return Service(
            settings.options, heartbeats, settings.threads, RayPartitions(partitions) if partitions else None
        )
    except LateshardError as error:
        heartbeats.post(
            "failure", {"failure": error.with_flags, "warnings": [(1, f"Cannot start: {error.with_flags}")]}
        )
        raise


class PartitionActor:
    """It holds the shards. A call to a plain actor takes a third of the time of one through Serve.

    Calls and answers are pickled by hand, since Ray's own way takes longer than a quick search.
    """

    def __init__(self, settings: ReplicaSettings, number: int) -> None:
        hide_gpus_unless_given()
        options = settings.options
        self._partition = Partition(options.stores(), number, options.partitions, options.trust_remote_code)
        self._searching = threading.Semaphore(max(settings.threads, 2))
        self._callers: set[int] = set()

    def search(self, call: bytes) -> bytes:
        self._callers.add(threading.get_ident())
        try:
            with self._searching:
                return self._answer(call)
        finally:
            self._callers.remove(threading.get_ident())

    @ray.method(concurrency_group="loading")
    def load(self, call: bytes) -> bytes:
        return self._answer(call)

    @ray.method(concurrency_group="health")
    def requests(self) -> int:
        return len(self._callers)

    def _answer(self, call: bytes) -> bytes:
        """An error comes back as a value, since Ray would add a traceback to its message."""
        method, arguments = pickle.loads(call)
        try:
            return pickle.dumps(getattr(self._partition, method)(*arguments))
        except LateshardError as error:
            return pickle.dumps(error)


class PartitionReplica:
    """Serve places, replaces and scales this. Its actor runs beside it, on its CPUs, and dies with it."""

    async def __init__(self, settings: ReplicaSettings, number: int) -> None:  # type: ignore[misc]
        hide_gpus_unless_given()
        if settings.socket_path:
            keep_grpc_on_loopback()
        here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
        threads = {"max_concurrency": 64, "concurrency_groups": {"loading": 16, "health": 1}}
        actor = ray.remote(num_cpus=0, scheduling_strategy=here, enable_task_events=False, **threads)(
            PartitionActor
        )
        self._actor = actor.remote(settings, number)
        await self.check_health()

    async def actor(self) -> ActorHandle:
        return self._actor

    async def check_health(self) -> None:
        await self._actor.requests.remote()


class AutoscaledPartitionReplica(PartitionReplica):
    async def record_autoscaling_stats(self) -> dict[str, int]:
        return {"requests": await self._actor.requests.remote()}


def keep_grpc_on_loopback() -> None:
    """Once the constructor returns, Serve opens a gRPC port on every interface. It has no setting for this."""

    def on_loopback(add_port: Callable[..., int]) -> Callable[..., int]:
        return lambda server, address, *rest: add_port(server, address.replace("[::]:", "127.0.0.1:"), *rest)

    for server in grpc.aio.Server.__subclasses__():
        server.add_insecure_port = on_loopback(server.add_insecure_port)
        server.add_secure_port = on_loopback(server.add_secure_port)
