"""Writing the files of inverted lists that span shards. They hold nothing that the shards' codes do not."""

from collections.abc import Mapping, Sequence

from lateshard.indexing.core.runner import Runner, Worker
from lateshard.indexing.modes.maxsim.listing import Run
from lateshard.indexing.modes.maxsim.mode import codes_in
from lateshard.indexing.shards.catalog import Catalog
from lateshard.indexing.shards.changes import with_shards
from lateshard.indexing.storage.arrays import pack
from lateshard.indexing.storage.manifest import ListsRef, Manifest
from lateshard.indexing.storage.writes import Write


def write_lists(write: Write, runner: Runner, manifest: Manifest, runs: Sequence[Run]) -> dict[str, ListsRef]:
    """A file for each run of the manifest's shards. Gives each shard's place, by its name."""
    items = [(write, with_shards(manifest, run)) for run in runs]
    written = runner.map(_write, items, stage="Listing", unit="files") if items else []
    return {name: lists for places in written for name, lists in places.items()}


def with_lists(manifest: Manifest, places: Mapping[str, ListsRef]) -> Manifest:
    """A shard's codes never change, so its place holds whatever others have done meanwhile."""
    shards = (
        shard.but(lists=places[shard.name]) if shard.name in places else shard for shard in manifest.shards
    )
    return manifest.but(shards=tuple(shards))


def _write(_worker: Worker, item: tuple[Write, Manifest]) -> dict[str, ListsRef]:
    from lateshard.indexing.modes.maxsim.lists import invert

    write, manifest = item
    refs = manifest.shards
    # A catalog for each shard, so that only one is mapped at a time.
    shards = (codes_in(Catalog(write.store, manifest.but(shards=(ref,))).shards[0]) for ref in refs)
    vectors = sum(ref.vectors for ref in refs)
    packed = pack(invert(shards, vectors))
    file = write.store.put(write.unique_key("lists"), packed)
    return {ref.name: ListsRef(file=file, place=place, vectors=vectors) for place, ref in enumerate(refs)}
