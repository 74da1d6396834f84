"""What runs inside a worker's process: one `Worker`, kept for the whole run.

Work arrives and leaves as pickled bytes. So nothing is imported before the version is checked and the
threads are set, and arrays are ordinary writable ones that do not point into Ray's object store.
"""

import gc
import logging
import os
import socket
import threading
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass
from importlib.metadata import version
from logging.handlers import QueueHandler
from queue import SimpleQueue

from ray import cloudpickle

from lateshard.indexing.core.errors import ClusterError, LateshardError
from lateshard.indexing.core.runner import Worker
from lateshard.indexing.core.spelling import keep_flags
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
UPDATE_SECONDS = 0.5


@dataclass
class Update:
    """How far an item has come. The last one has a result or an error."""

    done: int
    warnings: list[tuple[str, int, str]]
    """The logger, level and message of each that is new."""
    result: bytes | None = None
    error: LateshardError | None = None


def installed_version() -> str:
    return version("lateshard")


class Actor:
    """An item runs on a thread, and the driver asks for updates. Ray Client cannot stream them."""

    def __init__(self, threads: int, trust_remote_code: bool) -> None:
        from threadpoolctl import threadpool_limits  # sets a variable on import, so not in the driver

        gc.set_threshold(YOUNG_OBJECTS)
        keep_flags()
        os.environ.update(dict.fromkeys(THREAD_VARIABLES, str(threads)))
        threadpool_limits(threads)  # for the libraries that Ray has loaded already
        hide_gpus_unless_given()
        self._worker = Worker(self._advance, threads=threads, trust_remote_code=trust_remote_code)
        self._thread = ThreadPoolExecutor(1)
        self._done = 0
        self._counting = threading.Lock()
        self._warnings: SimpleQueue[logging.LogRecord] = SimpleQueue()
        handler = QueueHandler(self._warnings)
        handler.setLevel(logging.WARNING)
        logging.getLogger("lateshard").addHandler(handler)

    def check(self, driver_version: str, probe: bytes) -> LateshardError | None:
        """Here and in an `Update` an error is a value, since Ray would add a traceback to its message."""
        if installed_version() != driver_version:
            return ClusterError(
                f"The worker on {socket.gethostname()} runs lateshard {installed_version()}, and the driver "
                f"runs {driver_version}. Install the same version on every node."
            )
        try:
            if function := cloudpickle.loads(probe):
                function()
        except LateshardError as error:
            return error
        return None

    def start(self, function: bytes, item: bytes) -> Update:
        def run() -> bytes:
            return cloudpickle.dumps(cloudpickle.loads(function)(self._worker, cloudpickle.loads(item)))

        self._done = 0
        self._result = self._thread.submit(run)
        return self.follow()

    def follow(self) -> Update:
        """Answers as soon as the item ends, and after `UPDATE_SECONDS` at the latest."""
        has_ended = bool(wait([self._result], UPDATE_SECONDS).done)
        records = [self._warnings.get() for _ in range(self._warnings.qsize())]
        update = Update(self._done, [(each.name, each.levelno, each.getMessage()) for each in records])
        try:
            update.result = self._result.result() if has_ended else None
        except LateshardError as error:
            update.error = error
        return update

    def _advance(self, amount: int) -> None:
        with self._counting:  # a stage may report from several threads
            self._done += amount
