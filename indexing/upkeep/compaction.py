"""Merging small shards and lists, and dropping deleted rows. Codes and postings are copied, so no score changes."""

from collections.abc import Sequence

import numpy as np

from lateshard.indexing.core.runner import InProcess, Runner
from lateshard.indexing.core.values import Value
from lateshard.indexing.shards import changes
from lateshard.indexing.shards.catalog import Catalog
from lateshard.indexing.shards.lists import plan_lists, with_lists, write_lists
from lateshard.indexing.storage.commit import begin
from lateshard.indexing.storage.log import Log
from lateshard.indexing.storage.manifest import Manifest
from lateshard.indexing.storage.writes import Write, running
from lateshard.indexing.upkeep.gc import sweeping_if_revoked
from lateshard.indexing.upkeep.merge_policy import ASKED, Group, Policy
from lateshard.indexing.upkeep.merging import merge
from lateshard.indexing.writing.committing import commit_shards


class CompactionReport(Value):
    version: int
    shards_before: int
    shards_after: int
    rows_dropped: int
    shards_written: int
    lists_written: int

    @property
    def has_changed(self) -> bool:
        return self.shards_written + self.lists_written > 0


def compact(log: Log, runner: Runner | None = None, policy: Policy = ASKED) -> CompactionReport:
    write = begin(log) if policy.has_work(log.head()) else None
    base = log.head()  # Read after the write began, so that GC spares it.
    before = after = base
    if write and policy.has_work(base):
        runner, groups = runner or InProcess(), policy.plan(base)
        items = [(write, changes.with_shards(base, group)) for group in groups]

        def resolve(head: Manifest | None) -> Manifest | None:
            nonlocal before
            before = head or base
            result = with_lists(_swap(write, before, groups, merged), places)
            return result if result.shards != before.shards else None

        with sweeping_if_revoked(log), running(log, write):
            merged = runner.map(merge, items, stage="Merging", unit="shards") if items else []
            expected = _swap(write, base, groups, merged)
            places = write_lists(write, runner, plan_lists(expected, policy.is_asked))
            after = commit_shards(log, write, "compact", resolve)
    deleted = [sum(shard.deleted_documents for shard in manifest.shards) for manifest in (before, after)]
    return CompactionReport(
        version=after.version,
        shards_before=len(before.shards),
        shards_after=len(after.shards),
        rows_dropped=deleted[0] - deleted[1],
        shards_written=len({shard.name for shard in after.shards} - {shard.name for shard in before.shards}),
        lists_written=len({*after.list_files()} - {*before.list_files()}),
    )


def _swap(write: Write, head: Manifest, groups: Sequence[Group], merged: Sequence[Group]) -> Manifest:
    """Put each group's new shards where its first input was, with the deletes that have landed on its inputs."""
    held = {shard.name: shard for shard in head.shards}
    replacements: dict[str, Group] = {}
    for group, shards in zip(groups, merged, strict=True):
        now = tuple(held[old.name] for old in group if old.name in held)
        if [shard.codebook for shard in now] != [shard.codebook for shard in group]:
            continue  # Another writer has replaced an input, and this group's work is void.
        if [shard.deleted for shard in now] != [shard.deleted for shard in group]:
            old, current, new = (Catalog(write.store, head.but(shards=refs)) for refs in (group, now, shards))
            if (current.live & ~old.live).any():
                continue  # A rollback has revived a row that the merge left out.
            shards = changes.remove(write, new, np.flatnonzero(~current.live[old.live])).shards
        replacements |= {shard.name: () for shard in group} | {group[0].name: shards}
    result = [new for shard in head.shards for new in replacements.get(shard.name, (shard,))]
    return changes.with_shards(head, result)
