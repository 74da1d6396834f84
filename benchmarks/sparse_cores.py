"""How SPLADE and BM25 searches fare on two cores, in threads and in processes."""

import multiprocessing
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchmarks.common import print_table, time_queries
from benchmarks.sparse_inputs import LARGE, SMALL, index_of, searches

SECONDS = 0.5
ROUNDS = 3


def _rate(worker: Callable, workers: int, search: Callable, queries: list) -> float:
    """Queries a second from some threads or forked processes together, each with its own queries."""
    start, rates = multiprocessing.Barrier(workers), multiprocessing.Array("d", workers)

    def work(number: int) -> None:
        own, done = queries[number::workers], 0
        time_queries(search, own, 1)  # A forked process has to map the index's pages again.
        start.wait()
        started = time.perf_counter()
        while (taken := time.perf_counter() - started) < SECONDS:
            search(own[done % len(own)])
            done += 1
        rates[number] = done / taken

    running: list[Any] = [worker(target=work, args=(number,)) for number in range(workers)]
    for each in running:
        each.start()
    for each in running:
        each.join()
    return sum(rates)


def print_cores(data: Path) -> None:
    ways = [(threading.Thread, 1), (threading.Thread, 2), (multiprocessing.get_context("fork").Process, 2)]
    rows = []
    for size in (SMALL, LARGE):
        for mode, (search, queries) in searches(data, index_of(data, size)).items():
            one, *others = (max(_rate(*way, search, queries) for _ in range(ROUNDS)) for way in ways)
            rows.append(
                [mode, f"{size:,}", f"{one:,.0f}", *(f"{rate:,.0f} ({rate / one:.2f}x)" for rate in others)]
            )
    print_table(["Queries a second", "Passages", "One thread", "Two threads", "Two processes"], rows)
