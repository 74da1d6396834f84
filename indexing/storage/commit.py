"""Publishing a version: one put-if-absent of the next numbered record."""

import contextlib
import logging
import random
import time
import uuid
from collections.abc import Callable, Iterator

from lateshard.indexing.core.errors import ConflictError, DamagedError, StoreError
from lateshard.indexing.storage import hints, pages
from lateshard.indexing.storage.commit_files import CommitFile, commit_key, find_commit_file
from lateshard.indexing.storage.log import Log
from lateshard.indexing.storage.manifest import FORMAT, Manifest
from lateshard.indexing.storage.pages import Contents
from lateshard.indexing.storage.retention import RETAIN_SECONDS
from lateshard.indexing.storage.sealed import seal
from lateshard.indexing.storage.store import NoSpaceError, Store
from lateshard.indexing.storage.writes import (
    PUBLISHED,
    Write,
    begin,
    is_revoked,
    require_unrevoked,
    unrevoked_writes,
)

__all__ = [
    "Write",
    "append",
    "attempts",
    "begin",
    "commit",
    "is_revoked",
    "publish",
    "too_busy",
    "unrevoked_writes",
]

logger = logging.getLogger("lateshard.storage")

MOST_RACES = 200
MOST_SENDS = 3
LONGEST_PAUSE = 0.25

Counts = dict[str, int]


def commit(
    log: Log,
    write: Write,
    operation: str,
    resolve: Callable[[Manifest | None], Manifest | None],
    counts: Counts | Callable[[], Counts] = dict,
) -> Manifest:
    """Publishes `resolve(head)` as the next version, and calls it again after each lost race.

    When `resolve` returns None there is nothing to publish, and the result is the head.
    """
    for _ in attempts():
        tip, base = log.latest() or (None, None)
        head = base.manifest if base else None
        try:
            manifest = resolve(head)
        except DamagedError:
            # GC spares the versions that a write may read only until it revokes that write.
            require_unrevoked(log.store, log.tip(), [write.folder])
            raise
        if manifest is None:
            if head is None:
                raise log.no_index()
            return head
        if published := publish(
            log, write, tip, base, manifest, operation, counts() if callable(counts) else counts
        ):
            return published
    raise too_busy(log.store)


def publish(
    log: Log,
    write: Write,
    tip: CommitFile | None,
    base: Contents | None,
    manifest: Manifest,
    operation: str,
    counts: Counts,
) -> Manifest | None:
    """One try at following `tip`; None if it lost. `base` is a version that `tip` retains."""
    if tip and tip.watermark:
        kept = {file.key for file in base.manifest.files()} if base else set()
        new = [file.key for file in manifest.files() if file.key not in kept]
        require_unrevoked(log.store, tip, [write.folder, *new])

    version = tip.version + 1 if tip else 1
    contents = pages.save(log.store, write.key, manifest.but(version=version, format=FORMAT), base)
    commit_id, now = uuid.uuid4().hex, log.clock()
    record = CommitFile(
        number=tip.number + 1 if tip else 1,
        index=tip.index if tip else commit_id,
        commit=commit_id,
        previous=tip.commit if tip else None,
        version=version,
        time=now,
        operation=operation,
        counts={name: int(count) for name, count in counts.items()},
        body=contents.body,
        oldest=tip.oldest if tip else 1,
        watermark=tip.watermark if tip else 0,
        retention=tip.retention if tip else RETAIN_SECONDS,
        collected=tip.collected if tip else now,
        erased=tip.erased if tip else 0,
    )
    if not append(log.store, record):
        return None
    log.remember(record, contents)
    if write.resumable:
        try:
            log.store.write(write.key(PUBLISHED), b"")
        except Exception as error:  # The mark only saves later runs some work.
            logger.warning("Version %d was published. %s", version, error)
    return contents.manifest


def append(store: Store, record: CommitFile) -> bool:
    """Whether `record` took its number. An outcome that cannot be learnt raises, and deletes nothing."""
    store.require_create()
    key, data = commit_key(record.number), seal(record)
    failure = StoreError(f"{store.path(key)} was refused, yet does not exist.")
    for _ in range(MOST_SENDS):
        # Sending the same record again is harmless, even if an earlier request is still on its way.
        winner = None
        try:
            winner = record if store.create(key, data) else None
        except StoreError as error:
            failure = error
        if winner is None:
            with contextlib.suppress(StoreError):
                winner = find_commit_file(store, record.number)
        if winner is None and isinstance(failure, NoSpaceError):
            raise failure  # A local disk has no request on its way.
        if winner is None:
            continue
        if winner.commit != record.commit:
            return False
        hints.point_at(store, record)
        return True
    raise StoreError(f"{failure} The change may or may not have been published: see `lateshard versions`.")


def attempts() -> Iterator[int]:
    """Counts tries at a commit, with growing random pauses so that rivals fall out of step."""
    for attempt in range(MOST_RACES):
        if attempt:
            time.sleep(random.SystemRandom().uniform(0, min(LONGEST_PAUSE, 0.002 * 2**attempt)))
        yield attempt


def too_busy(store: Store) -> ConflictError:
    return ConflictError(
        f"Other writers to {store.url} came first {MOST_RACES} times, and nothing was published. "
        "Run it again, with fewer writers or larger batches."
    )
