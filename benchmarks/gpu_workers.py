"""Worker processes that share a GPU as a build's Ray actors do, for a machine with no Ray."""

import multiprocessing
import os
import time
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import Any
from unittest import mock

from benchmarks.common import ONE_THREAD
from lateshard.indexing.core.runner import Worker

_own: dict[str, Any] = {}


class Processes:
    """A `Runner`. It adds up the seconds that each stage takes."""

    def __init__(self, count: int, threads: int) -> None:
        context = multiprocessing.get_context("spawn")
        self.count = count
        self.seconds: Counter[str] = Counter()
        self._pool = ProcessPoolExecutor(count, context, _start, (threads, context.Barrier(count)))
        with mock.patch.dict(os.environ, dict.fromkeys(ONE_THREAD, str(threads))):
            self.on_each(_nothing, None)

    def __enter__(self) -> "Processes":
        return self

    def __exit__(self, *_: object) -> None:
        self._pool.shutdown(cancel_futures=True)

    def map(self, function: Callable, items: Sequence[Any], *, stage: str, **_: Any) -> list[Any]:
        started = time.perf_counter()
        results = list(self._pool.map(partial(_run, function), items))
        self.seconds[stage] += time.perf_counter() - started
        return results

    def on_each(self, function: Callable, item: Any) -> list[Any]:
        return list(self._pool.map(partial(_run_with_the_others, function), [item] * self.count))


def _start(threads: int, barrier: Any) -> None:
    _own.update(worker=Worker(threads=threads), barrier=barrier)


def _nothing(_worker: Worker, _item: None) -> None:
    """Makes the pool start every process."""


def _run(function: Callable, item: Any) -> Any:
    return function(_own["worker"], item)


def _run_with_the_others(function: Callable, item: Any) -> Any:
    _own["barrier"].wait(120)
    return _run(function, item)
