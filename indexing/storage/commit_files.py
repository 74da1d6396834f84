"""The numbered commit files that make up an index's history, and the hint at the newest one.

None is ever changed or deleted, so a stalled writer cannot reuse a number.
"""

import re

from lateshard.indexing.core.errors import DamagedError, NotFoundError
from lateshard.indexing.storage.manifest import FileRef
from lateshard.indexing.storage.sealed import Sealable, unseal
from lateshard.indexing.storage.store import REPAIR, Store, missing

COMMITS = "commits"
HINT = "lateshard.json"
LEVELS = (re.compile(r"[0-9]{8}"), re.compile(r"[0-9]{2}"), re.compile(r"[0-9]{12}\.json"))
"""The names along a record's key. Folders of a hundred keep the search for the newest record short."""


class CommitFile(Sealable):
    """Never changed and never deleted, so that a number cannot be used twice."""

    stored_as = "record"

    number: int
    index: str
    """The first record's commit id, which tells this index's records from another's."""
    commit: str
    """A random id, by which a writer knows its own record after a lost reply."""
    previous: str | None
    version: int
    time: float
    operation: str
    counts: dict[str, int]
    body: FileRef
    oldest: int = 1
    """The oldest retained version."""
    watermark: int = 0
    """Writes that began before this microsecond are revoked."""
    retention: float | None = None
    """The seconds for which writers keep old versions. Without it they keep all, not knowing the owner's choice."""
    collected: float = 0.0
    """When GC last ran, or else when the index was made."""
    erased: int = 0
    """The number of the record that ended the latest erasure. Whoever sees a new one clears its cached copies."""
    is_gc: bool = False
    """GC's records move the five fields above, and repeat the version before them."""


class Hint(Sealable):
    """Written after its record, so it may lag behind the log but never leads it."""

    stored_as = "hint"

    number: int
    index: str
    commit: str


def commit_key(number: int) -> str:
    return f"{COMMITS}/{number // 10_000:08d}/{number // 100 % 100:02d}/{number:012d}.json"


def find_commit_file(store: Store, number: int) -> CommitFile | None:
    key = commit_key(number)
    try:
        record = unseal(CommitFile, store.read(key), store.path(key))
    except NotFoundError:
        return None
    if record.number != number:
        raise DamagedError(f"{store.path(key)} is misplaced: it holds record {record.number}. {REPAIR}")
    return record


def read_commit_file(store: Store, number: int, index: str | None = None) -> CommitFile:
    """A record that is known to exist, and that belongs to `index` if one is given."""
    record = find_commit_file(store, number)
    if record is None:
        raise missing(store, commit_key(number))
    if index not in (None, record.index):
        raise DamagedError(f"{store.path(commit_key(number))} belongs to another index. {REPAIR}")
    return record


def check_follows(store: Store, earlier: CommitFile, later: CommitFile) -> None:
    if later.previous != earlier.commit:
        paths = [store.path(commit_key(record.number)) for record in (later, earlier)]
        raise DamagedError(f"{paths[0]} does not follow {paths[1]}: one is from another history. {REPAIR}")


def read_hinted(store: Store, hint: Hint) -> CommitFile:
    record = find_commit_file(store, hint.number)
    if record is None or record.commit != hint.commit:
        raise DamagedError(
            f"{store.path(commit_key(hint.number))} is missing or from another history, "
            f"or else {store.path(HINT)}, which points at it, is. {REPAIR}"
        )
    return record


def newest_listed(store: Store, folder: str = COMMITS, level: int = 0) -> int:
    """The highest number in the log, or 0. Unlike probing forward, this sees past a missing record."""
    names = [name for name in store.children(folder) if LEVELS[level].fullmatch(name)]
    if level == len(LEVELS) - 1:
        return int(names[-1].removesuffix(".json")) if names else 0
    for name in reversed(names):
        # A crash can leave an empty folder on a local disk.
        if number := newest_listed(store, f"{folder}/{name}", level + 1):
            return number
    return 0
