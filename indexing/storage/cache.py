"""Checked local files to memory-map: a local index's own, or copies of a remote index's.

A copy is checked as it enters, and fetched again if it changes. The least recently used goes first, unless it was asked
for within its lease. So the cache can pass its bound, as it can by a sixteenth for each open index when several fetch
at once. When the disk fills, it drops all its other copies. If the marks that record a check cannot be written, each
process checks for itself.
"""

import contextlib
import hashlib
import os
import time
from collections.abc import Iterable
from pathlib import Path

from filelock import FileLock

from lateshard.indexing.core.errors import InputError, NotFoundError, StoreError
from lateshard.indexing.storage.backends import NO_SPACE
from lateshard.indexing.storage.folders import cache_root
from lateshard.indexing.storage.locks import Lock
from lateshard.indexing.storage.log import Log
from lateshard.indexing.storage.manifest import FileRef
from lateshard.indexing.storage.store import NoSpaceError, Store, check, missing

DEFAULT_BYTES = 20 << 30
LEASE_SECONDS = 30
"""A copy is not evicted this soon after it was handed out, so that its user has time to map it."""
ABANDONED_SECONDS = 24 * 3600
CHECKED_TIME = 1_000_000_000
"""The modification time given to a checked copy. Any later change to the file replaces it."""
SMALL_FILE = 256 << 10
"""Reading and checking a local file under this size costs no more than looking up its mark and mapping it."""
MARKS_PER_SLOT = 60
COPIES, LOCKS = "files", "locks"
MOVE = "That is lateshard's cache. Set LATESHARD_CACHE to a folder that can be written and has room."


class Cache:
    """Map a file soon after asking for it. Once mapped it outlives both eviction and GC."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self._files = _InPlace(store) if store.is_local else _Copies(store)

    def open(self, ref: FileRef) -> bytes | Path:
        """A file to map or, where that is no quicker, its bytes, which no later change to it can reach."""
        return self.store.get(ref) if self.store.is_local and ref.size < SMALL_FILE else self.path(ref)

    def fetch(self, refs: Iterable[FileRef]) -> None:
        """Gets remote files several at a time, so that opening them one by one does not wait on each."""
        if not self.store.is_local:
            self.paths(refs)

    def path(self, ref: FileRef) -> Path:
        return self.paths([ref])[0]

    def paths(self, refs: Iterable[FileRef]) -> list[Path]:
        """In the order given."""
        return self._files.paths(list(refs))


class _InPlace:
    """Checks a file once for each size and modification time, and leaves a mark that other processes find."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._folder = cache_root() / "checked"
        self._unsaved: set[str] = set()

    def paths(self, refs: list[FileRef]) -> list[Path]:
        return [self._path(ref) for ref in refs]

    def _path(self, ref: FileRef) -> Path:
        path = Path(self._store.path(ref.key))
        try:
            if not self._has(mark := _mark(path, ref)):
                check(self._store, ref, path)
                self._add(mark)
        except (FileNotFoundError, NotADirectoryError):
            raise missing(self._store, ref.key) from None
        except OSError as error:
            raise StoreError(f"Cannot read {path}: {error.strerror}. Check its permissions.") from None
        return path

    def _has(self, mark: str) -> bool:
        return mark in self._unsaved or mark.encode() in self._marks_beside(mark)

    def _add(self, mark: str) -> None:
        """A fixed number of slots bounds the marks. One lost to a race or to age costs another check."""
        marks = [*self._marks_beside(mark), mark.encode()][-MARKS_PER_SLOT:]
        try:
            _make_private(self._folder)
            (self._folder / mark[:3]).write_bytes(b"\n".join(marks))
        except OSError:
            self._unsaved.add(mark)

    def _marks_beside(self, mark: str) -> list[bytes]:
        try:
            return (self._folder / mark[:3]).read_bytes().split()
        except OSError:
            return []


class _Copies:
    """A folder that processes share. A copy's access time is when it was last asked for."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._folder = cache_root() / COPIES
        self._locks = cache_root() / LOCKS
        self._bound = _bound()
        self._room = 0
        self._room_lock = Lock()

    def paths(self, refs: list[FileRef]) -> list[Path]:
        paths = [self._folder / _copy_name(self._store, ref) for ref in refs]
        wanted = dict(zip(paths, refs, strict=True))
        try:
            try:
                self._fetch_all(wanted)
            except (NoSpaceError, OSError) as error:
                if isinstance(error, OSError) and error.errno not in NO_SPACE:
                    raise
                _evict(self._folder, 0)  # The disk has less room than the bound.
                self._fetch_all(wanted)
        except NoSpaceError as error:
            raise NoSpaceError(f"{error} {MOVE}") from None
        except OSError as error:
            raise StoreError(f"Cannot write to {self._folder}: {error.strerror}. {MOVE}") from None
        return paths

    def _fetch_all(self, wanted: dict[Path, FileRef]) -> None:
        # A second pass renews the leases that ran out during a long fetch, and replaces what was evicted.
        for _ in range(2):
            absent = [path for path, ref in wanted.items() if not _use(path, ref)]
            if not absent:
                break
            _make_private(self._folder)
            _make_private(self._locks)
            self._make_room(sum(wanted[path].size for path in absent))
            self._store.each(lambda path: self._fetch(wanted[path], path), absent)

    def _fetch(self, ref: FileRef, path: Path) -> None:
        # Replicas that start together download a file once, and then share its pages in memory.
        with _lock_of(path):
            if _use(path, ref):
                return
            partial = path.with_suffix(".part")
            try:
                partial.touch(0o600)
                self._store.download(ref.key, partial)
                check(self._store, ref, partial)
                with partial.open("rb") as file:
                    os.fsync(file.fileno())
                partial.replace(path)
                os.utime(path, (time.time(), CHECKED_TIME))
            except NotFoundError:
                raise missing(self._store, ref.key) from None
            finally:
                partial.unlink(missing_ok=True)

    def _make_room(self, size: int) -> None:
        """Frees a sixteenth of the bound beyond what is needed, so that few fetches scan the folder."""
        with self._room_lock:
            self._room -= size
            if self._room < 0:
                self._room = self._bound // 16
                _evict(self._folder, self._bound - self._room - size)


class Purger:
    """Follows an index's erasures, and after each removes this machine's copies of files that the head lacks."""

    def __init__(self, log: Log) -> None:
        self._log = log
        self.erased = 0
        """That of the last record which it has followed."""

    def follow(self, erased: int) -> None:
        store = self._log.store
        if erased != self.erased and not store.is_local:
            # Once for all the processes that share the cache, since it drops earlier versions' copies too.
            mark = cache_root() / "erased" / _index_name(store)
            try:
                if not mark.exists() or mark.read_text() != str(erased):
                    self._purge()
                    _make_private(mark.parent)
                    mark.write_text(str(erased))
            except OSError as error:
                raise StoreError(f"Cannot write to {error.filename}: {error.strerror}. {MOVE}") from None
        self.erased = erased

    def _purge(self) -> None:
        # Release 0.1 named no index, and nothing reads its copies now.
        store, owners = self._log.store, (_index_name(self._log.store), "")
        copies = [path for path in cache_root().glob(f"{COPIES}/*") if path.name.rpartition("-")[0] in owners]
        # The head is read last, so that it is no older than any of the copies.
        held = {_copy_name(store, file) for file in self._log.head().files()} if copies else set()
        for path in (each.with_suffix("") for each in copies if each.stem not in held):
            with _lock_of(path):
                path.unlink(missing_ok=True)
                path.with_suffix(".part").unlink(missing_ok=True)


def _lock_of(copy: Path) -> FileLock:
    """It is held while the copy is being fetched."""
    return FileLock(copy.parent.parent / LOCKS / copy.name[-2:])


def _index_name(store: Store) -> str:
    return _digest(store.url)[:16]


def _copy_name(store: Store, ref: FileRef) -> str:
    return f"{_index_name(store)}-{_digest(ref.key, ref.checksum)}"


def _use(path: Path, ref: FileRef) -> bool:
    """Whether `path` is an unchanged copy, which then counts as just used."""
    try:
        status = path.stat()
        is_whole = status.st_size == ref.size and status.st_mtime == CHECKED_TIME
        if is_whole:
            os.utime(path, (time.time(), CHECKED_TIME))
    except FileNotFoundError:
        return False
    return is_whole


def _evict(folder: Path, target: int) -> None:
    """Removes the least recently used copies until `target` bytes are left, or only leased ones."""
    files = []
    for path in folder.iterdir():
        with contextlib.suppress(FileNotFoundError):
            status = path.stat()
            files.append((max(status.st_atime, status.st_mtime), status.st_size, path))
    total = sum(size for _, size, _ in files)
    now = time.time()
    for used, size, path in sorted(files):
        if path.suffix == ".part":
            is_spare = now - used > ABANDONED_SECONDS
        else:
            is_spare = total > target and now - used >= LEASE_SECONDS
        if is_spare:
            path.unlink(missing_ok=True)
            total -= size


def _bound() -> int:
    text = os.environ.get("LATESHARD_CACHE_BYTES") or str(DEFAULT_BYTES)
    if not text.isdecimal():
        raise InputError(f"LATESHARD_CACHE_BYTES is {text!r}. Set it to a whole number of bytes.")
    return int(text)


def _mark(path: Path, ref: FileRef) -> str:
    status = path.stat()
    return _digest(path, ref.checksum, status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino)


def _digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()


def _make_private(folder: Path) -> None:
    folder.parent.mkdir(0o700, parents=True, exist_ok=True)
    folder.mkdir(0o700, exist_ok=True)
