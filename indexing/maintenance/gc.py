"""Garbage collection: first say in the log what is given up, and only then delete it."""

import uuid
from collections.abc import Sequence
from itertools import pairwise

from lateshard.indexing.errors import DamagedError, InputError
from lateshard.indexing.storage.backends import TEMPORARY, Entry
from lateshard.indexing.storage.commit import append, attempts, too_busy
from lateshard.indexing.storage.log import Log
from lateshard.indexing.storage.pages import Body, Page, read_sealed
from lateshard.indexing.storage.records import Record
from lateshard.indexing.storage.store import Store
from lateshard.indexing.storage.writes import adopted_by, microseconds, owner_of, revokes
from lateshard.indexing.values import Value

DAY = 24 * 3600
RETAIN_SECONDS = 7 * DAY
GRACE_SECONDS = DAY
BATCH = 64
"""How many bodies, or pages, are held in memory at once."""


class GcReport(Value):
    version: int
    oldest_retained: int
    expired_versions: int
    """How many versions this run stopped retaining."""
    deleted_files: int
    deleted_bytes: int
    dry_run: bool


def check_periods(retain_seconds: float, grace_seconds: float) -> None:
    for name, seconds in {"retention": retain_seconds, "grace": grace_seconds}.items():
        if not seconds >= 0:
            raise InputError(f"The {name} period is {seconds} seconds. It must be zero or more.")


def collect(
    log: Log,
    retain_seconds: float = RETAIN_SECONDS,
    grace_seconds: float = GRACE_SECONDS,
    dry_run: bool = False,
) -> GcReport:
    """Deletes the files that no retained version holds and no write can still publish.

    A write is revoked once it has been idle for `grace_seconds`. A version is retained for the longer of the
    two periods after it was superseded, since a reader or a young write may be using it.
    """
    check_periods(retain_seconds, grace_seconds)
    store = log.store
    log.required_tip()  # A folder that is no index is not even listed.
    now = log.clock()
    idle_since = max(0.0, now - grace_seconds)
    entries = store.list()
    live = _LiveFiles(store)

    for _ in attempts():
        tip = log.required_tip()
        versions = log.records_from(tip.oldest, tip)
        decision = _decide(tip, versions, entries, idle_since, min(idle_since, now - retain_seconds))
        try:
            live.add([record for record in versions if record.version >= decision.oldest])
        except DamagedError:
            if log.required_tip().oldest > decision.oldest:
                continue  # Another GC got there first.
            raise
        garbage = [
            entry for entry in entries if entry.key not in live.keys and _is_spare(entry, decision, now)
        ]
        is_news = decision.oldest > tip.oldest or any(
            revokes(decision, entry.key) and not revokes(tip, entry.key) for entry in garbage
        )
        if not dry_run:
            if is_news and not append(store, decision.but(time=now)):
                continue
            store.delete(entry.key for entry in garbage)
        return GcReport(
            version=tip.version,
            oldest_retained=decision.oldest,
            expired_versions=decision.oldest - tip.oldest,
            deleted_files=len(garbage),
            deleted_bytes=sum(entry.size for entry in garbage),
            dry_run=dry_run,
        )
    raise too_busy(store)


def _decide(
    tip: Record, versions: Sequence[Record], entries: list[Entry], idle_since: float, retain_since: float
) -> Record:
    """The record that would follow `tip`. Neither of its limits ever moves back."""
    owned = [(entry, owner) for entry in entries if (owner := owner_of(entry.key))]
    unrevoked = [(entry, owner) for entry, owner in owned if owner.began >= tip.watermark]
    watermark = microseconds(idle_since) + 1
    active = {owner for entry, owner in unrevoked if entry.modified > idle_since or owner.began >= watermark}
    adopted = {other for entry, owner in unrevoked if owner in active and (other := adopted_by(entry.key))}
    alive = [owner.began for owner in active | adopted if owner.began >= tip.watermark]
    watermark = max(tip.watermark, min([watermark, *alive]))

    # A write that has no file yet is not in the listing, but its base was the head after the watermark.
    retain_since = min(retain_since, watermark / 1_000_000)
    recent = (version.version for version, successor in pairwise(versions) if successor.time > retain_since)
    bases = (owner.base for _, owner in unrevoked if owner.began >= watermark)
    return tip.but(
        number=tip.number + 1,
        commit=uuid.uuid4().hex,
        previous=tip.commit,
        operation="gc",
        counts={},
        is_gc=True,
        watermark=watermark,
        oldest=max(tip.oldest, min([tip.version, *recent, *bases])),
    )


def _is_spare(entry: Entry, decision: Record, now: float) -> bool:
    # A young temporary file may be a commit in progress, which even a grace period of zero must not fail.
    is_leftover = entry.key.rpartition("/")[2].startswith(TEMPORARY) and entry.modified < now - DAY
    return is_leftover or revokes(decision, entry.key)


class _LiveFiles:
    """Reads each body and page once, so that a retry after a lost race is short enough to win."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self.keys: set[str] = set()

    def add(self, records: list[Record]) -> None:
        unread = [record for record in records if record.body.key not in self.keys]
        for start in range(0, len(unread), BATCH):
            self._add_batch(unread[start : start + BATCH])

    def _add_batch(self, records: list[Record]) -> None:
        store = self._store
        bodies = store.each(lambda record: read_sealed(store, Body, record.body), records)
        pages = list({page for body in bodies for page in body.pages if page.key not in self.keys})
        for start in range(0, len(pages), BATCH):
            batch = pages[start : start + BATCH]
            for shards in store.each(lambda page: read_sealed(store, Page, page).shards, batch):
                self.keys.update(file.key for file in bodies[0].manifest.but(shards=shards).files())
            self.keys.update(page.key for page in batch)
        self.keys.update(file.key for body in bodies for file in body.manifest.files())
        self.keys.update(record.body.key for record in records)
