"""What a sync's or a bulk upsert's shards make of the head, which others may have moved since the job began."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from lateshard.indexing.core.errors import ConflictError
from lateshard.indexing.core.runner import Runner
from lateshard.indexing.shards.catalog import ABSENT, Catalog
from lateshard.indexing.storage.log import Log
from lateshard.indexing.storage.manifest import Manifest
from lateshard.indexing.storage.summary import live_documents
from lateshard.indexing.storage.writes import Write
from lateshard.indexing.writing import changes, history
from lateshard.indexing.writing.comparison import differ
from lateshard.indexing.writing.history import Meanwhile
from lateshard.indexing.writing.planning import Plan
from lateshard.indexing.writing.request import Request


@dataclass(frozen=True)
class Start:
    """How things stood when a job began, before it looked at its sources."""

    log: Log
    write: Write
    request: Request
    time: float
    source_read_at: float
    meanwhile: Meanwhile

    def is_overtaken(self, current: Catalog) -> bool:
        read_at = current.manifest.source_read_at
        # The first test keeps one run with a fast clock from overtaking all that follow it.
        return read_at != self.source_read_at and read_at > self.time


def overtaken() -> ConflictError:
    return ConflictError(
        "A build or sync that began later has published already, so this one's text may be stale. "
        "Nothing was published. Run it again only if it had other sources or settings."
    )


@dataclass
class Change:
    """A job's finished work. `resolve` is called once for each try at the commit."""

    start: Start
    base: Catalog
    """The version that the documents were compared with."""
    plan: Plan
    new: Manifest
    encode: Callable[[pa.Table, Manifest], Manifest]
    """Makes shards of more documents, to go with those of a manifest."""
    runner: Runner

    def __post_init__(self) -> None:
        self.counts = self.plan.report.model_dump(include={"added", "updated", "deleted", "unchanged"})
        self._touched = self.plan.touched

    def resolve(self, current: Catalog) -> Manifest | None:
        raise NotImplementedError

    def _catch_up(self, documents: pa.Table) -> None:
        self.new = changes.add(self.base.at(self.new), self.encode(documents, self.new))

    def _put(self, current: Catalog, new: Catalog, theirs: pa.Array) -> Manifest | None:
        """The head with the new shards, except that the ids in `theirs`, which those lack, are left alone.

        The plan has found the documents that give way. Only what others have written or moved is looked up.
        """
        base, touched = self.base, self._touched
        changes.require_fit(current, new.manifest, base.manifest)
        gone, come, spared = (
            history.only_in(base, current),
            history.only_in(current, base),
            base.locate(theirs),
        )

        def in_place(documents: np.ndarray) -> np.ndarray:
            return history.renumber(base, current, documents[~np.isin(documents, np.append(gone, spared))])

        ours = new.locate(current.ids(come), current.column("key", come))
        rivals, ours = come[ours != ABSENT], ours[ours != ABSENT]
        replaced = np.append(in_place(touched.replaced), rivals)
        moved = current.locate(base.ids(np.setdiff1d(np.intersect1d(gone, touched.vanished), spared)))
        vanished = np.append(in_place(touched.vanished), moved[moved != ABSENT])

        added = live_documents(new.manifest) - len(replaced)
        differing = current.column("digest", rivals) != new.column("digest", ours)
        updated = len(in_place(touched.edited)) + int(differing.sum())
        planned = self.plan.report
        unchanged = planned.added + planned.updated + planned.unchanged - added - updated
        self.counts = {"added": added, "updated": updated, "deleted": len(vanished), "unchanged": unchanged}
        if not new.shards and not len(vanished):
            return None
        return changes.put(
            self.start.write, current, np.append(replaced, vanished), new.manifest, self.runner
        )


class Upsert(Change):
    def resolve(self, current: Catalog) -> Manifest | None:
        base = self.base
        if not current.manifest.settings.encodes_like(self.new.settings):
            raise changes.Stale
        # A document that needed no writing does once another writer has replaced or deleted it.
        moved = np.intersect1d(history.only_in(base, current), self._touched.already_held)
        ids = base.ids(moved)
        lost = moved[differ(base, current, ids) & (base.at(self.new).locate(ids) == ABSENT)]
        if len(lost):
            self._catch_up(base.table(lost))
            # A rollback may yet bring the older copies back.
            self._touched = self._touched._replace(replaced=np.append(self._touched.replaced, lost))
        return self._put(current, base.at(self.new), history.union())


class Sync(Change):
    def resolve(self, current: Catalog) -> Manifest | None:
        start, head = self.start, current.manifest
        if start.is_overtaken(current):
            if self.new.shards or len(self._touched.vanished):
                raise overtaken()
            return None
        read_since = head.source_read_at != self.base.manifest.source_read_at
        if read_since or not head.settings.encodes_like(self.new.settings):
            raise changes.Stale

        start.meanwhile.follow(current)
        theirs, new = start.meanwhile.ids, self.base.at(self.new)
        ours = new.at(changes.remove(start.write, new, new.locate(theirs)))
        result = self._put(current, ours, theirs)
        # Finding nothing to do is news to an older run, which may hold text that the source has since undone.
        if result is None and not history.is_another_reading(start.log, head.source_read_at, start.time):
            return None
        return (result or head).but(source_read_at=start.time)
