"""Workers that share a GPU take turns on it.

Left alone, they all slow down together, finish together, and then leave it idle while they all chunk and
write. A turn only helps speed, so a worker that cannot get one goes ahead without.
"""

import os
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import xxhash
from filelock import FileLock, Timeout

from lateshard.indexing.storage.folders import cache_root

AT_ONCE = 3
"""More than one, so that the GPU has work while a worker waits for its codes or prepares a batch."""
PATIENCE_SECONDS = 30.0
_POLL_SECONDS = 0.01


@contextmanager
def turn(device: str) -> Iterator[bool]:
    """Gives whether the turn was had. The system frees that of a worker that dies."""
    gpu = repr((socket.gethostname(), os.environ.get("CUDA_VISIBLE_DEVICES"), device))
    folder = cache_root() / "turns" / xxhash.xxh3_64_hexdigest(gpu.encode())
    lock = None
    with suppress(OSError):
        lock = _first_free([FileLock(folder / str(slot), thread_local=False) for slot in range(AT_ONCE)])
    try:
        yield lock is not None
    finally:
        if lock is not None:
            lock.release()


def _first_free(locks: list[FileLock]) -> FileLock | None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while True:
        for lock in locks:
            with suppress(Timeout):
                lock.acquire(blocking=False)
                return lock
        if time.monotonic() > deadline:
            return None
        time.sleep(_POLL_SECONDS)
