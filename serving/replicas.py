"""The two kinds of Ray Serve replica: one that answers HTTP, and one that holds a partition."""

import asyncio
import gc
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import grpc
from ray import serve
from ray.serve.handle import DeploymentHandle
from starlette.applications import Starlette
from starlette.types import Receive, Scope, Send

from lateshard.indexing.core.errors import LateshardError
from lateshard.indexing.models.onnx_backend import MOST_THREADS
from lateshard.serving.addresses import borrow
from lateshard.serving.board import Board
from lateshard.serving.heartbeat_tables import heartbeat_table
from lateshard.serving.keys import Keys
from lateshard.serving.links import RayPartitions
from lateshard.serving.listener import Listener
from lateshard.serving.options import ServeOptions
from lateshard.serving.partition import Partition
from lateshard.serving.routes import build_asgi
from lateshard.serving.service import Service
from lateshard.workers.gpus import hide_gpus_unless_given


class Plan(NamedTuple):
    """All that a replica is told. Ray stores it, so it holds no secret."""

    options: ServeOptions
    keys: Keys
    server: str
    """Names the board that this server's replicas share."""
    socket_path: str | None = None
    """On the private Ray, where to borrow the listening socket. Elsewhere Serve's proxy brings requests."""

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


@serve.ingress(lambda: _ToReplica())
class SearchReplica:
    _service: Service | None = None
    _listener: Listener | None = None

    async def __init__(self, plan: Plan, partitions: list[DeploymentHandle]) -> None:  # type: ignore[misc]
        hide_gpus_unless_given()
        if plan.socket_path:
            keep_grpc_on_loopback()
        self._service = await asyncio.to_thread(_start_service, plan, partitions)
        most = plan.options.max_replicas or plan.options.replicas
        self.http = build_asgi(self._service, plan.keys, shares_port=bool(plan.socket_path) and most > 1)
        # Otherwise each full collection walks every library's objects, and stalls a request while it does.
        gc.collect()
        gc.freeze()
        if plan.socket_path:
            self._listener = Listener(self.http, borrow(plan.socket_path))

    async def record_autoscaling_stats(self) -> dict[str, int]:
        return {"requests": self._service.requests if self._service else 0}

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


def _start_service(plan: Plan, partitions: list[DeploymentHandle]) -> Service:
    board = Board(heartbeat_table(plan.server, plan.socket_path))
    try:
        return Service(plan.options, board, plan.threads, RayPartitions(partitions) if partitions else None)
    except LateshardError as error:
        board.post("failure", {"failure": str(error), "warnings": [(1, f"Cannot start: {error}")]})
        raise


class PartitionReplica:
    def __init__(self, plan: Plan, number: int) -> None:
        hide_gpus_unless_given()
        options = plan.options
        self._partition = Partition(options.stores(), number, options.partitions, options.trust_remote_code)
        self._searching = ThreadPoolExecutor(max(plan.threads, 2))
        if plan.socket_path:
            keep_grpc_on_loopback()

    async def call(self, method: str, *arguments: Any) -> Any:
        """An error comes back as a value, since Ray would add a traceback to its message."""
        threads = None if method in ("load", "hold") else self._searching
        function = getattr(self._partition, method)
        try:
            return await asyncio.get_running_loop().run_in_executor(threads, function, *arguments)
        except LateshardError as error:
            return error


def keep_grpc_on_loopback() -> None:
    """Once the constructor returns, Serve opens a gRPC port on every interface. It has no setting for this."""

    def on_loopback(add_port: Callable[..., int]) -> Callable[..., int]:
        return lambda server, address, *rest: add_port(server, address.replace("[::]:", "127.0.0.1:"), *rest)

    for server in grpc.aio.Server.__subclasses__():
        server.add_insecure_port = on_loopback(server.add_insecure_port)
        server.add_secure_port = on_loopback(server.add_secure_port)
