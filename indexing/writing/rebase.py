"""The rules for a job's finished work when others may have moved the head since it began.

Each is a pure function of the change, the head and what has happened since. It reads immutable files, writes
nothing, and answers with a value that the job acts on.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from lateshard.indexing.core.settings import IndexSettings
from lateshard.indexing.shards import changes
from lateshard.indexing.shards.catalog import ABSENT, Catalog
from lateshard.indexing.shards.comparison import differ, only_in, renumber
from lateshard.indexing.shards.rows import WITH_VECTORS
from lateshard.indexing.storage.counts import live_documents, live_vectors
from lateshard.indexing.writing import codebooks
from lateshard.indexing.writing.planning import Touched
from lateshard.indexing.writing.report import Report

MOST_CATCH_UPS = 5
"""After so many, a job that kept the settings takes later writes as they are, so that it always ends."""

_NONE = np.zeros(0, np.int64)


class Change(NamedTuple):
    base: Catalog
    """The version that the documents were compared with."""
    new: Catalog
    """The job's shards, with the settings and codebooks that they need."""
    touched: Touched
    planned: Report
    began: float
    source_read_at: float
    """That of the index when the job began."""
    catch_ups: int = 0
    has_notes: bool = False
    """Whether it has something to store about its source, even if no document changes."""


class Since(NamedTuple):
    """What other writers have done since the job began."""

    ids: pa.Array
    """Those for which their word stands over the job's."""
    operations: frozenset[str] = frozenset()
    has_older_reading: bool = False
    """Whether a build or sync that began before this one may still publish."""


class Publish(NamedTuple):
    kept: Catalog
    """The head, or those of its shards that stay."""
    removed: np.ndarray
    """Documents of `kept`."""
    withdrawn: np.ndarray
    """Documents of the job's own shards."""
    counts: dict[str, int]
    fields: dict[str, Any]
    """Those of the manifest that change too."""


class Unchanged(NamedTuple):
    counts: dict[str, int]


class EncodeFirst(NamedTuple):
    documents: pa.Table
    withdrawn: np.ndarray
    change: Change
    """The one that their shards join."""


class StartAgain(NamedTuple):
    """The head has changed in a way that the shards cannot follow."""


class Conflict(NamedTuple):
    reason: str


Answer = Publish | Unchanged | EncodeFirst | StartAgain | Conflict
Rule = Callable[[Change, Catalog, Since], Answer]

_OVERTAKEN = Conflict(
    "A build or sync that began later has published already, so this one's text may be stale. "
    "Nothing was published. Run it again only if it had other sources or settings."
)


def is_overtaken(change: Change, head: Catalog) -> bool:
    read_at = head.manifest.source_read_at
    # The first test keeps one run with a fast clock from overtaking all that follow it.
    return read_at != change.source_read_at and read_at > change.began


def upsert(change: Change, head: Catalog, since: Since) -> Answer:
    base, new, touched = change.base, change.new, change.touched
    if not _fits(change, head):
        return StartAgain()
    # A document that needed no writing does once another writer has replaced or deleted it.
    lost = _NONE if head is base else np.intersect1d(only_in(base, head), touched.already_held)
    if len(lost):
        lost = lost[differ(base, head, base.ids(lost)) & (new.locate(base.ids(lost)) == ABSENT)]
    if not len(lost):
        return _merge(change, head, _NONE, _NONE)
    if len(base.of_origin(lost, WITH_VECTORS)):
        return StartAgain()
    # A rollback may yet bring the older copies back.
    touched = touched._replace(replaced=np.append(touched.replaced, lost))
    return EncodeFirst(base.table(lost), _NONE, change._replace(touched=touched))


def sync(change: Change, head: Catalog, since: Since) -> Answer:
    if is_overtaken(change, head):
        return _OVERTAKEN if change.new.shards or len(change.touched.vanished) else Unchanged({})
    if head.manifest.source_read_at != change.base.manifest.source_read_at or not _fits(change, head):
        return StartAgain()
    answer = _merge(change, head, _found(change.base, since.ids), _found(change.new, since.ids))
    if isinstance(answer, Publish):
        return answer._replace(fields={"source_read_at": change.began})
    # Finding nothing to do is news to an older run, which may hold text that the source has since undone.
    if since.has_older_reading or change.has_notes:
        return Publish(
            head, _NONE, changes.everything(change.new), answer.counts, {"source_read_at": change.began}
        )
    return answer


def build(change: Change, head: Catalog, since: Since) -> Answer:
    overtaken, settings = is_overtaken(change, head), change.new.manifest.settings
    # A later sync is followed instead, or a long rebuild could never finish beside a schedule.
    if overtaken and "build" in since.operations:
        return _OVERTAKEN
    if not any(map(head.manifest.settings.encodes_like, (change.base.manifest.settings, settings))):
        return StartAgain()  # The settings that this job kept are no longer the index's.
    read_at = head.manifest.source_read_at if overtaken else change.began
    return _replace(change, head, since.ids, settings, read_at)


def retrain(change: Change, head: Catalog, since: Since) -> Answer:
    manifest = head.manifest
    if not manifest.settings.encodes_like(change.new.manifest.settings):
        return Conflict("The index got new settings meanwhile, so it needs no retraining.")
    return _replace(change, head, since.ids, manifest.settings, manifest.source_read_at)


RULES: dict[str, Rule] = {"upsert": upsert, "sync": sync, "build": build, "retrain": retrain}


def _fits(change: Change, head: Catalog) -> bool:
    """Whether the job's shards can still join the head."""
    new, before, now = change.new.manifest, change.base.manifest.codebooks, head.manifest.codebooks
    if not head.manifest.settings.encodes_like(new.settings):
        return False
    for name in new.codebooks.keys() & before.keys():
        # Bringing back what a retraining or rollback has dropped would undo it, and GC may have taken the file.
        if name not in now or now[name].file.checksum != before[name].file.checksum:
            return False
    # Starting again from another writer's codebook costs less than a second one costs each query, unless a model has
    # much to encode. Own vectors always start again, so that their width is checked against the other writer's.
    is_worth_it = new.settings.model is None or live_vectors(new) < codebooks.LARGE_WRITE
    return not (is_worth_it and new.codebooks.keys() - before.keys() and now.keys() - before.keys())


def _merge(change: Change, head: Catalog, spared: np.ndarray, withdrawn: np.ndarray) -> Publish | Unchanged:
    """The head with the new shards, but for some ids: `spared` numbers them in the base, and `withdrawn` in those.

    The plan has found the documents that give way. Only what others have written or moved is looked up.
    """
    base, new, touched = change.base, change.new, change.touched
    replaced, edited, vanished = touched.replaced, touched.edited, touched.vanished
    updated = 0
    if head is not base or len(spared):
        gone, come = only_in(base, head), only_in(head, base)
        replaced, edited, vanished = (
            renumber(base, head, each[~np.isin(each, np.append(gone, spared))])
            for each in (replaced, edited, vanished)
        )
        ours = new.locate(head.ids(come), head.column("key", come))
        is_rival = (ours != ABSENT) & ~np.isin(ours, withdrawn)
        replaced = np.append(replaced, come[is_rival])
        updated = int((head.column("digest", come[is_rival]) != new.column("digest", ours[is_rival])).sum())
        moved = np.setdiff1d(np.intersect1d(gone, touched.vanished), spared)
        vanished = np.append(vanished, _found(head, base.ids(moved)))

    written, planned = live_documents(new.manifest) - len(withdrawn), change.planned
    added, updated = written - len(replaced), updated + len(edited)
    unchanged = planned.added + planned.updated + planned.unchanged - added - updated
    counts = {"added": added, "updated": updated, "deleted": len(vanished), "unchanged": unchanged}
    if not written and not len(vanished):
        return Unchanged(counts)
    return Publish(head, np.append(replaced, vanished), withdrawn, counts, {})


def _replace(
    change: Change, head: Catalog, theirs: pa.Array, settings: IndexSettings, read_at: float
) -> Answer:
    """The new shards in place of the head's, with the head's word taken for the ids in `theirs`."""
    new, manifest = change.new, head.manifest
    outdated = theirs.filter(differ(new, head, theirs))
    withdrawn, missing = _found(new, outdated), _found(head, outdated)

    # Documents with a user's vectors cannot be encoded, so their shards stay.
    carried = _found(head, change.base.ids(change.touched.irreplaceable))
    kept = head.of_origin(np.union1d(missing, carried), WITH_VECTORS)
    same_settings = manifest.settings.encodes_like(settings)
    if len(kept) and not (
        same_settings and len({codebooks.dimensions(new), codebooks.dimensions(head)} - {None}) < 2
    ):
        return Conflict(
            "Documents were written with their own vectors meanwhile, and they cannot be encoded under new "
            "settings. Nothing was published. Run it again."
        )
    missing = np.setdiff1d(missing, kept)
    if len(missing) and not (same_settings and change.catch_ups == MOST_CATCH_UPS):
        return EncodeFirst(head.table(missing), withdrawn, change._replace(catch_ups=change.catch_ups + 1))

    kept = np.union1d(kept, missing)
    holders = head.at(
        changes.with_shards(manifest, [manifest.shards[at] for at, _, _ in head.by_shard(kept)])
    )
    others = np.setdiff1d(changes.everything(holders), renumber(head, holders, kept))
    step = settings.sparse_step or (manifest.settings.sparse_step if len(kept) else None)
    fields = {"settings": settings.but(sparse_step=step), "source_read_at": read_at, "former_fields": None}
    if not settings.scores_like(manifest.settings):
        fields["weights"] = None
    return Publish(holders, others, withdrawn, {}, fields)


def _found(catalog: Catalog, ids: pa.Array | pa.ChunkedArray) -> np.ndarray:
    documents = catalog.locate(ids) if len(ids) else _NONE
    return np.sort(documents[documents != ABSENT])
