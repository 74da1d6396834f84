"""Receipts, which let a run take over the finished work of an interrupted one.

A receipt is written last, under a fingerprint of all that its work depends on, and names its files' checksums.
"""

import contextlib
from dataclasses import dataclass
from typing import TypeVar

from xxhash import xxh3_128_hexdigest

from lateshard.indexing.core.errors import DamagedError, NotFoundError
from lateshard.indexing.storage.commit import unrevoked_writes
from lateshard.indexing.storage.log import Log
from lateshard.indexing.storage.manifest import FORMAT, FileRef
from lateshard.indexing.storage.sealed import Sealable, seal, unseal
from lateshard.indexing.storage.writes import Write
from lateshard.indexing.writing.workspace import RECEIPTS


class Work(Sealable):
    """A stage's result."""

    reused: bool = False

    def files(self) -> list[FileRef]:
        raise NotImplementedError


W = TypeVar("W", bound=Work)


@dataclass(frozen=True)
class Receipt:
    """Where some work's receipt goes, if its write can be resumed, and where an earlier run may have left one."""

    write: Write
    fingerprint: str
    earlier: str | None

    @property
    def _key(self) -> str:
        return self.write.key(f"{RECEIPTS}/{self.fingerprint}")

    def find(self, kind: type[W]) -> W | None:
        """The earlier result, if there is one and its files are whole."""
        if not self.write.resumable:
            return None
        store = self.write.store
        # A worker that died just after finishing has left the receipt in this run's own folder.
        for key in filter(None, (self._key, self.earlier)):
            with contextlib.suppress(DamagedError, NotFoundError):
                work = unseal(kind, store.read(key), store.path(key))
                for file in set(work.files()):
                    store.get(file)
                if key == self._key:
                    return work
                self.write.adopt(key)
                return work.but(reused=True)
        return None

    def save(self, work: W) -> W:
        if self.write.resumable:
            self.write.store.write(self._key, seal(work))
        return work


class Receipts:
    """The driver's list of what earlier runs have left."""

    def __init__(self, log: Log, write: Write) -> None:
        self._write = write
        unfinished = unrevoked_writes(log) if write.resumable else []
        folders = [folder for folder in reversed(unfinished) if folder != write.folder]
        entries = [entry for folder in folders for entry in log.store.list(f"{folder}/{RECEIPTS}")]
        self._earlier = {entry.key.rpartition("/")[2]: entry.key for entry in entries}

    def of(self, *depends_on: object) -> Receipt:
        fingerprint = xxh3_128_hexdigest(ascii((FORMAT, *depends_on)).encode())
        return Receipt(self._write, fingerprint, self._earlier.get(fingerprint))
