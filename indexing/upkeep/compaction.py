"""Merging small shards and dropping deleted rows. Codes and postings are copied, so no score changes."""

from collections.abc import Callable, Sequence

import numpy as np

from lateshard.indexing.core.runner import InProcess, Runner
from lateshard.indexing.core.values import Value
from lateshard.indexing.shards import changes
from lateshard.indexing.shards.catalog import Catalog
from lateshard.indexing.storage.commit import begin
from lateshard.indexing.storage.log import Log
from lateshard.indexing.storage.manifest import Manifest
from lateshard.indexing.storage.writes import Write, running
from lateshard.indexing.upkeep.merge_policy import Group, plan_all
from lateshard.indexing.upkeep.merging import merge
from lateshard.indexing.writing.committing import commit_shards


class CompactionReport(Value):
    version: int
    shards_before: int
    shards_after: int
    rows_dropped: int

    @property
    def has_changed(self) -> bool:
        return self.shards_after != self.shards_before or self.rows_dropped > 0


def compact(
    log: Log,
    runner: Runner | None = None,
    plan: Callable[[Manifest], list[Group]] = plan_all,
) -> CompactionReport:
    write = begin(log) if plan(log.head()) else None
    base = log.head()  # Read after the write began, so that GC spares it.
    before = after = base
    if write and (groups := plan(base)):
        items = [(write, changes.with_shards(base, group)) for group in groups]

        def resolve(head: Manifest | None) -> Manifest | None:
            nonlocal before
            before = head or base
            return _swap(write, before, groups, merged)

        with running(log, write):
            merged = (runner or InProcess()).map(merge, items, stage="Merging", unit="shards")
            after = commit_shards(log, write, "compact", resolve)
    deleted = [sum(shard.deleted_documents for shard in manifest.shards) for manifest in (before, after)]
    return CompactionReport(
        version=after.version,
        shards_before=len(before.shards),
        shards_after=len(after.shards),
        rows_dropped=deleted[0] - deleted[1],
    )


def _swap(write: Write, head: Manifest, groups: Sequence[Group], merged: Sequence[Group]) -> Manifest | None:
    """Put each group's new shards where its first input was, with the deletes that have landed on its inputs."""
    held = {shard.name: shard for shard in head.shards}
    replacements: dict[str, Group] = {}
    for group, shards in zip(groups, merged, strict=True):
        now = tuple(held[old.name] for old in group if old.name in held)
        if [shard.codebook for shard in now] != [shard.codebook for shard in group]:
            continue  # Another writer has replaced an input, and this group's work is void.
        if now != group:
            old, current, new = (Catalog(write.store, head.but(shards=refs)) for refs in (group, now, shards))
            if (current.live & ~old.live).any():
                continue  # A rollback has revived a row that the merge left out.
            shards = changes.remove(write, new, np.flatnonzero(~current.live[old.live])).shards
        replacements |= {shard.name: () for shard in group} | {group[0].name: shards}
    result = [new for shard in head.shards for new in replacements.get(shard.name, (shard,))]
    return changes.with_shards(head, result) if replacements else None
