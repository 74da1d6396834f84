"""The folder that holds an index, on a local disk or an object store, addressed by relative keys."""

import importlib.util
import os
import re
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar

import xxhash

from lateshard.indexing.core.errors import DamagedError, InputError, LateshardError, NotFoundError, StoreError
from lateshard.indexing.storage.backends import NO_SPACE, PARALLEL_REQUESTS, Entry, describe
from lateshard.indexing.storage.local_disk import LocalBackend
from lateshard.indexing.storage.manifest import FileRef
from lateshard.indexing.storage.object_store import ObjectBackend

# Protocol: the module that speaks it, and what to install.
DRIVERS = {
    "memory": ("fsspec", "fsspec"),
    "s3": ("s3fs", "s3fs"),
    "gs": ("gcsfs", "lateshard[gcs]"),
    "gcs": ("gcsfs", "lateshard[gcs]"),
    "az": ("adlfs", "lateshard[azure]"),
    "abfs": ("adlfs", "lateshard[azure]"),
    "abfss": ("adlfs", "lateshard[azure]"),
}
LOOKUPS = {"read", "read_range", "download", "children", "find"}
"""The operations for which an absent path is an answer, not a failure."""
BLOCK = 1 << 20
REPAIR = "Run `lateshard verify`, then `lateshard restore` from a backup, roll back, or rebuild the index."

Names = list[str]
Entries = list[Entry]
Item = TypeVar("Item")
Result = TypeVar("Result")


class NoSpaceError(StoreError):
    """A disk of this machine is full."""


class Store:
    """Making one creates nothing and contacts nothing. It pickles as its URL."""

    def __init__(self, url: str | os.PathLike[str]) -> None:
        protocol, self.url = _locate(os.fspath(url))
        self.is_local = protocol == "file"
        self.is_remote = protocol not in ("file", "memory")
        self._probed = protocol == "memory"
        self.name = self.url.rpartition("/")[2]
        self._backend = LocalBackend(self.url) if self.is_local else ObjectBackend(protocol, self.url)

    def __reduce__(self) -> tuple[Any, ...]:
        return _reopen, (self.url,)

    def __repr__(self) -> str:
        return f"Store({self.url!r})"

    def path(self, key: str) -> str:
        """The whole path or URL of a key. Keys come from manifests, so none may point outside the index."""
        if "\\" in key or "\0" in key or "?" in key or {"", ".", ".."} & set(key.split("/")):
            raise DamagedError(f"{self.url} names the file {key!r}, which is not inside it. {REPAIR}")
        return f"{self.url}/{key}"

    def read(self, key: str) -> bytes:
        return self._call("read", self.path(key))

    def read_range(self, key: str, start: int, stop: int) -> bytes:
        """Some bytes from `start`, which lies within the file, up to `stop` or the file's end."""
        return self._call("read_range", self.path(key), start, stop) if start < stop else b""

    def download(self, key: str, target: Path) -> None:
        """Copies a file to the local disk without holding it in memory."""
        self._call("download", self.path(key), str(target))

    def write(self, key: str, data: Any) -> None:
        """Replaces the file atomically and durably. `data` is bytes or any other buffer."""
        self._call("write", self.path(key), _view(data))

    def create(self, key: str, data: Any) -> bool:
        """Writes the file unless it exists. After a lost reply, False or an error may hide a success."""
        self.require_create()
        return self._call("create", self.path(key), _view(data))

    def require_create(self) -> None:
        """Refuses a store on which `create` does not work, or could replace a file. It is tried once."""
        if not self._probed:
            self._call("probe", self.url)
            self._probed = True

    def put(self, key: str, data: Any) -> FileRef:
        view = _view(data)
        self.write(key, view)
        return FileRef(key=key, size=view.nbytes, checksum=checksum(view))

    def get(self, ref: FileRef) -> bytes:
        try:
            data = self.read(ref.key)
        except NotFoundError:
            raise missing(self, ref.key) from None
        check(self, ref, data)
        return data

    def exists(self, key: str) -> bool:
        return self._call("exists", self.path(key))

    def is_file(self) -> bool:
        """Whether the URL names a file, where a folder or nothing should be."""
        return os.path.isfile(self.url) if self.is_local else self._call("exists", self.url)

    def children(self, prefix: str = "") -> Names:
        """The sorted names of the files and folders directly inside a folder."""
        try:
            return sorted(self._call("children", self._folder(prefix)))
        except NotFoundError:
            return []

    def list(self, prefix: str = "") -> Entries:
        """Every file under a folder, at any depth, sorted by key."""
        try:
            found = self._call("find", self._folder(prefix))
        except NotFoundError:
            return []
        return sorted(entry._replace(key=entry.key[len(self.url) + 1 :]) for entry in found)

    def delete(self, keys: Iterable[str]) -> None:
        """Removing an absent file succeeds."""
        if paths := [self.path(key) for key in keys]:
            self._call("delete", paths)

    def each(self, fetch: Callable[[Item], Result], items: Sequence[Item]) -> Sequence[Result]:
        """Applies `fetch` to every item, several at a time where each waits on a network."""
        if self.is_local or len(items) < 2:
            return [fetch(item) for item in items]
        with ThreadPoolExecutor(PARALLEL_REQUESTS) as pool:
            return list(pool.map(fetch, items))

    def _folder(self, prefix: str) -> str:
        return self.path(prefix.removesuffix("/")) if prefix else self.url

    def _call(self, operation: str, path: str | Names, *arguments: Any) -> Any:
        try:
            return self._io(operation, path, *arguments)
        except (LateshardError, MemoryError):
            raise
        except Exception as error:  # Each driver has an exception tree of its own.
            raise self._explain(
                error, operation, path if isinstance(path, str) else self.url, arguments
            ) from None

    def _explain(self, error: Exception, operation: str, path: str, arguments: tuple) -> LateshardError:
        if operation in LOOKUPS and isinstance(error, FileNotFoundError | NotADirectoryError):
            return NotFoundError(f"{path} does not exist.")
        cause, is_full = describe(error), getattr(error, "errno", None) in NO_SPACE
        if is_full and operation == "download":
            return NoSpaceError(f"Cannot write to {os.path.dirname(arguments[0])}: {cause}.")
        if is_full and self.is_local:
            return NoSpaceError(f"Cannot write to {path}: {cause}. Free some, as `lateshard gc` does.")
        verb = "read" if operation in LOOKUPS or operation == "exists" else "write to"
        suspects = (
            "the path and its permissions" if self.is_local else "the URL, the credentials and the store"
        )
        return StoreError(f"Cannot {verb} {path}: {cause}. Check {suspects}.")

    def _io(self, operation: str, path: str | Names, *arguments: Any) -> Any:
        """All I/O passes through here, so that a test can make any of it fail."""
        return getattr(self._backend, operation)(path, *arguments)


def checksum(source: bytes | memoryview | Path) -> str:
    if not isinstance(source, Path):
        return xxhash.xxh3_128_hexdigest(source)
    digest = xxhash.xxh3_128()
    with source.open("rb") as file:
        while block := file.read(BLOCK):
            digest.update(block)
    return digest.hexdigest()


def check(store: Store, ref: FileRef, content: bytes | Path) -> None:
    """Raises unless `content` is the file that `ref` describes."""
    size = content.stat().st_size if isinstance(content, Path) else len(content)
    if size != ref.size:
        raise DamagedError(f"{store.path(ref.key)} is damaged: it has {size} bytes, not {ref.size}. {REPAIR}")
    if checksum(content) != ref.checksum:
        raise DamagedError(f"{store.path(ref.key)} is damaged: its checksum does not match. {REPAIR}")


def missing(store: Store, key: str) -> DamagedError:
    return DamagedError(f"{store.path(key)} is missing. {REPAIR}")


def _view(data: Any) -> memoryview:
    view = memoryview(data)
    return view.cast("B") if view.c_contiguous and view.nbytes else memoryview(view.tobytes())


def _locate(url: str) -> tuple[str, str]:
    """The protocol, and the one spelling of the URL: for a local folder, its absolute path."""
    protocol, separator, rest = url.partition("://")
    if not separator:
        protocol, rest = "file", url
    if not rest.strip("/") or "\0" in rest:
        raise InputError(f"{url!r} names no index. Give a folder, or a URL such as s3://bucket/name.")
    if protocol == "file":
        return protocol, os.path.abspath(os.path.expanduser(rest))
    if "?" in rest or re.match(r"[^/]*:.*@", rest):
        raise InputError("An index's URL takes no password or query. Put credentials in the environment.")
    if protocol not in DRIVERS:
        raise InputError(f"Cannot keep an index at {url}. Use a local folder, s3://, gs:// or az://.")
    module, requirement = DRIVERS[protocol]
    if importlib.util.find_spec(module) is None:
        raise InputError(f"{protocol}:// needs a driver. Run: pip install '{requirement}'")
    return protocol, f"{protocol}://{rest.strip('/')}"


@lru_cache(maxsize=32)
def _reopen(url: str) -> Store:
    """A worker receives the same store with every task, and should connect to it once."""
    return Store(url)
