"""Erasing documents for good: from the head, from every retained version, from unfinished writes and from caches.

Each step can be repeated, so running an interrupted erasure again finishes it.
"""

from itertools import takewhile
from typing import Any

import numpy as np
import pyarrow as pa

from lateshard.indexing.core.errors import LateshardError
from lateshard.indexing.core.values import MAX_EXAMPLES
from lateshard.indexing.filters.syntax import Filter, Restriction
from lateshard.indexing.search.snapshot import Snapshot
from lateshard.indexing.shards.catalog import ABSENT, Catalog
from lateshard.indexing.shards.comparison import union
from lateshard.indexing.shards.rows import FROM_SOURCE, Origin
from lateshard.indexing.storage import pages, runs
from lateshard.indexing.storage.cache import Purger
from lateshard.indexing.storage.commit import append, attempts, too_busy
from lateshard.indexing.storage.commit_files import CommitFile
from lateshard.indexing.storage.log import Log
from lateshard.indexing.storage.manifest import Manifest
from lateshard.indexing.storage.writes import Write, begin, microseconds, owner_of, running, unrevoked_writes
from lateshard.indexing.upkeep.expunging import Expunger
from lateshard.indexing.upkeep.gc import next_record, sweep
from lateshard.indexing.writing.committing import commit_shards
from lateshard.indexing.writing.report import EraseReport
from lateshard.indexing.writing.selection import ids_or_filter

_WITH_A_SOURCE = (*FROM_SOURCE, Origin.OVER_SOURCE)
_FROM_THE_HEAD = ("upsert", "delete", "update", "tune")
"""Any other operation may publish rows or lists that it made from an earlier version."""


def erase(log: Log, opened: Catalog, ids: Any, filter: Any) -> EraseReport:
    """`opened` is any version, whose open files are shared."""
    erasure = _Erasure(log, opened, ids_or_filter(ids, filter))
    try:
        return erasure.run()
    except LateshardError as error:
        if not erasure.published:
            raise
        raise type(error)(
            f"Version {erasure.published} lacks the documents, but they are not erased yet. Run it again. {error}"
        ) from None


class _Erasure:
    def __init__(self, log: Log, opened: Catalog, wanted: list[str] | Filter) -> None:
        self._log = log
        self._opened = opened
        self._wanted = wanted
        self.published: int | None = None
        self._deleted = 0
        self._ids = self._sourced = union()
        self._searched: set[str] = set()
        """The shards of earlier versions that hold none of the documents."""

    def run(self) -> EraseReport:
        log = self._log
        lost, stopped = self._give_up_history()
        moved = self._ids.filter(self._opened.locate(self._ids) != ABSENT)
        runs.forget_causes(log.store)
        sweep(log)
        tip = self._announce()
        Purger(log).follow(tip.erased)

        return EraseReport(
            version=tip.version,
            erased=len(self._ids) - len(moved),
            deleted=self._deleted,
            lost_versions=(lost[0], lost[-1]) if lost else None,
            warnings=self._warnings(moved, stopped),
        )

    def _give_up_history(self) -> tuple[range, int]:
        """Publishes a head without the documents, and then revokes all else that may hold them.

        Gives the versions that this lost, and how many unfinished jobs it revoked.
        """
        log = self._log
        log.head()
        write = begin(log)
        expunger = Expunger(write)
        for _ in attempts():
            with running(log, write):
                clean = self._publish(write, expunger)
            owners = [owner for entry in log.store.list() if (owner := owner_of(entry.key))]
            unfinished, tip, now = unrevoked_writes(log), log.required_tip(), log.clock()
            later = log.commit_files_from(clean, tip)[1:]
            if any(record.operation not in _FROM_THE_HEAD for record in later):
                continue
            # The writers' own clocks count too, since one may run ahead of this one.
            watermark = max(tip.watermark, microseconds(now), *(owner.began for owner in owners)) + 1
            oldest = max(clean, tip.oldest) if len(self._ids) else tip.oldest
            if append(log.store, next_record(tip, now, watermark=watermark, oldest=oldest)):
                return range(tip.oldest, oldest), len(unfinished)
        raise too_busy(log.store)

    def _publish(self, write: Write, expunger: Expunger) -> int:
        """Gives a version that holds nothing of the documents."""
        deleted: int | None = None

        def resolve(head: Manifest | None) -> Manifest | None:
            nonlocal deleted
            catalog = self._opened = self._opened.at(head or self._log.head())
            found, deleted = self._found(catalog, self._wanted), None
            is_held = len(found) or (not len(self._ids) and self._is_in_history(catalog))
            self._note(catalog, found)
            # Lists and codebooks outlast a document that was deleted and collected long ago.
            clean = expunger.without(catalog, found)
            if not is_held and clean == catalog.manifest:
                return None
            deleted = int(np.count_nonzero(catalog.live[found]))
            return clean

        head = commit_shards(self._log, write, "erase", resolve, lambda: {"deleted": deleted or 0})
        self._opened, version = self._opened.at(head), head.version
        if deleted is not None:
            self.published, self._deleted = version, self._deleted + deleted
        return version

    def _is_in_history(self, head: Catalog) -> bool:
        """Whether an earlier version holds any. Each shard is searched once."""
        log, tip, contents = self._log, self._log.required_tip(), None
        # A part of a version may lack a field that the filter names.
        wanted = self._wanted if isinstance(self._wanted, list) else Restriction.to(self._wanted)
        self._searched.update(shard.name for shard in head.manifest.shards)
        for record in reversed(log.commit_files_from(tip.oldest, tip)):
            contents = pages.load(log.store, record.body, contents)
            shards = tuple(shard for shard in contents.manifest.shards if shard.name not in self._searched)
            catalog = Catalog(log.store, contents.manifest.but(shards=shards))
            if shards and len(found := self._found(catalog, wanted)):
                self._note(catalog, found)
                return True
            self._searched.update(shard.name for shard in shards)
        return False

    def _found(self, catalog: Catalog, wanted: list[str] | Filter) -> np.ndarray:
        """Deleted copies too. One from before a change of metadata may not pass the filter, and has the same text."""
        if isinstance(wanted, list):
            return catalog.copies_of(wanted)
        passing = np.flatnonzero(Snapshot(catalog).filters.mask(wanted))
        copies = catalog.copies_of(catalog.ids(passing))
        return np.union1d(passing, copies[~catalog.live[copies]])

    def _note(self, catalog: Catalog, found: np.ndarray) -> None:
        self._ids = union(self._ids, catalog.ids(found))
        sourced = catalog.of_origin(found, _WITH_A_SOURCE)
        is_live = catalog.live[sourced] & (catalog is self._opened)
        if not is_live.all() and not self._has_deletes_since_a_reading():
            sourced = sourced[is_live]  # It was their source that dropped the others.
        self._sourced = union(self._sourced, catalog.ids(sourced))

    def _has_deletes_since_a_reading(self) -> bool:
        tip = self._log.required_tip()
        operations = [record.operation for record in self._log.commit_files_from(tip.oldest, tip)]
        return "delete" in takewhile(lambda each: each not in ("build", "sync"), reversed(operations))

    def _announce(self) -> CommitFile:
        """Only now that the files are gone, so that no reader can fetch one again after it has cleared its cache."""
        for _ in attempts():
            tip = self._log.required_tip()
            if append(self._log.store, record := next_record(tip, self._log.clock(), erased=tip.number + 1)):
                return record
        raise too_busy(self._log.store)

    def _warnings(self, moved: pa.Array, stopped: int) -> tuple[str, ...]:
        warnings = []
        if len(self._sourced):
            warnings.append(
                "Some documents came from a source, and the next sync or rebuild brings back those that it still "
                f"holds. Remove them there: {', '.join(self._sourced[:MAX_EXAMPLES].to_pylist())}"
            )
        if len(moved):
            warnings.append(
                "Some documents passed the filter only before a change, and stay as they are now. To erase them, "
                f"give their ids: {', '.join(moved[:MAX_EXAMPLES].to_pylist())}"
            )
        if stopped:
            warnings.append(
                f"The files of unfinished runs ({stopped}) were deleted. One that is still running will publish "
                "nothing, and has to be started again."
            )
        return tuple(warnings)
