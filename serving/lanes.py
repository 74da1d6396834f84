"""Where work runs, so that the event loop stays free to refuse requests and answer probes."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue
from threading import Thread
from typing import Any, NamedTuple, TypeVar

from lateshard.indexing.models.loaded import Models
from lateshard.indexing.modes.mode import Query
from lateshard.indexing.search.query import encode
from lateshard.serving.limits import BusyError

T = TypeVar("T")

MOST_IN_BATCH = 16


class Lane:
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


class _Job(NamedTuple):
    query: Query
    models: Models
    done: asyncio.Future[None]


class Batcher:
    """Encodes together the queries that arrived during the last batch. A lone query starts at once."""

    def __init__(self, observe_size: Callable[[int], None]) -> None:
        self._observe_size = observe_size
        self._waiting: SimpleQueue[_Job | None] = SimpleQueue()
        Thread(target=self._work, name="lateshard-encoder", daemon=True).start()

    async def encode(self, query: Query, models: Models) -> None:
        job = _Job(query, models, asyncio.get_running_loop().create_future())
        self._waiting.put(job)
        await job.done

    def close(self) -> None:
        self._waiting.put(None)

    def _work(self) -> None:
        while True:
            taken = [self._waiting.get()]
            while len(taken) < MOST_IN_BATCH and not self._waiting.empty():
                taken.append(self._waiting.get())
            batches: dict[Models, list[_Job]] = {}
            for job in filter(None, taken):
                if not job.done.cancelled():
                    batches.setdefault(job.models, []).append(job)
            for batch in batches.values():
                self._observe_size(len(batch))
                _encode(batch)
            if None in taken:
                return


def _encode(batch: list[_Job]) -> None:
    failure = None
    try:
        encode([job.query for job in batch], batch[0].models)
    except Exception as error:
        if len(batch) > 1:  # One query that is too long must not fail its neighbours.
            for job in batch:
                _encode([job])
            return
        failure = error
    for job in batch:
        job.done.get_loop().call_soon_threadsafe(_finish, job.done, failure)


def _finish(done: asyncio.Future[None], failure: Exception | None) -> None:
    if done.cancelled():
        return
    if failure:
        done.set_exception(failure)
    else:
        done.set_result(None)
