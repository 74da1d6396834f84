"""Copying an index while it is in use. The copy is an index too, with the same history."""

from collections.abc import Callable, Container, Sequence

from lateshard.indexing.core.errors import DamagedError, InputError
from lateshard.indexing.core.values import Value
from lateshard.indexing.storage import hints
from lateshard.indexing.storage.commit import attempts, too_busy
from lateshard.indexing.storage.commit_files import CommitFile, commit_key, find_commit_file, read_commit_file
from lateshard.indexing.storage.log import Log
from lateshard.indexing.storage.manifest import FileRef
from lateshard.indexing.storage.store import Result, Store
from lateshard.indexing.storage.writes import require_vacant
from lateshard.indexing.upkeep.gc import is_spare
from lateshard.indexing.upkeep.held_files import HeldFiles

LARGE_FILE = 16 << 20


class BackupReport(Value):
    version: int
    copied_files: int
    copied_bytes: int


def back_up(log: Log, target: Store) -> BackupReport:
    """Brings `target`, a new folder or an earlier backup, up to date. It only reads the index.

    Files go before the records that name them, so an interrupted run leaves the earlier backup whole.
    """
    source = log.store
    log.required_tip()
    _require_backup_of(source, Log(target))
    for _ in attempts():
        tip, entries = log.required_tip(), target.list()
        present, held = {entry.key for entry in entries}, HeldFiles(source)
        try:
            held.add(log.commit_files_from(tip.oldest, tip))
            earlier = [file for key, file in held.by_key.items() if key in present]
            is_whole = _for_each(target, lambda file: _succeeds(target.get, file), earlier)
            files = [file for file in held.by_key.values() if not is_whole.get(file)]
            copy_files(source, target, files)
        except DamagedError:
            if log.required_tip().oldest > tip.oldest:
                continue  # GC took a version while it was being copied.
            raise
        numbers = _lacking_records(target, present, tip)
        # The newest goes first, since an earlier one may stand for a version whose files are gone.
        written = _copy_records(source, target, numbers[:1], tip) + _copy_records(
            source, target, numbers[1:], tip
        )
        hints.write_hint(target, tip)
        now = log.clock()
        target.delete(
            entry.key for entry in entries if entry.key not in held.by_key and is_spare(entry, tip, now)
        )
        return BackupReport(
            version=tip.version,
            copied_files=len(files) + len(numbers),
            copied_bytes=sum(file.size for file in files) + written,
        )
    raise too_busy(source)


def copy_files(
    source: Store,
    target: Store,
    files: Sequence[FileRef],
    key: Callable[[FileRef], str] = lambda file: file.key,
) -> dict[FileRef, FileRef]:
    """Checks each file on its way, and gives its copy."""
    return _for_each(_slower(source, target), lambda file: target.put(key(file), source.get(file)), files)


def _for_each(
    store: Store, work: Callable[[FileRef], Result], files: Sequence[FileRef]
) -> dict[FileRef, Result]:
    """Large files go one at a time, to bound memory."""
    small = [file for file in files if file.size < LARGE_FILE]
    results = dict(zip(small, store.each(work, small), strict=True))
    return results | {file: work(file) for file in files if file not in results}


def _succeeds(read: Callable[..., object], *arguments: object) -> bool:
    try:
        read(*arguments)
    except DamagedError:
        return False
    return True


def _lacking_records(target: Store, present: Container[str], tip: CommitFile) -> list[int]:
    """Newest first. A damaged one counts as lacking."""

    def is_held(number: int) -> bool:
        return commit_key(number) in present and _succeeds(read_commit_file, target, number, tip.index)

    numbers = range(tip.number, 0, -1)
    return [number for number, held in zip(numbers, target.each(is_held, numbers), strict=True) if not held]


def _copy_records(source: Store, target: Store, numbers: list[int], tip: CommitFile) -> int:
    def copy(number: int) -> int:
        read_commit_file(source, number, tip.index)  # Damage is not passed on.
        return target.put(commit_key(number), source.read(commit_key(number))).size

    return sum(_slower(source, target).each(copy, numbers))


def _slower(source: Store, target: Store) -> Store:
    return target if source.is_local else source


def _require_backup_of(source: Store, copy: Log) -> None:
    url = copy.store.url
    if f"{url}/".startswith(f"{source.url}/"):
        raise InputError(f"{url} is the index itself, or lies inside it. Choose another folder.")
    tip = copy.tip()
    if tip is None:
        require_vacant(copy)
    elif find_commit_file(source, tip.number) != tip:
        raise InputError(
            f"{url} holds versions that {source.url} does not, and was left alone. "
            "The index comes before its backup. Choose a new folder, or an earlier backup of this index."
        )
