"""The recent runs on an index and how each ended, kept beside it. No reader or writer depends on these files."""

import logging
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, Literal

from pydantic import Field

from lateshard.indexing.core.errors import DamagedError, InputError, LateshardError, NotFoundError
from lateshard.indexing.core.values import Value
from lateshard.indexing.storage.commit_files import newest_listed
from lateshard.indexing.storage.log import Log
from lateshard.indexing.storage.sealed import Sealable, seal, unseal
from lateshard.indexing.storage.store import Store
from lateshard.indexing.storage.writes import HEARTBEAT_SECONDS, RUNS, beating, microseconds

logger = logging.getLogger("lateshard.storage")

KEPT_RUNS = 100
DEFAULT_RUNS = 20
CAUSE_CHARACTERS = 2000
_NAME = re.compile(r"[0-9]{16,}-[0-9a-f]{8}\.json")
_LAST_SYNC = f"{RUNS}/last-sync.json"
"""A copy of that run, which may have published nothing and may be followed by any number of failures."""

Ending = Literal["running", "succeeded", "refused", "failed", "cancelled", "interrupted", "lost"]


class Run(Sealable):
    stored_as = "run"

    operation: str
    outcome: Ending = "running"
    """`refused` is by the gate, and `cancelled` by a user or another writer. A `lost` run's process has died."""
    began: float
    seen: float
    """When it ended, or last showed that it was alive."""
    version: int | None = None
    """The one that it published."""
    counts: dict[str, int] = Field(default_factory=dict)
    cause: str | None = None


class Status(Value):
    version: int
    published: float
    """When that version was, in seconds since the epoch."""
    last_sync: float | None
    """When the last build or sync that succeeded began to read its source."""
    age_seconds: float
    """Since that, or else since the version was published."""
    runs: tuple[Run, ...]
    """Newest first."""


class Journal:
    """One run's file. A place that holds no index is left alone, and a failure to write fails no run."""

    def __init__(self, store: Store, operation: str) -> None:
        self._log = Log(store)
        now = self._log.clock()
        self._saved: Run | None = None
        self._run = Run(operation=operation, began=now, seen=now)
        self._key = f"{RUNS}/{microseconds(now):016d}-{uuid.uuid4().hex[:8]}.json"

    @contextmanager
    def kept(self) -> Iterator[None]:
        """Shows that the run is alive. Blocks may nest."""
        self.note()
        with beating(self._save):
            yield

    def note(self, **changes: Any) -> None:
        self._run = self._run.but(**changes)
        if self._run != self._saved:
            self._save()
            self._saved = self._run

    def _save(self) -> None:
        store, run = self._log.store, self._run.but(seen=self._log.clock())
        try:
            if not newest_listed(store):
                return
            store.write(self._key, seal(run))
            if run.outcome == "succeeded" and run.operation in ("build", "sync"):
                store.write(_LAST_SYNC, seal(run))
            if run.outcome != "running":
                store.delete(_keys(store)[:-KEPT_RUNS])
        except LateshardError as error:
            logger.info("`lateshard status` will not show this run as it is. %s", error)


def status(log: Log, limit: int = DEFAULT_RUNS) -> Status:
    """It works while the head's own files are damaged."""
    if type(limit) is not int or not 1 <= limit <= KEPT_RUNS:
        raise InputError(f"The limit must be from 1 to {KEPT_RUNS}, not {limit!r:.50}.")
    store, tip, now = log.store, log.required_tip(), log.clock()
    published, synced = log.commit_files_from(tip.version, tip)[0].time, last_sync(log)
    found = store.each(lambda key: _read(store, key), _keys(store)[::-1][:limit])
    runs = (
        run.but(outcome="lost")
        if run.outcome == "running" and now > run.seen + 2 * HEARTBEAT_SECONDS
        else run
        for run in found
        if run
    )
    age = max(now - (synced or published), 0)
    return Status(
        version=tip.version, published=published, last_sync=synced, age_seconds=age, runs=tuple(runs)
    )


def last_sync(log: Log) -> float | None:
    """The manifest knows only of those that published."""
    run = _read(log.store, _LAST_SYNC)
    times = [run.began if run else 0.0]
    with suppress(DamagedError):
        times.append(log.last_seen()[1].source_read_at)
    return max(times) or None


def forget_causes(store: Store) -> None:
    """An error may quote a document."""

    def forget(key: str) -> None:
        if (run := _read(store, key)) is None:
            store.delete([key])
        elif run.cause:
            store.write(key, seal(run.but(cause=None)))

    store.each(forget, _keys(store))


def _keys(store: Store) -> list[str]:
    """Oldest first."""
    return [f"{RUNS}/{name}" for name in store.children(RUNS) if _NAME.fullmatch(name)]


def _read(store: Store, key: str) -> Run | None:
    try:
        return unseal(Run, store.read(key), store.path(key))
    except (NotFoundError, DamagedError):
        return None
