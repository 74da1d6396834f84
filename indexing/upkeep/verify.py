"""Reading every byte of an index, and naming each file that is damaged or missing."""

import tempfile
from collections import Counter
from collections.abc import Callable, Iterable
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import TypeVar

from lateshard.indexing.core.errors import DamagedError, NotFoundError
from lateshard.indexing.core.values import Value
from lateshard.indexing.storage.commit_files import (
    HINT,
    CommitFile,
    Hint,
    check_follows,
    commit_key,
    newest_listed,
    read_commit_file,
    read_hinted,
)
from lateshard.indexing.storage.log import Log
from lateshard.indexing.storage.manifest import FileRef
from lateshard.indexing.storage.pages import Body, Page, read_sealed
from lateshard.indexing.storage.sealed import unseal
from lateshard.indexing.storage.store import REPAIR, Store, check, missing

Result = TypeVar("Result")


class Problem(Value):
    key: str
    message: str


class VerifyReport(Value):
    ok: bool
    version: int
    """The newest version whose record can be read, or 0."""
    versions: int
    files: int
    bytes: int
    problems: tuple[Problem, ...]


def verify(log: Log, all_versions: bool = False) -> VerifyReport:
    """Checks every record, and the files of the head or of every retained version. It trusts no cache."""
    while True:
        audit = Audit(log.store)
        records = audit.records()
        if not records and not audit.problems:
            raise log.no_index()
        is_log_whole = not audit.problems
        tip = records[-1] if records else None
        first = 0 if tip is None else tip.oldest if all_versions else tip.version
        bodies = {record.body for record in records if record.version >= first}
        for body in bodies:
            audit.version(body)
        if audit.problems and is_log_whole and log.required_tip().oldest > first:
            continue  # GC took a version while it was being checked.
        return VerifyReport(
            ok=not audit.problems,
            version=tip.version if tip else 0,
            versions=len(bodies),
            files=len(records) + len(audit.seen),
            bytes=sum(ref.size for ref in audit.seen),
            problems=tuple(Problem(key=key, message=text) for key, text in sorted(audit.problems.items())),
        )


class Audit:
    """Notes each problem that it meets, and goes on."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self.seen: set[FileRef] = set()
        self.problems: dict[str, str] = {}

    def records(self) -> list[CommitFile]:
        """The sound records of this index, in order."""
        store = self._store
        hint = self._attempt(HINT, self._read_hint)
        newest = newest_listed(store)
        numbers = range(1, newest + 1)
        found = store.each(
            lambda n: self._attempt(commit_key(n), partial(read_commit_file, store, n)), numbers
        )
        records = [record for record in found if record]

        # Where files disagree on which index this is, most of them are taken to be right.
        votes = Counter(file.index for file in [*records, hint] if file)
        index = max(votes, key=votes.__getitem__, default=None)
        foreign = [commit_key(record.number) for record in records if record.index != index]
        if hint and hint.index != index:
            foreign.append(HINT)
        elif hint:
            for number in range(newest + 1, hint.number):
                self._attempt(commit_key(number), partial(read_commit_file, store, number))
            self._attempt(commit_key(hint.number), partial(read_hinted, store, hint))
        for key in foreign:
            self.problems[key] = f"{store.path(key)} belongs to another index. {REPAIR}"

        records = [record for record in records if record.index == index]
        for earlier, later in pairwise(records):
            if later.number == earlier.number + 1:
                self._attempt(commit_key(later.number), partial(check_follows, store, earlier, later))
        return records

    def version(self, ref: FileRef) -> None:
        store = self._store
        self.seen.add(ref)
        body = self._attempt(ref.key, partial(read_sealed, store, Body, ref))
        if body is None:
            return
        pages = self._check_unseen(body.pages, partial(read_sealed, store, Page))
        shards = (*(shard for page in pages for shard in page.shards), *body.manifest.shards)
        self._check_unseen(body.manifest.but(shards=shards).files(), self._check_file)

    def _check_unseen(self, refs: Iterable[FileRef], read: Callable[[FileRef], Result]) -> list[Result]:
        unseen = list(set(refs) - self.seen)
        self.seen.update(unseen)
        results = self._store.each(lambda ref: self._attempt(ref.key, partial(read, ref)), unseen)
        return [result for result in results if result is not None]

    def _check_file(self, ref: FileRef) -> None:
        store = self._store
        if store.is_local:
            check(store, ref, Path(store.path(ref.key)))
            return
        with tempfile.TemporaryDirectory() as folder:
            copy = Path(folder, "copy")
            store.download(ref.key, copy)
            check(store, ref, copy)

    def _read_hint(self) -> Hint | None:
        """A commit stands without its hint, so an absent one is no damage."""
        try:
            return unseal(Hint, self._store.read(HINT), self._store.path(HINT))
        except NotFoundError:
            return None

    def _attempt(self, key: str, read: Callable[[], Result]) -> Result | None:
        try:
            return read()
        except DamagedError as error:
            self.problems.setdefault(key, str(error))
        except (NotFoundError, FileNotFoundError):
            self.problems.setdefault(key, str(missing(self._store, key)))
        except OSError as error:
            self.problems.setdefault(key, f"Cannot check {self._store.path(key)}: {error.strerror}.")
        return None
