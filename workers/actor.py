"""What runs inside a worker's process: one `Worker`, kept for the whole run.

Work arrives and leaves as pickled bytes. So nothing is imported before the version is checked and the
threads are set, and arrays are ordinary writable ones that do not point into Ray's object store.
"""

from __future__ import annotations

import gc
import logging
import os
import socket
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from importlib.metadata import version

from ray import cloudpickle

from lateshard.indexing.core.errors import ClusterError, LateshardError
from lateshard.indexing.core.runner import Worker
from lateshard.workers.gpus import hide_gpus_unless_given

# Read on import by torch, faiss and Arrow; MKL; NumPy; numba; and tokenizers.
THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "MKL_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "NUMBA_NUM_THREADS",
    "RAYON_NUM_THREADS",
)
# Importing torch and transformers makes many lasting objects, which Python's default of 700 keeps rescanning.
YOUNG_OBJECTS = 100_000


@dataclass
class Report:
    """How far one call has come. Amounts are totals, so a lost or repeated report does no harm."""

    done: int = 0
    warnings: list[tuple[str, int, str]] = field(default_factory=list)  # logger, level, message
    result: bytes = b""
    error: LateshardError | None = None


def installed_version() -> str:
    return version("lateshard")


class _Forward(logging.Handler):
    def __init__(self, send: Callable[[logging.LogRecord], None]) -> None:
        super().__init__(logging.WARNING)
        self._send = send

    def emit(self, record: logging.LogRecord) -> None:
        self._send(record)


class Actor:
    """`run` takes one of the actor's two threads, and `report` answers on the other."""

    def __init__(self, threads: int, trust_remote_code: bool) -> None:
        from threadpoolctl import threadpool_limits  # sets a variable on import, so not in the driver

        gc.set_threshold(YOUNG_OBJECTS)
        os.environ.update(dict.fromkeys(THREAD_VARIABLES, str(threads)))
        threadpool_limits(threads)  # for the libraries that Ray has loaded already
        hide_gpus_unless_given()
        self._worker = Worker(self._advance, threads=threads, trust_remote_code=trust_remote_code)
        self._current: tuple[int, Report] = (-1, Report())
        self._counting = threading.Lock()
        logging.getLogger("lateshard").addHandler(_Forward(self._warn))

    def check(self, driver_version: str, probe: bytes) -> Report:
        if installed_version() != driver_version:
            mismatch = ClusterError(
                f"The worker on {socket.gethostname()} runs lateshard {installed_version()}, and the driver "
                f"runs {driver_version}. Install the same version on every node."
            )
            return Report(error=mismatch)
        try:
            if function := cloudpickle.loads(probe):
                function()
        except LateshardError as error:
            return Report(error=error)
        return Report()

    def run(self, ticket: int, function: bytes, item: bytes) -> Report:
        report = Report()
        self._current = (ticket, report)
        try:
            result = cloudpickle.loads(function)(self._worker, cloudpickle.loads(item))
        except LateshardError as error:
            return Report(report.done, report.warnings, error=error)
        return Report(report.done, report.warnings, cloudpickle.dumps(result))

    def report(self, ticket: int, warnings_seen: int) -> Report:
        current_ticket, report = self._current
        if ticket != current_ticket:
            return Report()
        return Report(report.done, report.warnings[warnings_seen:])

    def _warn(self, record: logging.LogRecord) -> None:
        self._current[1].warnings.append((record.name, record.levelno, record.getMessage()))

    def _advance(self, amount: int) -> None:
        with self._counting:  # a stage may report from several threads
            self._current[1].done += amount
