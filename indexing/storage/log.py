"""Reading an index's history: its head, an earlier version, or the list of them.

If something else deletes a record while the hint cannot be written, a reader that is already polling stays before
the gap until the hint changes. One that opens the index finds the newest record by listing, and is not misled.
"""

import bisect
import logging
import time
from collections.abc import Callable, Sequence
from typing import Any

from lateshard.indexing.core.errors import DamagedError, NotFoundError
from lateshard.indexing.core.values import Value
from lateshard.indexing.storage import pages
from lateshard.indexing.storage.commit_files import (
    HINT,
    CommitFile,
    Hint,
    check_follows,
    commit_key,
    find_commit_file,
    newest_listed,
    read_commit_file,
    read_hinted,
)
from lateshard.indexing.storage.locks import Lock
from lateshard.indexing.storage.manifest import Manifest
from lateshard.indexing.storage.pages import Contents
from lateshard.indexing.storage.sealed import TooNewError, unseal
from lateshard.indexing.storage.store import Store, missing

logger = logging.getLogger("lateshard.storage")


class VersionInfo(Value):
    version: int
    time: float
    """Seconds since the epoch, by the writer's clock."""
    operation: str
    counts: dict[str, int]
    retained: bool


class Log:
    """Remembers the head, so keep one for as long as the index is open. Threads may share it."""

    def __init__(self, store: Store, clock: Callable[[], float] = time.time) -> None:
        self.store = store
        self.clock = clock
        self._lock = Lock()
        self._tip: CommitFile | None = None
        self._hint: bytes | None = None
        self._read_at = 0.0
        self._contents: Contents | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Log, (self.store, self.clock)

    def head(self) -> Manifest:
        """The newest version. While it stays the same, this is two tiny reads and returns the same object."""
        head = self.head_or_none()
        if head is None:
            raise self.no_index()
        return head

    def head_or_none(self) -> Manifest | None:
        latest = self.latest()
        return latest[1].manifest if latest else None

    def at(self, version: int) -> Manifest:
        return self.contents_at(version, self.required_tip()).manifest

    def versions(self, limit: int | None = None) -> list[VersionInfo]:
        """Every version, or the newest `limit` of them, oldest first."""
        tip = self.required_tip()
        first = 1 if limit is None else max(1, tip.version - limit + 1)
        return [
            VersionInfo(
                version=record.version,
                time=record.time,
                operation=record.operation,
                counts=record.counts,
                retained=record.version >= tip.oldest,
            )
            for record in self.commit_files_from(first, tip)
        ]

    def tip(self) -> CommitFile | None:
        """The newest record, or None where there is no index."""
        with self._lock:
            try:
                hint = self.store.read(HINT)
            except NotFoundError:
                hint = None
            tip = self._tip
            # With no hint, only the record itself can show that the index is still there.
            if not (tip and hint == self._hint and (hint or find_commit_file(self.store, tip.number) == tip)):
                tip = self._start_from(hint)
            while tip and (following := find_commit_file(self.store, tip.number + 1)):
                check_follows(self.store, tip, following)
                tip = following
            self._tip, self._hint, self._read_at = tip, hint, time.time()
            return tip

    def required_tip(self) -> CommitFile:
        tip = self.tip()
        if tip is None:
            raise self.no_index()
        return tip

    def latest(self) -> tuple[CommitFile, Contents] | None:
        """The newest record, and the version that it stands for."""
        while tip := self.tip():
            contents = self._contents
            if contents is None or contents.body != tip.body:
                try:
                    contents = self._contents = pages.load(self.store, tip.body, contents)
                except DamagedError:
                    if self._was_collected(tip.version):
                        continue
                    raise
            return tip, contents
        return None

    def contents_at(self, version: int, tip: CommitFile) -> Contents:
        if not tip.oldest <= version <= tip.version:
            state = "is no longer retained" if 1 <= version < tip.oldest else "does not exist"
            raise NotFoundError(
                f"Version {version} of {self.store.url} {state}. "
                f"Choose one from {tip.oldest} to {tip.version}."
            )
        body = read_commit_file(self.store, self._number_of(version, tip), tip.index).body
        try:
            return pages.load(self.store, body, self._contents)
        except DamagedError:
            if self._was_collected(version):
                return self.contents_at(version, self.required_tip())
            raise

    def commit_files_from(self, version: int, tip: CommitFile) -> Sequence[CommitFile]:
        """The record that published each version, from `version` to the tip's."""
        numbers = range(self._number_of(version, tip), tip.number + 1)
        records = self.store.each(lambda number: read_commit_file(self.store, number, tip.index), numbers)
        return [record for record in records if not record.is_gc]

    def remember(self, record: CommitFile, contents: Contents) -> None:
        """Spares a writer from reading back what it has just published."""
        self._contents = contents
        with self._lock:
            if record.previous == (self._tip and self._tip.commit):
                self._tip = record

    def last_seen(self) -> tuple[CommitFile, Manifest]:
        """The newest record and version that this log has read or published, without asking the store again."""
        tip, contents = self._tip, self._contents
        return tip or self.required_tip(), contents.manifest if contents else self.head()

    @property
    def erased(self) -> int:
        """That of the newest record that this log has read."""
        return self._tip.erased if self._tip else 0

    def no_index(self) -> NotFoundError:
        return NotFoundError(
            f"There is no index at {self.store.url}. Check the path, or make one with `lateshard build`."
        )

    def _start_from(self, data: bytes | None) -> CommitFile | None:
        """Where to probe forward from, on the first call and whenever the hint has changed."""
        hint, known = self._parse_hint(data), self._tip
        if known and hint and hint.index == known.index:
            if hint.number >= known.number:
                return known if hint.commit == known.commit else read_hinted(self.store, hint)
            if find_commit_file(self.store, known.number) == known:
                return known  # A busy index's hint lags.

        # A stale hint that stands just before a missing record looks like the head. Only a listing can tell.
        newest = newest_listed(self.store)
        record = read_hinted(self.store, hint) if hint else None
        if newest > (record.number if record else 0):
            record = read_commit_file(self.store, newest, record.index if record else None)
        is_earlier = known and record and record.index == known.index and record.number < known.number
        if known and is_earlier and not self._is_restored():
            raise missing(self.store, commit_key(known.number))
        return record

    def _is_restored(self) -> bool:
        """Tells a log that has been copied back from a backup from one that has lost its newest records."""
        first = commit_key(1)
        entries = self.store.list(first.rpartition("/")[0])
        return any(entry.key == first and entry.modified > self._read_at for entry in entries)

    def _parse_hint(self, data: bytes | None) -> Hint | None:
        if data is None:
            return None
        try:
            return unseal(Hint, data, self.store.path(HINT))
        except TooNewError:
            raise
        except DamagedError:
            logger.warning(
                "%s is damaged and was ignored. The next write replaces it.", self.store.path(HINT)
            )
            return None

    def _number_of(self, version: int, tip: CommitFile) -> int:
        """A version's record comes later than its own number by at most the count of GC's records."""
        first, last = version, version + tip.number - tip.version

        def version_in(number: int) -> int:
            return read_commit_file(self.store, number, tip.index).version

        return bisect.bisect_left(range(last), version, first, last, key=version_in)

    def _was_collected(self, version: int) -> bool:
        """Tells a file that GC took while it was being read from one that is damaged."""
        return self.required_tip().oldest > version
