"""What a sync's or a bulk upsert's shards make of the head, which others may have moved since the job began."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lateshard.indexing.errors import ConflictError
from lateshard.indexing.shards.catalog import ABSENT, Catalog
from lateshard.indexing.storage.log import Log
from lateshard.indexing.storage.manifest import Manifest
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

    def __post_init__(self) -> None:
        self.counts = self.plan.report.model_dump(include={"added", "updated", "deleted", "unchanged"})

    def resolve(self, current: Catalog) -> Manifest | None:
        raise NotImplementedError

    def _catch_up(self, documents: pa.Table) -> None:
        self.new = changes.add(self.base.at(self.new), self.encode(documents, self.new))

    def _put(self, current: Catalog, new: Catalog, vanished: np.ndarray) -> Manifest | None:
        rows = changes.everything(new)
        held = current.locate(new.ids(rows), new.column("key", rows))
        edited = (held != ABSENT) & (current.column("digest", held) != new.column("digest", rows))
        added, updated, deleted = (int(each.sum()) for each in (held == ABSENT, edited, vanished != ABSENT))
        planned = self.plan.report
        unchanged = planned.added + planned.updated + planned.unchanged - added - updated
        self.counts = {"added": added, "updated": updated, "deleted": deleted, "unchanged": unchanged}
        if not len(rows) and not deleted:
            return None
        replaced = np.concatenate([held, vanished])
        return changes.put(self.start.write, current, replaced, new.manifest, self.base.manifest)


class Upsert(Change):
    def resolve(self, current: Catalog) -> Manifest | None:
        base = self.base
        if not current.manifest.settings.encodes_like(self.new.settings):
            raise changes.Stale
        # A document that needed no writing does once another writer has replaced or deleted it.
        moved = np.intersect1d(history.only_in(base, current), self.plan.already_held)
        ids = base.ids(moved)
        lost = moved[differ(base, current, ids) & (base.at(self.new).locate(ids) == ABSENT)]
        if len(lost):
            self._catch_up(base.table(lost))
        return self._put(current, base.at(self.new), np.zeros(0, np.int64))


class Sync(Change):
    def resolve(self, current: Catalog) -> Manifest | None:
        start, head, vanished = self.start, current.manifest, self.plan.vanished
        if start.is_overtaken(current):
            if self.new.shards or len(vanished):
                raise overtaken()
            return None
        read_since = head.source_read_at != self.base.manifest.source_read_at
        if read_since or not head.settings.encodes_like(self.new.settings):
            raise changes.Stale

        start.meanwhile.follow(current)
        theirs, new = start.meanwhile.ids, self.base.at(self.new)
        ours = new.at(changes.remove(start.write, new, new.locate(theirs)))
        result = self._put(
            current, ours, current.locate(vanished.filter(pc.invert(pc.is_in(vanished, theirs))))
        )
        # Finding nothing to do is news to an older run, which may hold text that the source has since undone.
        if result is None and not history.is_another_reading(start.log, head.source_read_at, start.time):
            return None
        return (result or head).but(source_read_at=start.time)
