"""The actors of one runner: starting, checking, replacing and stopping them.

Ray's own restarts are off. They count the deaths of an actor, where a run has to count those on an item, and they
tell the driver nothing.
"""

import logging
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import ray
from ray import cloudpickle
from ray.exceptions import OutOfMemoryError, RayActorError, RayTaskError

from lateshard.indexing.core.errors import ClusterError
from lateshard.indexing.core.precision import runtime_env
from lateshard.workers.actor import Actor, installed_version
from lateshard.workers.cluster import require_cluster
from lateshard.workers.sizing import Allocation

logger = logging.getLogger("lateshard.workers")

Handle = Any  # Ray's handles get their methods at run time
DEATHS = (RayActorError, OutOfMemoryError)

ATTEMPTS = 3
GATHER_SECONDS = 30.0
START_SECONDS = 180.0
AUTOSCALE_SECONDS = 1200.0
LOOK_SECONDS = 0.5


class ActorGroup:
    def __init__(
        self,
        allocation: Allocation,
        autoscales: bool,
        trust_remote_code: bool,
        probe: Callable[[], None] | None,
    ) -> None:
        self.idle: list[Handle] = []
        self.starting: dict[ray.ObjectRef, Handle] = {}  # by the pending result of each one's check
        self._members: list[Handle] = []
        self._allocation = allocation
        self._patience = AUTOSCALE_SECONDS if autoscales else START_SECONDS
        self._trust_remote_code = trust_remote_code
        self._probe = cloudpickle.dumps(probe)
        self._failed_starts = 0
        resources = {"num_cpus": allocation.cpus, "num_gpus": allocation.gpus}
        self._actor = ray.remote(**resources, runtime_env=runtime_env())(Actor)

    def grow(self, items: int) -> bool:
        """Start actors until there is one for each item or the group is full. True if any was started."""
        missing = min(items, self._allocation.workers) - len(self._members)
        for _ in range(missing):
            actor = self._actor.remote(self._allocation.cpus, self._trust_remote_code)
            self._members.append(actor)
            self.starting[actor.check.remote(installed_version(), self._probe)] = actor
        return missing > 0

    def gather(self) -> None:
        """Wait for the new actors' checks, so that a bad one is refused before the others begin.

        One that is still waiting for a node is not worth the delay, and is checked when it arrives.
        """
        deadline = time.monotonic() + GATHER_SECONDS
        while self.starting and (left := deadline - time.monotonic()) > 0:
            self._admit_next(left)

    def wait_for_one(self) -> None:
        if self._admit_next(GATHER_SECONDS):
            return
        logger.warning("Waiting for the Ray cluster to make room for a worker.")
        if not self._admit_next(self._patience):
            raise ClusterError(
                f"The Ray cluster found no room for a worker with {self._allocation.cpus} CPU(s) and "
                f"{self._allocation.gpus:g} GPU(s) in {self._patience:g} s. Other work may hold them, or nodes may "
                "have been lost: see `ray status`."
            )

    def admit(self, check: ray.ObjectRef) -> None:
        actor = self.starting.pop(check)
        try:
            error = ray.get(check)
        except (*DEATHS, RayTaskError) as failure:
            self.dismiss(actor)
            self._failed_starts += 1
            is_hopeless = self._failed_starts >= ATTEMPTS * self._allocation.workers
            if is_hopeless or isinstance(failure, RayTaskError):
                raise ClusterError(
                    f"A Ray worker failed to start: {_last_line(failure)} "
                    f"Check that every node has lateshard {installed_version()}, and memory to spare."
                ) from failure
            return
        if error:
            self.dismiss(actor)
            raise error
        self._failed_starts = 0
        self.idle.append(actor)

    def dismiss(self, actor: Handle) -> None:
        self._members = [member for member in self._members if member is not actor]
        _kill(actor)

    def close(self) -> None:
        for actor in self._members:
            _kill(actor)

    def _admit_next(self, seconds: float) -> bool:
        ready = wait_for(list(self.starting), seconds)
        for check in ready:
            self.admit(check)
        return bool(ready)


def wait_for(references: list[ray.ObjectRef], seconds: float) -> list[ray.ObjectRef]:
    """Those that are ready, or none after `seconds`. Ray's own wait would not notice that the cluster has gone."""
    deadline = time.monotonic() + seconds
    while True:
        left = max(0, deadline - time.monotonic())
        ready, _ = ray.wait(references, timeout=min(left, LOOK_SECONDS))
        require_cluster()
        if ready or left <= LOOK_SECONDS:
            return ready and ray.wait(references, num_returns=len(references), timeout=0)[0]


def _kill(actor: Handle) -> None:
    with suppress(ClusterError):  # It has gone with its cluster, and Ray would wait for the head.
        require_cluster()
        ray.kill(actor)


def _last_line(error: Exception) -> str:
    return str(error).strip().rpartition("\n")[2].rstrip(".") + "."
