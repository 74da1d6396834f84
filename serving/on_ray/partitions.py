"""How a replica calls the partitions. Ray Serve says where their actors are, and searches go straight to those."""

import pickle
import time
from collections.abc import Hashable, Mapping, Sequence, Set
from contextlib import suppress
from itertools import count
from typing import Any

import ray
from ray.actor import ActorHandle
from ray.exceptions import RayActorError, RayError
from ray.serve.exceptions import RayServeException
from ray.serve.handle import DeploymentHandle

from lateshard.indexing.core.errors import ClusterError, LateshardError
from lateshard.serving.engine.partition import Loaded, VersionId

LOAD_SECONDS = 3600
"""A partition may have to fetch many gigabytes."""
FRESH_SECONDS = 5
"""Serve is asked this often for a partition's actors, so that new ones get their share. No search waits for that."""
_LOST = (RayError, RayServeException, TimeoutError)


class _Actors:
    """Those of one partition's replicas, which take turns."""

    def __init__(self, handle: DeploymentHandle) -> None:
        self._handle = handle
        self._known: list[ActorHandle] = []
        self._asked = 0.0
        self._turns = count()

    def all(self, seconds: float) -> list[ActorHandle]:
        """It waits for a first replica. An older Ray cannot ask all the others, so they become known one by one."""
        self._asked, call = time.monotonic(), self._handle.actor.remote()
        try:
            found = [call.result(timeout_s=seconds)]
        except TimeoutError:
            call.cancel()
            raise
        if hasattr(DeploymentHandle, "broadcast"):
            found += self._handle.broadcast("actor").results(timeout_s=seconds, return_exceptions=True)
        actors = (each for each in (*self._known, *found) if isinstance(each, ActorHandle))
        self._known = known = [*dict.fromkeys(actors)]
        return known

    def next(self, seconds: float, is_background: bool) -> ActorHandle:
        known = self._known
        if not known or (is_background and time.monotonic() > self._asked + FRESH_SECONDS):
            known = self.all(seconds)
        return known[next(self._turns) % len(known)]

    def forget(self, actor: ActorHandle) -> None:
        self._known = [each for each in self._known if each != actor]


class RayPartitions:
    def __init__(self, handles: Sequence[DeploymentHandle]) -> None:
        self.count = len(handles)
        self._actors = [*map(_Actors, handles)]

    def ask(self, method: str, arguments: Mapping[int, tuple], seconds: float) -> list[Any]:
        deadline = time.monotonic() + seconds

        def left() -> float:
            return max(deadline - time.monotonic(), 0.01)

        def start(number: int) -> tuple[ActorHandle, ray.ObjectRef]:
            actor = self._actors[number].next(left(), is_background=method == "hold")
            return actor, _call(actor, method, arguments[number])

        answers: dict[int, Any] = {}
        calls: dict[int, tuple[ActorHandle, ray.ObjectRef]] = {}
        while waiting := [number for number in arguments if number not in answers]:
            try:
                for number in waiting:
                    calls[number] = calls.get(number) or start(number)
                for number in waiting:
                    answers[number] = _unwrap(ray.get(calls[number][1], timeout=left()))
            except _LOST as error:
                if not isinstance(error, RayActorError) or time.monotonic() > deadline:
                    raise _lost(number, error) from None
                # The replica has died. Every call only reads, so another may repeat it.
                if number in calls:
                    self._actors[number].forget(calls.pop(number)[0])
                time.sleep(0.05)  # Until Serve has noticed, it may name the same one again.
        return [answers[number] for number in arguments]

    def load(self, version: VersionId, known: Set[Hashable]) -> list[Loaded]:
        loaded = self.ask("load", dict.fromkeys(range(self.count), (version, known)), LOAD_SECONDS)
        self.tell_all(
            "hold", (version,)
        )  # A replica that this misses loads the version when it is first asked.
        return loaded

    def tell_all(self, method: str, arguments: tuple) -> None:
        with suppress(*_LOST):
            everyone = [actor for actors in self._actors for actor in actors.all(LOAD_SECONDS)]
            for call in [_call(actor, method, arguments) for actor in everyone]:
                with suppress(RayActorError):
                    _unwrap(ray.get(call, timeout=LOAD_SECONDS))


def _call(actor: ActorHandle, method: str, arguments: tuple) -> ray.ObjectRef:
    return (actor.load if method in ("load", "hold", "purge") else actor.search).remote(
        pickle.dumps((method, arguments))
    )


def _unwrap(pickled: bytes) -> Any:
    answer = pickle.loads(pickled)
    if isinstance(answer, LateshardError):
        raise answer
    return answer


def _lost(number: int, error: Exception) -> ClusterError:
    return ClusterError(
        f"Partition {number} did not answer ({type(error).__name__}), and a search without it would be "
        "partial. Try again once Ray has replaced its replica."
    )
