"""From a version to one whose files hold nothing of some documents. No other document's score changes."""

from collections.abc import Hashable

import numpy as np

from lateshard.indexing.core.runner import InProcess, Worker
from lateshard.indexing.modes.maxsim.scrubbing import scrubbed
from lateshard.indexing.shards import changes
from lateshard.indexing.shards.catalog import Catalog
from lateshard.indexing.shards.lists import Places, plan_lists, with_lists, without_stale_lists, write_lists
from lateshard.indexing.storage.arrays import pack
from lateshard.indexing.storage.manifest import Manifest
from lateshard.indexing.storage.writes import Write
from lateshard.indexing.upkeep.merge_policy import Group
from lateshard.indexing.upkeep.merging import merge


class Expunger:
    """It remembers the shards and lists that it has written, so that a try after a lost race is short."""

    def __init__(self, write: Write) -> None:
        self._write = write
        self._shards: dict[Hashable, Group] = {}
        self._places = Places()

    def without(self, catalog: Catalog, documents: np.ndarray) -> Manifest:
        """The documents may be deleted ones."""
        rewritten = {at: self._rewritten(catalog, at, rows) for at, _, rows in catalog.by_shard(documents)}
        old = catalog.manifest
        shards = [new for at, shard in enumerate(old.shards) for new in rewritten.get(at, (shard,))]
        manifest = without_stale_lists(with_lists(changes.with_shards(old, shards), self._places))
        places = write_lists(self._write, InProcess(), plan_lists(manifest, is_asked=True))
        self._places |= {name: self._places.get(name, {}) | own for name, own in places.items()}
        return self._scrubbed(catalog.at(with_lists(manifest, places)))

    def _rewritten(self, catalog: Catalog, number: int, rows: np.ndarray) -> Group:
        ref = catalog.manifest.shards[number]
        key = ref.name, ref.codebook, ref.deleted, rows.tobytes()
        if key not in self._shards:
            rest = changes.remove(self._write, catalog.at(changes.with_shards(catalog.manifest, [ref])), rows)
            merged = merge(Worker(), (self._write, rest)) if rest.shards else ()
            self._shards[key] = tuple(shard.but(built=ref.built) for shard in merged)
        return self._shards[key]

    def _scrubbed(self, catalog: Catalog) -> Manifest:
        codebooks = dict(catalog.manifest.codebooks)
        for name, ref in codebooks.items():
            if codebook := scrubbed(catalog, name):
                file = self._write.store.put(self._write.unique_key("codebook"), pack(codebook.arrays()))
                codebooks[name] = ref.but(file=file)
        return catalog.manifest.but(codebooks=codebooks)
