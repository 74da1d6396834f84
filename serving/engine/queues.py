"""Where work runs, so that the event loop stays free to refuse requests and answer probes."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from lateshard.serving.limits import BusyError

T = TypeVar("T")


class WorkQueue:
    """Threads for one kind of work, with a bound on how much of it may wait. Cancelled work never starts."""

    def __init__(self, name: str, threads: int, limit: int) -> None:
        self._name = name
        self._threads = ThreadPoolExecutor(threads, f"lateshard-{name}")
        self._limit = limit
        self._taken = 0

    async def run(self, function: Callable[..., T], *arguments: Any) -> T:
        if self._taken >= self._limit:
            raise BusyError(f"{self._limit} {self._name} are waiting already. Try again soon.")
        self._taken += 1
        try:
            return await asyncio.get_running_loop().run_in_executor(self._threads, function, *arguments)
        finally:
            self._taken -= 1

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
