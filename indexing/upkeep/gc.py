"""Garbage collection: first say in the log what is given up, and only then delete it."""

import logging
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import pairwise
from typing import Any

from lateshard.indexing.core.errors import DamagedError, LateshardError, RevokedError
from lateshard.indexing.core.values import Value
from lateshard.indexing.storage import hints
from lateshard.indexing.storage.backends import TEMPORARY, Entry
from lateshard.indexing.storage.commit import append, attempts, too_busy
from lateshard.indexing.storage.commit_files import HINT, CommitFile
from lateshard.indexing.storage.log import Log
from lateshard.indexing.storage.retention import DAY, GRACE_SECONDS, RETAIN_SECONDS, check_periods, remembered
from lateshard.indexing.storage.store import NoSpaceError
from lateshard.indexing.storage.writes import adopted_by, microseconds, owner_of, revokes
from lateshard.indexing.upkeep.held_files import HeldFiles
from lateshard.indexing.writing.workspace import RECEIPTS, SAMPLES

logger = logging.getLogger("lateshard.maintenance")

PASSES = 4
"""How often writers collect in one retention period, and so how often they read each version."""
REMINDER_VERSIONS = 500


class GcReport(Value):
    version: int
    oldest_retained: int
    expired_versions: int
    """How many versions this run stopped retaining."""
    deleted_files: int
    deleted_bytes: int
    dry_run: bool


def collect(
    log: Log, retain_seconds: float | None = None, grace_seconds: float | None = None, dry_run: bool = False
) -> GcReport:
    """Deletes the files that no retained version holds and no write can still publish.

    A write is revoked once it has been idle for `grace_seconds`. A version is retained for the longer of the
    two periods after it was superseded, since a reader or a young write may be using it. Without
    `retain_seconds`, the index's own retention applies.
    """
    check_periods(retain_seconds, grace_seconds)
    store = log.store
    log.required_tip()  # A folder that is no index is not even listed.
    now = log.clock()
    idle_since = max(0.0, now - (GRACE_SECONDS if grace_seconds is None else grace_seconds))
    entries = store.list()
    held, lifelines_used = HeldFiles(store), 0

    for _ in attempts():
        tip = log.required_tip()
        versions = log.commit_files_from(tip.oldest, tip)
        retain = (tip.retention or RETAIN_SECONDS) if retain_seconds is None else retain_seconds
        retention = remembered(tip.retention, retain_seconds, grace_seconds)
        limits = _limits(tip, versions, entries, idle_since, min(idle_since, now - retain))
        decision = next_record(tip, now, retention=retention, **limits)
        try:
            held.add(record for record in versions if record.version >= decision.oldest)
        except DamagedError:
            if log.required_tip().oldest > decision.oldest:
                continue  # Another GC got there first.
            raise
        garbage = [
            entry for entry in entries if entry.key not in held.by_key and is_spare(entry, decision, now)
        ]
        if not dry_run:
            try:
                if _is_news(tip, decision, garbage) and not append(store, decision):
                    continue
            except NoSpaceError:
                lifelines = _lifelines(tip, versions, garbage)
                if lifelines_used == len(lifelines):
                    raise NoSpaceError(
                        f"The disk of {store.url} is full, and GC cannot make room for its own record. "
                        "Free a few kilobytes, or give it a shorter retention."
                    ) from None
                store.delete(lifelines[lifelines_used])
                lifelines_used += 1
                continue
            store.delete(entry.key for entry in garbage)
            if lifelines_used:
                hints.point_at(store, log.required_tip())
        return GcReport(
            version=tip.version,
            oldest_retained=decision.oldest,
            expired_versions=decision.oldest - tip.oldest,
            deleted_files=len(garbage),
            deleted_bytes=sum(entry.size for entry in garbage),
            dry_run=dry_run,
        )
    raise too_busy(store)


def set_retention(log: Log, retain_seconds: float | None, grace_seconds: float | None) -> None:
    """Tells writers of these periods, as `collect` does, but deletes nothing."""
    for _ in attempts():
        tip = log.required_tip()
        retention = remembered(tip.retention, retain_seconds, grace_seconds)
        if retention == tip.retention or append(
            log.store, next_record(tip, log.clock(), retention=retention)
        ):
            return
    raise too_busy(log.store)


def collect_if_due(log: Log) -> None:
    """A writer's share of GC. Nobody has asked for it, so idle writes get the whole retention as their grace."""
    tip, now = log.last_seen()[0], log.clock()
    if tip.retention is None:
        if tip.version % REMINDER_VERSIONS == 0:
            logger.warning(
                "%s keeps every version. Run `lateshard gc` once to set its retention.", log.store.url
            )
        return
    # The turn is claimed first, so that only one writer takes it, and a failure is not repeated by each write.
    if _passes_since(tip, now) >= 1 and append(log.store, next_record(tip, now)):
        collect(log, grace_seconds=tip.retention)


def sweep(log: Log) -> list[Entry]:
    """Deletes what the log has given up already, and gives it."""
    entries, held = log.store.list(), HeldFiles(log.store)
    tip, now = log.required_tip(), log.clock()
    held.add(log.commit_files_from(tip.oldest, tip))
    garbage = [entry for entry in entries if entry.key not in held.by_key and is_spare(entry, tip, now)]
    log.store.delete(entry.key for entry in garbage)
    return garbage


@contextmanager
def sweeping_if_revoked(log: Log) -> Iterator[None]:
    """A write that an erasure revokes goes on until its commit, and may store the erased text again meanwhile."""
    try:
        yield
    except RevokedError:
        with suppress(LateshardError):
            sweep(log)
        raise


def _passes_since(tip: CommitFile, now: float) -> float:
    """A clock that was once far ahead does not put off the next pass."""
    return abs(now - tip.collected) * PASSES / (tip.retention or RETAIN_SECONDS)


def next_record(tip: CommitFile, now: float, **changes: Any) -> CommitFile:
    """One that repeats the tip's version."""
    return tip.but(
        number=tip.number + 1,
        commit=uuid.uuid4().hex,
        previous=tip.commit,
        time=now,
        operation="gc",
        counts={},
        is_gc=True,
        collected=now,
        **changes,
    )


def _is_news(tip: CommitFile, decision: CommitFile, garbage: list[Entry]) -> bool:
    return (
        decision.oldest > tip.oldest
        or decision.retention != tip.retention
        or _passes_since(tip, decision.time) > 0.5  # So that a daily run leaves writers nothing to do.
        or any(revokes(decision, entry.key) and not revokes(tip, entry.key) for entry in garbage)
    )


def _limits(
    tip: CommitFile,
    versions: Sequence[CommitFile],
    entries: list[Entry],
    idle_since: float,
    retain_since: float,
) -> dict[str, int]:
    """The watermark and the oldest retained version. Neither ever moves back."""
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
    return {"watermark": watermark, "oldest": max(tip.oldest, min([tip.version, *recent, *bases]))}


def is_spare(entry: Entry, decision: CommitFile, now: float) -> bool:
    """Whether a file that no retained version holds may go, once `decision` is in the log."""
    # A young temporary file may be a commit in progress, which even a grace period of zero must not fail.
    is_leftover = entry.key.rpartition("/")[2].startswith(TEMPORARY) and entry.modified < now - DAY
    return is_leftover or revokes(decision, entry.key)


def _lifelines(tip: CommitFile, versions: Sequence[CommitFile], garbage: list[Entry]) -> list[list[str]]:
    """What may go before GC's record, to make room for it on a full disk. Each list is tried in turn.

    None of these files can be part of a later version, even one that is committed before that record.
    A rollback shares its target's pages and shards, but writes a body of its own.
    """
    keys = {entry.key for entry in garbage}
    unpublishable = [
        key
        for key in keys
        if not (owner := owner_of(key))
        or revokes(tip, key)
        or key.startswith((f"{owner.folder}/{SAMPLES}/", f"{owner.folder}/{RECEIPTS}/"))
    ]
    return [[HINT, *unpublishable], [record.body.key for record in versions if record.body.key in keys]]
