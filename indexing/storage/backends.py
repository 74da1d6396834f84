"""The raw operations of a store, once for a local disk and once for object stores.

Paths here are whole and trusted, and errors are the platform's own. `Store` takes care of both.
"""

import contextlib
import os
import shutil
import threading
import uuid
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from functools import cached_property
from typing import Any, NamedTuple

from lateshard.indexing.errors import StoreError

TEMPORARY = ".lateshard-tmp-"
"""Starts the name of a file that is in use for a moment only. A crash may leave one behind."""

S3_OPTIONS = {
    "config_kwargs": {"connect_timeout": 5, "read_timeout": 30, "retries": {"total_max_attempts": 2}},
    # With more, s3fs asks for an object's size before each read, which doubles the cost of polling.
    "max_concurrency": 1,
}
PARALLEL_REQUESTS = 8


class Entry(NamedTuple):
    key: str
    size: int
    modified: float
    """Seconds since the epoch, by the store's clock."""


class LocalBackend:
    """fsspec's local writes are neither atomic nor durable, so this uses the operating system directly."""

    def __init__(self, root: str) -> None:
        self._root = root

    def read(self, path: str) -> bytes:
        with open(path, "rb") as file:
            return file.read()

    def read_range(self, path: str, start: int, stop: int) -> bytes:
        with open(path, "rb") as file:
            file.seek(start)
            return file.read(stop - start)

    def download(self, path: str, target: str) -> None:
        shutil.copyfile(path, target)

    def write(self, path: str, data: memoryview) -> None:
        with _staged(path, data) as temporary:
            os.replace(temporary, path)

    def create(self, path: str, data: memoryview) -> bool:
        with _staged(path, data) as temporary:
            try:
                os.link(temporary, path)
            except FileExistsError:
                return False
        return True

    def exists(self, path: str) -> bool:
        try:
            os.stat(path)
        except (FileNotFoundError, NotADirectoryError):
            return False
        return True

    def children(self, path: str) -> list[str]:
        return os.listdir(path)

    def find(self, path: str) -> list[Entry]:
        found = []
        for child in list(os.scandir(path)):
            # Another process may remove a file or folder after it was listed.
            with contextlib.suppress(FileNotFoundError):
                if child.is_dir(follow_symlinks=False):
                    found += self.find(child.path)
                else:
                    status = child.stat(follow_symlinks=False)
                    found.append(Entry(child.path, status.st_size, status.st_mtime))
        return found

    def delete(self, paths: list[str]) -> None:
        for path in paths:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(path)
        for folder in {os.path.dirname(path) for path in paths}:
            # rmdir stops at a folder that holds something. Top folders stay: other writers are using them.
            with contextlib.suppress(OSError):
                while self._root not in (folder, os.path.dirname(folder)):
                    os.rmdir(folder)
                    folder = os.path.dirname(folder)


@contextlib.contextmanager
def _staged(path: str, data: memoryview) -> Iterator[str]:
    """Yields a durable temporary file beside `path`, and afterwards makes the folder durable."""
    folder = os.path.dirname(path)
    temporary = os.path.join(folder, TEMPORARY + uuid.uuid4().hex)
    _make_folder(folder)
    try:
        with open(temporary, "xb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        yield temporary
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(temporary)
    _sync_folder(folder)


def _make_folder(folder: str) -> None:
    if os.path.isdir(folder):
        return
    parent = os.path.dirname(folder)
    _make_folder(parent)
    with contextlib.suppress(FileExistsError):
        os.mkdir(folder)
    _sync_folder(parent)


def _sync_folder(folder: str) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


class ObjectBackend:
    _memory_lock = threading.Lock()

    def __init__(self, protocol: str, url: str) -> None:
        self._protocol = protocol
        self._url = url
        self._probed = protocol == "memory"

    @cached_property
    def _fs(self) -> Any:
        import fsspec

        options = S3_OPTIONS if self._protocol == "s3" else {}
        # The listing cache would hide other writers' keys, and a cached instance keeps an earlier endpoint.
        fs, _ = fsspec.url_to_fs(self._url, use_listings_cache=False, skip_instance_cache=True, **options)
        if self._protocol == "s3":
            fs.retries = 3  # These multiply with botocore's own.
        return fs

    def read(self, path: str) -> bytes:
        return self._fs.cat_file(path)

    def read_range(self, path: str, start: int, stop: int) -> bytes:
        return self._fs.cat_file(path, start=start, end=stop)

    def download(self, path: str, target: str) -> None:
        self._fs.get_file(path, target)

    def write(self, path: str, data: memoryview) -> None:
        self._put(path, data.tobytes(), "overwrite")

    def create(self, path: str, data: memoryview) -> bool:
        if not self._probed:
            self._probe()
        return self._put_if_absent(path, data.tobytes())

    def exists(self, path: str) -> bool:
        # fsspec's own `exists` answers False when the store cannot be reached.
        try:
            return self._fs.info(path)["type"] == "file"
        except FileNotFoundError:
            return False

    def children(self, path: str) -> list[str]:
        names = [name.rstrip("/") for name in self._fs.ls(path, detail=False)]
        folder = self._fs._strip_protocol(path)
        return [name.rpartition("/")[2] for name in names if name != folder]

    def find(self, path: str) -> list[Entry]:
        folder = self._fs._strip_protocol(path)
        with self._guard():
            found = self._fs.find(path, detail=True)
        return [
            Entry(path + name.removeprefix(folder), info["size"], _modified(info))
            for name, info in found.items()
            if info["type"] == "file" and name.startswith(folder + "/") and not name.endswith("/")
        ]

    def delete(self, paths: list[str]) -> None:
        # One request a file, because fsspec's bulk `rm` treats its paths as patterns.
        with ThreadPoolExecutor(PARALLEL_REQUESTS) as pool:
            list(pool.map(self._delete_one, paths))

    def _delete_one(self, path: str) -> None:
        with self._guard(), contextlib.suppress(FileNotFoundError):
            self._fs.rm_file(path)

    def _put(self, path: str, data: bytes, mode: str) -> None:
        with self._guard():
            self._fs.pipe_file(path, data, mode=mode)

    def _put_if_absent(self, path: str, data: bytes) -> bool:
        try:
            self._put(path, data, "create")
        except FileExistsError:
            return False
        except OSError:
            # Stores differ in how they tell a loser that it lost.
            if self.exists(path):
                return False
            raise
        return True

    def _probe(self) -> None:
        path = f"{self._url}/{TEMPORARY}{uuid.uuid4().hex}"
        self._put(path, b"first", "overwrite")
        overwritten = self._put_if_absent(path, b"second")
        self._delete_one(path)
        if overwritten:
            raise StoreError(
                f"{self._url} ignores conditional writes, so writers could overwrite each other's versions. "
                "Use a store that honours If-None-Match, or upgrade this one."
            )
        self._probed = True

    def _guard(self) -> contextlib.AbstractContextManager[Any]:
        """fsspec's memory file system is one dictionary, with no lock of its own."""
        return self._memory_lock if self._protocol == "memory" else contextlib.nullcontext()


def _modified(info: dict[str, Any]) -> float:
    """The field's name in S3, Google Cloud Storage, Azure and memory listings."""
    when = info.get("LastModified") or info.get("mtime") or info.get("last_modified") or info["created"]
    return when.timestamp() if isinstance(when, datetime) else float(when)
