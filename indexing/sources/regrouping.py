"""Sorts a large corpus into its buckets in rounds.

If every bucket read from every spill, requests would grow with the square of the corpus. So a spill has at most
`FAN_OUT` buckets, and each round gathers one bucket of many spills and cuts it finer.
"""

from collections.abc import Iterator, Sequence

from lateshard.indexing.core.runner import Runner, Worker
from lateshard.indexing.sources import staging
from lateshard.indexing.sources.spill import Spill, read_spills, write_spill
from lateshard.indexing.storage.store import Store


def spills_by_bucket(
    store: Store, runner: Runner, staged: Sequence[Spill], prefix: str, buckets: int
) -> list[list[Spill]]:
    """For each bucket, the spills that hold its rows, in source order.

    Those under `prefix` are deleted once they have been regrouped. Any others may be needed again.
    """
    spills = list(staged)
    holders = [spills] * (spills[0].buckets if spills else buckets)
    while len(holders) < buckets:
        cuts = min(buckets // len(holders), staging.FAN_OUT)
        finer = cuts * len(holders)
        runs = [(bucket, run) for bucket, own in enumerate(holders) for run in _runs(own)]
        items = [
            (store, run, bucket, f"{prefix}/of-{finer}-{at:06}.spill", finer, cuts)
            for at, (bucket, run) in enumerate(runs)
        ]
        written = runner.map(_regroup, items, stage="Sorting", unit="spills")
        store.delete(spill.key for spill in spills if spill.key.startswith(f"{prefix}/"))

        groups: list[list[Spill]] = [[] for _ in holders]
        for (bucket, _), spill in zip(runs, written, strict=True):
            groups[bucket].append(spill)
        spills, holders = written, [group for group in groups for _ in range(cuts)]
    return holders


def _runs(spills: Sequence[Spill]) -> Iterator[Sequence[Spill]]:
    """Neighbours of which one bucket each would fill a spill."""
    start = size = 0
    for end, spill in enumerate(spills, 1):
        size += spill.size // spill.buckets
        if size >= staging.SPILL_BYTES or end == len(spills):
            yield spills[start:end]
            start, size = end, 0


def _regroup(_worker: Worker, item: tuple[Store, Sequence[Spill], int, str, int, int]) -> Spill:
    store, spills, bucket, key, finer, cuts = item
    held = range(bucket * cuts, (bucket + 1) * cuts)
    return write_spill(store, key, read_spills(store, spills, bucket), held, finer)
