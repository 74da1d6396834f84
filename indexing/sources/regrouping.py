"""Sorts a large corpus into its buckets in rounds.

If every bucket read from every spill, requests would grow with the square of the corpus. So a spill has at most
`FAN_OUT` parts, and each round gathers one part of many spills and cuts it finer.
"""

from collections.abc import Iterator, Sequence

from lateshard.indexing.core.runner import Runner, Worker
from lateshard.indexing.sources import staging
from lateshard.indexing.sources.spill import Spill, read_spills, write_spill
from lateshard.indexing.storage.store import Store


def spills_by_bucket(
    store: Store, runner: Runner, staged: Sequence[staging.StagedSplit], prefix: str, buckets: int
) -> list[list[Spill]]:
    """For each bucket, the spills that hold its rows, in source order. Spills that were regrouped are deleted."""
    spills = [spill for split in sorted(staged, key=lambda split: split.order) for spill in split.spills]
    holders = [spills] * min(buckets, staging.FAN_OUT)
    while len(holders) < buckets:
        parts = min(buckets // len(holders), staging.FAN_OUT)
        finer = parts * len(holders)
        runs = [(bucket, run) for bucket, own in enumerate(holders) for run in _runs(own)]
        items = [
            (store, run, bucket, f"{prefix}/of-{finer}-{at:06}.spill", finer, parts)
            for at, (bucket, run) in enumerate(runs)
        ]
        written = runner.map(_regroup, items, stage="Sorting", unit="parts")
        store.delete(spill.key for spill in spills)

        groups: list[list[Spill]] = [[] for _ in holders]
        for (bucket, _), spill in zip(runs, written, strict=True):
            groups[bucket].append(spill)
        spills, holders = written, [group for group in groups for _ in range(parts)]
    return holders


def _runs(spills: Sequence[Spill]) -> Iterator[Sequence[Spill]]:
    """Neighbours of which one part each would fill a spill."""
    start = size = 0
    for end, spill in enumerate(spills, 1):
        size += spill.size // spill.parts
        if size >= staging.SPILL_BYTES or end == len(spills):
            yield spills[start:end]
            start, size = end, 0


def _regroup(_worker: Worker, item: tuple[Store, Sequence[Spill], int, str, int, int]) -> Spill:
    store, spills, bucket, key, finer, parts = item
    held = range(bucket * parts, (bucket + 1) * parts)
    return write_spill(store, key, read_spills(store, spills, bucket), held, finer)
