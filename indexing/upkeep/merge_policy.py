"""Which shards to merge. It looks at a manifest alone, and gives groups that each make about one shard."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from lateshard.indexing.modes.registry import MODES
from lateshard.indexing.shards.lists import plan_lists
from lateshard.indexing.storage.manifest import FORMAT, SHARD_CHUNKS, SHARD_VECTORS, Manifest, ShardRef

FAN_IN = 8
"""Unasked, this many shards of about one size are merged, so each row is copied a few times in all."""
MOST_INPUTS = 512
PART_BYTES = {"keys": 32 << 20, "text": 64 << 20, "filters": 24 << 20}
"""What a merged shard's parts may hold, besides those of the modes. Building one takes several times its size."""

Group = tuple[ShardRef, ...]


def part_limits() -> dict[str, int]:
    return {name: mode.merge_bytes for name, mode in MODES.items()} | PART_BYTES


def plan_all(manifest: Manifest) -> list[Group]:
    by_codebook: dict[str | None, list[ShardRef]] = {}
    for shard in manifest.shards:
        if shard.deleted or shard.format < FORMAT or _fullness(shard) < 0.5:
            by_codebook.setdefault(shard.codebook, []).append(shard)
    return [group for shards in by_codebook.values() for group in _pack(shards)]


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


class Policy(NamedTuple):
    plan: Callable[[Manifest], list[Group]]
    is_asked: bool

    def has_work(self, manifest: Manifest) -> bool:
        return bool(self.plan(manifest) or plan_lists(manifest, self.is_asked))


ASKED = Policy(plan_all, is_asked=True)
UNASKED = Policy(plan_due, is_asked=False)


def _fullness(shard: ShardRef) -> float:
    """The share of a merged shard that its live rows would fill, by whichever limit they come nearest."""
    vectors, chunks = shard.vectors - shard.deleted_vectors, shard.chunks - shard.deleted_chunks
    live = 1 - shard.deleted_documents / shard.documents
    by_bytes = live * max(shard.size(part) / limit for part, limit in part_limits().items())
    return max(vectors / SHARD_VECTORS, chunks / SHARD_CHUNKS, by_bytes)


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
    return [
        tuple(group) for group in groups if len(group) > 1 or group[0].deleted or group[0].format < FORMAT
    ]
