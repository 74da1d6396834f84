"""How SPLADE and BM25 searches fare with many shards and deletes, and on two cores.

Each shard adds a look-up for each query term. The compacted indexes have 2 and 17 shards. Release 0.1 gave these
ratios on 2 cores of an AMD EPYC (Zen 2), and they have not been measured since:

                                                 100,000 passages    a million
                                                 SPLADE   BM25       SPLADE   BM25
    50 shards with 10% deleted over compacted    2.40     2.28       1.16     1.38
    Two threads over one, queries a second       1.18     0.77       1.80     1.58
    Two processes over one                       1.95     1.97       1.94     1.94
"""

import multiprocessing
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchmarks.common import print_table, time_queries
from benchmarks.sparse_inputs import LARGE, SMALL, layouts_of, searches

SECONDS = 0.5
ROUNDS = 3


def print_layouts(data: Path) -> None:
    """A shard holds 65,536 chunks at most, so the compacted index is as near to one shard as its size allows."""
    rows = []
    for size in (SMALL, LARGE):
        built, compacted, deleted = layouts_of(data, size)
        ways = [searches(data, index) for index in (compacted, built, deleted)]
        for mode in ways[0]:
            least, *others = (time_queries(*way[mode])[1] for way in ways)
            cells = [f"{seconds * 1e6:.0f} ({seconds / least:.2f}x)" for seconds in others]
            rows.append(
                [mode, f"{size:,}", f"{least * 1e6:.0f} ({compacted.info()['shards']} shards)", *cells]
            )
    print_table(["µs a query", "Passages", "Compacted", "50 shards", "50 shards, 10% deleted"], rows)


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
        for mode, (search, queries) in searches(data, layouts_of(data, size).compacted).items():
            one, *others = (max(_rate(*way, search, queries) for _ in range(ROUNDS)) for way in ways)
            rows.append(
                [mode, f"{size:,}", f"{one:,.0f}", *(f"{rate:,.0f} ({rate / one:.2f}x)" for rate in others)]
            )
    print_table(["Queries a second", "Passages", "One thread", "Two threads", "Two processes"], rows)
