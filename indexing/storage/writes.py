"""A write: one attempt to change an index, with a folder of its own for the files that it makes.

Its id is `<microsecond it began>-<head version then>-<random>`, and is never used again. Empty files named `write.*`
in its folder mark its state. A live write holds GC's watermark back, and keeps every version since it began.
"""

import contextlib
import os
import re
import threading
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from lateshard.indexing.core.errors import DamagedError, InputError, NotFoundError, RevokedError, StoreError
from lateshard.indexing.storage.backends import TEMPORARY
from lateshard.indexing.storage.commit_files import COMMITS, CommitFile
from lateshard.indexing.storage.log import Log
from lateshard.indexing.storage.store import Store

WRITES = "writes"
BUILDS = "builds"
"""Resumable writes live apart, so that finding them never lists the many small ones."""
FOLDER = re.compile(rf"(?:{WRITES}|{BUILDS})/([0-9]{{16,}})-([0-9]+)-[0-9a-f]{{12}}(?=/|\Z)")
HEARTBEAT = "write.alive"
HEARTBEAT_SECONDS = 300.0
PUBLISHED = "write.published"
ADOPTS = "write.adopts-"
RUNS = "lateshard.runs"
LITTER = {RUNS, ".DS_Store", "Thumbs.db", "desktop.ini", "lost+found"}


class Owner(NamedTuple):
    """What a key says about the write that made it."""

    folder: str
    began: int
    """In microseconds since the epoch."""
    base: int
    """The version that was the head then, or 0."""


@dataclass(frozen=True)
class Write:
    store: Store
    id: str
    resumable: bool = False

    @property
    def folder(self) -> str:
        return f"{BUILDS if self.resumable else WRITES}/{self.id}"

    def key(self, name: str) -> str:
        return f"{self.folder}/{name}"

    def unique_key(self, kind: str, folder: str = "") -> str:
        """A key that no retry or second worker can write to as well."""
        return self.key(f"{folder}/{uuid.uuid4().hex[:12]}.{kind}".lstrip("/"))

    def touch(self) -> None:
        """Tells GC that this write is alive. Writing any file does the same."""
        self.store.write(self.key(HEARTBEAT), b"")

    def adopt(self, key: str) -> None:
        """Keeps the earlier write that made `key` from being revoked for as long as this one is alive."""
        if owner := owner_of(key):
            self.store.write(self.key(ADOPTS + owner.folder.replace("/", ".")), b"")


def begin(log: Log, resumable: bool = False) -> Write:
    """Starts a write, or refuses a place where an index must not or cannot be written."""
    store = log.store
    tip = log.tip()
    if tip is None:
        require_vacant(log)
    elif store.is_local and not os.access(store.url, os.W_OK):
        raise StoreError(f"Cannot write to {store.url}: it is read-only. Change its permissions, or copy it.")
    store.require_create()

    # A clock that runs behind GC's must not give a write that is revoked from the start.
    began = max(microseconds(log.clock()), tip.watermark if tip else 0)
    write = Write(store, f"{began:016d}-{tip.version if tip else 0}-{uuid.uuid4().hex[:12]}", resumable)
    if tip is None or resumable:
        write.touch()  # From now on GC and workers can see it.
    return write


@contextlib.contextmanager
def beating(beat: Callable[[], None]) -> Iterator[None]:
    """Calls `beat` from time to time while the block runs."""
    ended = threading.Event()

    def repeat() -> None:
        while not ended.wait(HEARTBEAT_SECONDS):
            with contextlib.suppress(StoreError):  # The work itself will report a store that stays down.
                beat()

    heart = threading.Thread(target=repeat, name="lateshard-heartbeat", daemon=True)
    heart.start()
    try:
        yield
    finally:
        ended.set()
        heart.join()


@contextlib.contextmanager
def running(log: Log, write: Write) -> Iterator[None]:
    """Keeps a write alive however long it goes without writing a file, and tells GC's doing from damage."""
    try:
        with beating(write.touch):
            yield
    except (DamagedError, NotFoundError):
        require_unrevoked(log.store, log.tip(), [write.folder])
        raise


def require_unrevoked(store: Store, tip: CommitFile | None, keys: list[str]) -> None:
    for key in keys:
        if revokes(tip, key):
            raise RevokedError(
                f"Garbage collection took {store.path(key)} for abandoned, and nothing was published. "
                "Run it again. Unless an `erase` was the cause, give `gc` a longer grace period."
            )


def is_revoked(log: Log, key: str) -> bool:
    """Whether GC has given up on the write that made `key`, so that the file can never be published."""
    return revokes(log.tip(), key)


def unrevoked_writes(log: Log) -> list[str]:
    """The folders of resumable writes that have not published and still could, newest first."""
    store, tip = log.store, log.tip()
    folders = [f"{BUILDS}/{name}" for name in reversed(store.children(BUILDS))]
    recent = [folder for folder in folders if owner_of(folder) and not revokes(tip, folder)]
    published = store.each(lambda folder: store.exists(f"{folder}/{PUBLISHED}"), recent)
    return [folder for folder, is_published in zip(recent, published, strict=True) if not is_published]


def revokes(record: CommitFile | None, key: str) -> bool:
    owner = owner_of(key)
    return record is not None and owner is not None and owner.began < record.watermark


def owner_of(key: str) -> Owner | None:
    match = FOLDER.match(key)
    return Owner(match[0], int(match[1]), int(match[2])) if match else None


def adopted_by(key: str) -> Owner | None:
    """The write that `key` keeps alive, if it is a note left by `Write.adopt`."""
    return owner_of(key.partition(f"/{ADOPTS}")[2].replace(".", "/"))


def microseconds(seconds: float) -> int:
    return int(seconds * 1_000_000)


def require_vacant(log: Log) -> None:
    """Before its first version, a folder may hold only what unfinished writes have left."""
    store = log.store
    if store.is_file():
        raise InputError(
            f"{store.url} is a file, and an index is a folder. The index comes before the source."
        )
    keys = []
    for name in store.children():
        keys += [f"{name}/{child}" for child in store.children(name)] if name in (WRITES, BUILDS) else [name]
    strangers = [key for key in keys if not (owner_of(key) or _is_litter(store, key))]
    # Another writer may have published the first version since we looked.
    if strangers and log.tip() is None:
        raise InputError(
            f"{store.url} is not an index and holds other files, such as {strangers[0]!r}. "
            "It was left alone. The index comes before the source. Choose a new or empty folder for it."
        )


def _is_litter(store: Store, key: str) -> bool:
    name = key.rpartition("/")[2]
    if name == COMMITS:  # A crash during the first commit leaves this folder without a record.
        return all(f"/{TEMPORARY}" in entry.key for entry in store.list(key))
    return name in LITTER or name.startswith(TEMPORARY)
