"""Encoding queries on a thread of their own, in batches when several wait."""

import asyncio
from collections.abc import Callable
from queue import SimpleQueue
from threading import Thread
from typing import NamedTuple

from lateshard.indexing.models.loaded import Models
from lateshard.indexing.modes.mode import Query
from lateshard.indexing.search.query import encode

MOST_IN_BATCH = 16


class _Waiting(NamedTuple):
    query: Query
    models: Models
    done: asyncio.Future[None]


class QueryBatcher:
    """Encodes together the queries that arrived during the last batch. A lone query starts at once."""

    def __init__(self, observe_size: Callable[[int], None]) -> None:
        self._observe_size = observe_size
        self._waiting: SimpleQueue[_Waiting | None] = SimpleQueue()
        Thread(target=self._work, name="lateshard-encoder", daemon=True).start()

    async def encode(self, query: Query, models: Models) -> None:
        waiting = _Waiting(query, models, asyncio.get_running_loop().create_future())
        self._waiting.put(waiting)
        await waiting.done

    def close(self) -> None:
        self._waiting.put(None)

    def _work(self) -> None:
        while True:
            taken = [self._waiting.get()]
            while len(taken) < MOST_IN_BATCH and not self._waiting.empty():
                taken.append(self._waiting.get())
            batches: dict[Models, list[_Waiting]] = {}
            for waiting in filter(None, taken):
                if not waiting.done.cancelled():
                    batches.setdefault(waiting.models, []).append(waiting)
            for batch in batches.values():
                self._observe_size(len(batch))
                _encode(batch)
            if None in taken:
                return


def _encode(batch: list[_Waiting]) -> None:
    failure = None
    try:
        encode([waiting.query for waiting in batch], batch[0].models)
    except Exception as error:
        if len(batch) > 1:  # One query that is too long must not fail its neighbours.
            for waiting in batch:
                _encode([waiting])
            return
        failure = error
    for waiting in batch:
        waiting.done.get_loop().call_soon_threadsafe(_finish, waiting.done, failure)


def _finish(done: asyncio.Future[None], failure: Exception | None) -> None:
    if done.cancelled():
        return
    if failure:
        done.set_exception(failure)
    else:
        done.set_result(None)
