"""Merging small shards and dropping deleted rows. Codes and postings are copied, so no score changes."""

import logging
import math
from collections.abc import Callable, Sequence

import numpy as np

from lateshard.indexing.errors import ConflictError, LateshardError
from lateshard.indexing.runner import InProcess, Runner, Worker
from lateshard.indexing.shards.catalog import Catalog
from lateshard.indexing.shards.rows import Rows
from lateshard.indexing.shards.writer import SHARD_CHUNKS, SHARD_VECTORS, write_shard
from lateshard.indexing.storage.commit import begin, commit
from lateshard.indexing.storage.log import Log
from lateshard.indexing.storage.manifest import Manifest, ShardRef, joint_norms
from lateshard.indexing.storage.writes import Write, running
from lateshard.indexing.values import Value
from lateshard.indexing.writing import changes

logger = logging.getLogger("lateshard.maintenance")

FAN_IN = 8
"""Unasked, this many shards of about one size are merged, so each row is copied a few times in all."""
MOST_INPUTS = 512
Group = tuple[ShardRef, ...]


class CompactionReport(Value):
    version: int
    shards_before: int
    shards_after: int
    rows_dropped: int


def _fullness(shard: ShardRef) -> float:
    vectors, chunks = shard.vectors - shard.deleted_vectors, shard.chunks - shard.deleted_chunks
    return max(vectors / SHARD_VECTORS, chunks / SHARD_CHUNKS)


def _pack(shards: Sequence[ShardRef]) -> list[Group]:
    """Runs of neighbours that each fill a shard at most, and are few enough to map at once."""
    groups: list[list[ShardRef]] = []
    filled = math.inf
    for shard in shards:
        if filled + _fullness(shard) > 1 or len(groups[-1]) == MOST_INPUTS:
            groups.append([])
            filled = 0
        groups[-1].append(shard)
        filled += _fullness(shard)
    return [tuple(group) for group in groups if len(group) > 1 or group[0].deleted]


def plan_all(manifest: Manifest) -> list[Group]:
    families: dict[str | None, list[ShardRef]] = {}
    for shard in manifest.shards:
        if shard.deleted or _fullness(shard) < 0.5:
            families.setdefault(shard.codebook, []).append(shard)
    return [group for family in families.values() for group in _pack(family)]


def plan_due(manifest: Manifest) -> list[Group]:
    """What a run of small writes calls for: full tiers of small shards, and shards that are mostly deleted."""
    groups: list[Group] = []
    tiers: dict[tuple[str | None, int], list[ShardRef]] = {}
    for shard in manifest.shards:
        if shard.deleted_chunks > max(shard.chunks / 2, 64):
            groups.append((shard,))
        elif not shard.built and _fullness(shard) < 1 / FAN_IN:
            tier = int(math.log(max(shard.chunks - shard.deleted_chunks, FAN_IN), FAN_IN) + 1e-9)
            tiers.setdefault((shard.codebook, tier), []).append(shard)
    return groups + [group for tier in tiers.values() if len(tier) >= FAN_IN for group in _pack(tier)]


def _merge(_worker: Worker, item: tuple[Write, Manifest]) -> ShardRef:
    write, manifest = item
    catalog = Catalog(write.store, manifest)
    for part in {part for shard in manifest.shards for part in shard.files}:
        catalog.parts(part)  # Fetched together, and not one by one below.
    parts = [
        shard.rows(np.flatnonzero(catalog.live_in(number))) for number, shard in enumerate(catalog.shards)
    ]
    merged = write_shard(write, Rows.concat(parts), manifest.shards[0].codebook, manifest.settings.bits)
    return merged.but(norms=joint_norms(manifest.shards))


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
            merged = (runner or InProcess()).map(_merge, items, stage="Merging", unit="shards")
            after = commit(log, write, "compact", resolve)
    deleted = [sum(shard.deleted_documents for shard in manifest.shards) for manifest in (before, after)]
    return CompactionReport(
        version=after.version,
        shards_before=len(before.shards),
        shards_after=len(after.shards),
        rows_dropped=deleted[0] - deleted[1],
    )


def _swap(
    write: Write, head: Manifest, groups: Sequence[Group], merged: Sequence[ShardRef]
) -> Manifest | None:
    """Put each merged shard where its first input was, with the deletes that have landed on its inputs."""
    shards = {shard.name: shard for shard in head.shards}
    for group, shard in zip(groups, merged, strict=True):
        now = [shards.get(old.name) for old in group]
        if not all(now) or any(
            new and new.codebook != old.codebook for new, old in zip(now, group, strict=True)
        ):
            continue  # Another writer has replaced an input, and this group's work is void.
        if now != list(group):
            old, current = (Catalog(write.store, head.but(shards=tuple(refs))) for refs in (group, now))
            if (current.live & ~old.live).any():
                continue  # A rollback has revived a row that the merge left out.
            single = Catalog(write.store, head.but(shards=(shard,)))
            [shard] = changes.remove(write, single, np.flatnonzero(~current.live[old.live])).shards
        shards[group[0].name] = shard
        for other in group[1:]:
            del shards[other.name]
    result = changes.with_shards(head, list(shards.values()))
    return result if result.shards != head.shards else None


def compact_if_due(log: Log, written: int, runner: Runner | None = None) -> int:
    """Follows a write, which has been published as version `written`, and so must not fail.

    Gives the newest version that holds that write's documents and nobody's later ones.
    """
    try:
        report = compact(log, runner, plan_due)
    except LateshardError as error:
        level = logging.INFO if isinstance(error, ConflictError) else logging.WARNING
        logger.log(level, "The write was published, but its shards were not merged. %s", error)
        return written
    has_merged = report.shards_after != report.shards_before or report.rows_dropped
    return report.version if has_merged and report.version == written + 1 else written
