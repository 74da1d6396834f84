"""The two kinds of Ray Serve replica: one that answers HTTP, and one that holds a partition."""

import asyncio
import gc
import os
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

from ray import serve
from ray.serve.handle import DeploymentHandle
from starlette.types import ASGIApp

from lateshard.indexing.core.errors import LateshardError
from lateshard.indexing.models.onnx_backend import MOST_THREADS
from lateshard.serving.addresses import borrow
from lateshard.serving.board import Board
from lateshard.serving.keys import Keys
from lateshard.serving.links import RayPartitions, RayShelf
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


@serve.ingress()
class SearchReplica:
    def __init__(self, plan: Plan, partitions: list[DeploymentHandle]) -> None:
        hide_gpus_unless_given()
        self._plan = plan
        self._partitions = RayPartitions(partitions) if partitions else None
        self._service: Service | None = None
        self._listener: Listener | None = None
        if plan.socket_path:
            keep_grpc_on_loopback()

    async def __serve_build_asgi_app__(self) -> ASGIApp:
        plan, board = self._plan, Board(RayShelf(self._plan.server))
        try:
            self._service = await asyncio.to_thread(
                Service, plan.options, board, plan.threads, self._partitions
            )
        except LateshardError as error:
            board.post("failure", {"failure": str(error), "warnings": [(1, f"Cannot start: {error}")]})
            raise
        most = plan.options.max_replicas or plan.options.replicas
        app = build_asgi(self._service, plan.keys, shares_port=bool(plan.socket_path) and most > 1)
        # Otherwise each full collection walks every library's objects, and stalls a request while it does.
        gc.collect()
        gc.freeze()
        if plan.socket_path:
            self._listener = Listener(app, borrow(plan.socket_path))
        return app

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
    from ray._common.tls_utils import add_port_to_grpc_server
    from ray.serve._private import replica

    replica.add_port_to_grpc_server = lambda server, _: add_port_to_grpc_server(server, "127.0.0.1:0")
