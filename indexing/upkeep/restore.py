"""Restoring an index from a copy. No sound file is rewritten, so its readers and writers carry on."""

from collections.abc import Callable
from functools import partial

from lateshard.indexing.core.errors import DamagedError, InputError
from lateshard.indexing.core.values import Value
from lateshard.indexing.storage.commit import attempts, begin, publish, too_busy
from lateshard.indexing.storage.commit_files import HINT, CommitFile, commit_key, newest_listed
from lateshard.indexing.storage.log import Log
from lateshard.indexing.storage.manifest import FileRef
from lateshard.indexing.storage.sealed import TooNewError
from lateshard.indexing.storage.store import Store
from lateshard.indexing.storage.writes import require_vacant, running
from lateshard.indexing.upkeep.backup import back_up, copy_files
from lateshard.indexing.upkeep.held_files import HeldFiles
from lateshard.indexing.upkeep.rollback import following
from lateshard.indexing.upkeep.verify import Audit, Problem, Result, verify


class RestoreReport(Value):
    version: int
    restored: int | None
    """The backup's version that the index now holds, or None if it was only repaired."""
    repaired_files: int
    problems: tuple[Problem, ...]
    """The damage that the backup has no cure for. After a full restore it lies in earlier versions only."""


def restore(log: Log, backup: Store, damaged_only: bool = False) -> RestoreReport:
    """Replaces what is damaged or missing, and then publishes the backup's contents as a new version."""
    store, copy = log.store, Log(backup)
    theirs = copy.required_tip()
    if not _if_whole(log.tip) and not newest_listed(store) and not store.exists(HINT):
        require_vacant(log)
        store.require_create()
        back_up(copy, store)
    repaired, problems = _repair(log, copy, theirs)
    tip = _if_whole(log.tip)
    if tip is None:
        raise DamagedError(
            f"The newest record of {store.url} is damaged, and {backup.url} has none to replace it. "
            "Restore into a new folder."
        )
    version = tip.version if damaged_only or tip.body == theirs.body else _publish(log, copy, theirs)
    return RestoreReport(
        version=version,
        restored=None if damaged_only else theirs.version,
        repaired_files=repaired,
        problems=problems,
    )


def _repair(log: Log, copy: Log, theirs: CommitFile) -> tuple[int, tuple[Problem, ...]]:
    store, held = log.store, HeldFiles(copy.store)
    repaired = _repair_log(store, copy.store, theirs)
    held.add(copy.commit_files_from(theirs.oldest, theirs))
    while True:
        # A body or page that is whole again may lead to more damage.
        problems = verify(log, all_versions=True).problems
        files = [held.by_key.pop(problem.key) for problem in problems if problem.key in held.by_key]
        if not files:
            return repaired, problems
        repaired += len(copy_files(copy.store, store, files))


def _repair_log(store: Store, backup: Store, theirs: CommitFile) -> int:
    audit = Audit(store)
    sound = {record.number: record for record in audit.records()}
    if any(record.index != theirs.index for record in sound.values()):
        raise InputError(
            f"{backup.url} is a copy of another index than {store.url}. Restore into a new folder."
        )
    repaired = 0
    for record in Audit(backup).records() if audit.problems else ():
        key, before, after = (
            commit_key(record.number),
            sound.get(record.number - 1),
            sound.get(record.number + 1),
        )
        # The two may have been written to since they parted, and then have other records under one number.
        fits = record.previous == (before and before.commit) and (
            not after or after.previous == record.commit
        )
        if key in audit.problems and record.number not in sound and fits:
            store.write(key, backup.read(key))
            sound[record.number] = record
            repaired += 1
    if HINT in audit.problems:
        store.delete([HINT])  # It holds no data, and the next write makes another.
        repaired += 1
    return repaired


def _publish(log: Log, copy: Log, theirs: CommitFile) -> int:
    """It counts as a rollback. GC has revoked the writes that made the files, so they get new keys."""
    wanted = copy.contents_at(theirs.version, theirs).manifest
    write = begin(log)
    copies: dict[FileRef, FileRef] = {}
    with running(log, write):
        for _ in attempts():
            tip = log.required_tip()
            head = _if_whole(partial(log.contents_at, tip.version, tip))
            present = copies.keys() | set(head.manifest.files() if head else ())
            absent = [file for file in wanted.files() if file not in present]
            copies |= copy_files(copy.store, log.store, absent, lambda file: write.unique_key(_kind(file)))
            manifest = following(log, write, tip, wanted.with_files(copies))
            if published := publish(
                log, write, tip, head, manifest, "rollback", {"restored": theirs.version}
            ):
                return published.version
    raise too_busy(log.store)


def _if_whole(read: Callable[[], Result]) -> Result | None:
    try:
        return read()
    except TooNewError:
        raise
    except DamagedError:
        return None


def _kind(file: FileRef) -> str:
    return file.key.rpartition("/")[2].partition(".")[2]
