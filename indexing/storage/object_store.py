"""A store that fsspec reaches: S3, Google Cloud Storage, Azure, or this process's memory."""

import contextlib
import operator
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from functools import partial
from typing import Any

from lateshard.indexing.core.errors import StoreError
from lateshard.indexing.storage.backends import PARALLEL_REQUESTS, Entry, describe, temporary_name
from lateshard.indexing.storage.locks import Lock

_MEMORY_LOCK = Lock()


class _Connection:
    def __init__(self, protocol: str, url: str) -> None:
        import fsspec

        # The listing cache would hide other writers' keys, and a cached instance keeps an earlier endpoint.
        options: dict[str, Any] = {"use_listings_cache": False, "skip_instance_cache": True}
        self._send: Callable[[Callable[[], Any]], Any] = _in_turn if protocol == "memory" else operator.call
        if protocol == "s3":
            from lateshard.indexing.storage import s3

            options |= s3.OPTIONS
            self._send = s3.Patience().call
        self.fs, _ = fsspec.url_to_fs(url, **options)
        if protocol == "s3":
            self.fs.retries = 1  # More would multiply the tries that the user has allowed botocore.

    def call(self, method: str, *arguments: Any, **options: Any) -> Any:
        return self._send(partial(getattr(self.fs, method), *arguments, **options))


def _in_turn(request: Callable[[], Any]) -> Any:
    """fsspec's memory file system is one dictionary, with no lock of its own."""
    with _MEMORY_LOCK:
        return request()


class ObjectBackend:
    def __init__(self, protocol: str, url: str) -> None:
        self._protocol = protocol
        self._url = url
        self._connections: dict[int, _Connection] = {}

    @property
    def _connection(self) -> _Connection:
        """One for each process. A forked child can neither use its parent's sockets nor safely close them."""
        process = os.getpid()
        if process not in self._connections:
            self._connections.setdefault(process, _Connection(self._protocol, self._url))
        return self._connections[process]

    def read(self, path: str) -> bytes:
        return self._connection.call("cat_file", path)

    def read_range(self, path: str, start: int, stop: int) -> bytes:
        return self._connection.call("cat_file", path, start=start, end=stop)

    def download(self, path: str, target: str) -> None:
        self._connection.call("get_file", path, target)

    def write(self, path: str, data: memoryview) -> None:
        self._connection.call("pipe_file", path, data.tobytes(), mode="overwrite")

    def create(self, path: str, data: memoryview) -> bool:
        try:
            self._connection.call("pipe_file", path, data.tobytes(), mode="create")
        except FileExistsError:
            return False
        except OSError:
            # Stores differ in how they tell a loser that it lost.
            if self.exists(path):
                return False
            raise
        return True

    def probe(self, root: str) -> None:
        path, data = f"{root}/{temporary_name()}", memoryview(b"probe")
        try:
            self.create(path, data)
            fault = "it ignores the condition" if self.create(path, data) else None
        except Exception as error:
            self.write(path, data)  # If this fails too, the condition is not what is wrong.
            fault = f"it answers: {describe(error)}"
        with contextlib.suppress(Exception):  # A writer needs no right to delete, and GC takes what is left.
            self._delete_one(path)
        if fault:
            raise StoreError(
                f"{root} has no working conditional writes ({fault}), so writers could overwrite each other's "
                "versions. Use a store that honours If-None-Match, or upgrade this one."
            )

    def exists(self, path: str) -> bool:
        # fsspec's own `exists` answers False when the store cannot be reached.
        try:
            return self._connection.call("info", path)["type"] == "file"
        except FileNotFoundError:
            return False

    def children(self, path: str) -> list[str]:
        names = [name.rstrip("/") for name in self._connection.call("ls", path, detail=False)]
        folder = self._connection.fs._strip_protocol(path)
        return [name.rpartition("/")[2] for name in names if name != folder]

    def find(self, path: str) -> list[Entry]:
        folder = self._connection.fs._strip_protocol(path)
        return [
            Entry(path + name.removeprefix(folder), info["size"], _modified(info))
            for name, info in self._connection.call("find", path, detail=True).items()
            if info["type"] == "file" and name.startswith(folder + "/") and not name.endswith("/")
        ]

    def delete(self, paths: list[str]) -> None:
        # One request a file, because fsspec's bulk `rm` treats its paths as patterns.
        with ThreadPoolExecutor(PARALLEL_REQUESTS) as pool:
            list(pool.map(self._delete_one, paths))

    def _delete_one(self, path: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            self._connection.call("rm_file", path)


def _modified(info: dict[str, Any]) -> float:
    """The field's name in S3, Google Cloud Storage, Azure and memory listings."""
    when = info.get("LastModified") or info.get("mtime") or info.get("last_modified") or info["created"]
    return when.timestamp() if isinstance(when, datetime) else float(when)
