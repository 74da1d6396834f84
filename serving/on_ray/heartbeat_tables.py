"""Where a server's heartbeats are kept: in a folder on one machine, and in an actor on a cluster."""

import asyncio
import os
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import ray

from lateshard.serving.engine.heartbeats import FORGOTTEN_SECONDS

NAMESPACE = "lateshard"
ANSWER_SECONDS = 60
"""The first call waits for the actor's process to start."""
REFILL_SECONDS = 2
"""Long enough for every replica to post again."""
HEAD_NODE = "node:__internal_head__"
"""The resource that Ray gives its head."""


def heartbeat_table(server: str, socket_path: str | None) -> "FolderTable | ActorTable":
    return FolderTable(Path(socket_path).with_name("heartbeats")) if socket_path else ActorTable(server)


class FolderTable:
    """A file for each replica, which costs no process."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        folder.mkdir(exist_ok=True)

    def put(self, replica: str, value: bytes) -> None:
        draft = self._folder / f"{replica}.{os.getpid()}"
        draft.write_bytes(value)
        draft.replace(self._folder / f"{replica}.json")

    def remove(self, replica: str) -> None:
        (self._folder / f"{replica}.json").unlink(missing_ok=True)

    def items(self) -> dict[str, bytes]:
        values = {}
        for file in self._folder.glob("*.json"):
            with suppress(FileNotFoundError):
                values[file.stem] = file.read_bytes()
        return values

    def destroy(self) -> None:
        """The folder goes with the socket's."""


class ActorTable:
    """The actor is made by whoever needs it first, and outlives the replicas, so that they can be replaced."""

    def __init__(self, server: str) -> None:
        # On another node it would keep an autoscaler from removing that node.
        place = {HEAD_NODE: 0.001} if HEAD_NODE in ray.cluster_resources() else {}
        self._actor = (
            ray.remote(_Keeper)
            .options(
                name=f"heartbeats-{server}",
                namespace=NAMESPACE,
                get_if_exists=True,
                lifetime="detached",
                num_cpus=0,
                resources=place,
                max_restarts=-1,
                max_task_retries=-1,
            )
            .remote()
        )

    def put(self, replica: str, value: bytes) -> None:
        ray.get(self._actor.put.remote(replica, value), timeout=ANSWER_SECONDS)

    def remove(self, replica: str) -> None:
        ray.get(self._actor.remove.remote(replica), timeout=ANSWER_SECONDS)

    def items(self) -> dict[str, bytes]:
        return ray.get(self._actor.items.remote(), timeout=ANSWER_SECONDS)

    def destroy(self) -> None:
        ray.kill(self._actor)


class _Keeper:
    def __init__(self) -> None:
        self._values: dict[str, bytes] = {}
        self._used = time.monotonic()
        context = ray.get_runtime_context()
        self._full_at = self._used + (REFILL_SECONDS if context.was_current_actor_reconstructed else 0)
        threading.Thread(target=self._end_when_unused, args=[context.current_actor], daemon=True).start()

    async def put(self, replica: str, value: bytes) -> None:
        self._values[replica], self._used = value, time.monotonic()

    async def remove(self, replica: str) -> None:
        self._values.pop(replica, None)

    async def items(self) -> dict[str, bytes]:
        # Just after a restart, a writer would find no other replica to wait for.
        self._used = time.monotonic()
        await asyncio.sleep(self._full_at - self._used)
        return self._values.copy()

    def _end_when_unused(self, own_handle: Any) -> None:
        """A server from a config file has no command that would remove this."""
        while (left := self._used + FORGOTTEN_SECONDS - time.monotonic()) > 0:
            time.sleep(left)
        ray.kill(own_handle)
