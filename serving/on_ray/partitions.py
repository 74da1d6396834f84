"""How a replica calls the partitions through Ray Serve."""

import time
from collections.abc import Hashable, Mapping, Sequence, Set
from typing import Any

from ray.exceptions import RayActorError, RayError
from ray.serve.exceptions import RayServeException
from ray.serve.handle import DeploymentHandle

from lateshard.indexing.core.errors import ClusterError, LateshardError
from lateshard.serving.engine.partition import Loaded, VersionId

LOAD_SECONDS = 3600
"""A partition may have to fetch many gigabytes."""
_LOST = (RayError, RayServeException, TimeoutError)


class RayPartitions:
    def __init__(self, handles: Sequence[DeploymentHandle]) -> None:
        self.count = len(handles)
        self._handles = handles

    def ask(self, method: str, arguments: Mapping[int, tuple], seconds: float) -> list[Any]:
        deadline = time.monotonic() + seconds
        calls = {number: self._handles[number].call.remote(method, *own) for number, own in arguments.items()}

        def answer(number: int) -> Any:
            while True:
                try:
                    return _unwrap(calls[number].result(timeout_s=max(deadline - time.monotonic(), 0.01)))
                except _LOST as error:
                    if not isinstance(error, RayActorError) or time.monotonic() > deadline:
                        for call in calls.values():
                            call.cancel()
                        raise _lost(number, error) from None
                # The replica died with the call. Every call only reads, so another may repeat it.
                calls[number] = self._handles[number].call.remote(method, *arguments[number])

        return [answer(number) for number in calls]

    def load(self, version: VersionId, known: Set[Hashable]) -> list[Loaded]:
        # This call waits for each partition's first replica to start, which a broadcast would not.
        loaded = self.ask("load", dict.fromkeys(range(self.count), (version, known)), LOAD_SECONDS)
        if not hasattr(DeploymentHandle, "broadcast"):
            return loaded  # On an older Ray, a partition's other replicas load it when they are first asked.
        for call in [handle.broadcast("call", "hold", version) for handle in self._handles]:
            for answer in call.results(timeout_s=LOAD_SECONDS, return_exceptions=True):
                _unwrap(answer)
        return loaded


def _unwrap(answer: Any) -> Any:
    if isinstance(answer, LateshardError):
        raise answer
    return answer


def _lost(number: int, error: Exception) -> ClusterError:
    return ClusterError(
        f"Partition {number} did not answer ({type(error).__name__}), and a search without it would be "
        "partial. Try again once Ray has replaced its replica."
    )
