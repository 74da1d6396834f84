"""Writing the files of inverted lists that span shards. They hold nothing that the shards do not."""

from collections import Counter
from collections.abc import Sequence

from lateshard.indexing.core.runner import Runner, Worker
from lateshard.indexing.modes.registry import MODES
from lateshard.indexing.shards.catalog import Catalog
from lateshard.indexing.shards.changes import with_shards
from lateshard.indexing.storage.arrays import pack
from lateshard.indexing.storage.manifest import ListsRef, Manifest
from lateshard.indexing.storage.writes import Write

Planned = tuple[str, Manifest]
"""A file's mode, and its shards."""
Places = dict[str, dict[str, ListsRef]]
"""By a shard's name, and then by mode."""


def plan_lists(manifest: Manifest, is_asked: bool) -> list[Planned]:
    runs = ((name, run) for name, mode in MODES.items() for run in mode.plan_lists(manifest, is_asked))
    return [(name, with_shards(manifest, run)) for name, run in runs]


def write_lists(write: Write, runner: Runner, planned: Sequence[Planned]) -> Places:
    items, places = [(write, *each) for each in planned], Places()
    written = runner.map(_write, items, stage="Listing", unit="files") if items else []
    for (mode, manifest), lists in zip(planned, written, strict=True):
        for place, shard in enumerate(manifest.shards):
            places.setdefault(shard.name, {})[mode] = lists.but(place=place)
    return places


def with_lists(manifest: Manifest, places: Places) -> Manifest:
    """A shard's rows never change, so its place holds whatever others have done meanwhile."""
    shards = (
        shard.but(lists=shard.lists | places[shard.name]) if shard.name in places else shard
        for shard in manifest.shards
    )
    return manifest.but(shards=tuple(shards))


def without_stale_lists(manifest: Manifest) -> Manifest:
    """With no file that also holds the postings of a shard that has gone."""
    present = Counter[str]()
    for shard in manifest.shards:
        present.update({lists.file.key: MODES[mode].listed(shard) for mode, lists in shard.lists.items()})
    shards = (
        shard.but(
            lists={mode: each for mode, each in shard.lists.items() if present[each.file.key] == each.total}
        )
        for shard in manifest.shards
    )
    return manifest.but(shards=tuple(shards))


def _write(_worker: Worker, item: tuple[Write, str, Manifest]) -> ListsRef:
    write, mode, manifest = item
    # A catalog for each shard, so that only one is mapped at a time.
    shards = (Catalog(write.store, manifest.but(shards=(ref,))).shards[0] for ref in manifest.shards)
    arrays, total = MODES[mode].lists(manifest.shards, shards)
    return ListsRef(
        file=write.store.put(write.unique_key(f"{mode}-lists"), pack(arrays)), place=0, total=total
    )
