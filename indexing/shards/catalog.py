"""Which documents one version holds, and where.

Documents and chunks are numbered across the version: shard after shard, deleted ones included.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import cached_property
from typing import Any, TypeAlias, TypeVar

import numpy as np
import pyarrow as pa

from lateshard.indexing.core.ragged import offsets_of
from lateshard.indexing.modes.maxsim.codebook import Codebook
from lateshard.indexing.shards.reader import Arrays, Shard, open_codebook
from lateshard.indexing.shards.rows import SCHEMA, Origin, are_among
from lateshard.indexing.sources.document import Document, encode_text, id_keys
from lateshard.indexing.storage.arrays import unpack
from lateshard.indexing.storage.cache import Cache
from lateshard.indexing.storage.manifest import FileRef, Manifest, ShardRef
from lateshard.indexing.storage.store import Store

T = TypeVar("T")
Ids: TypeAlias = Sequence[str] | pa.Array | pa.ChunkedArray

ABSENT = -1


class Catalog:
    def __init__(self, store: Store, manifest: Manifest, previous: "Catalog | None" = None) -> None:
        """Opens nothing yet. Whatever `previous` has open and this version still needs is shared."""
        self.store = store
        self.manifest = manifest
        self._cache: Cache = previous._cache if previous else Cache(store)
        known = {shard.files["keys"]: shard for shard in previous.shards} if previous else {}
        self.shards: list[Shard] = [
            known.get(ref.files["keys"]) or Shard(self._cache, ref, manifest) for ref in manifest.shards
        ]
        files = {ref.file for ref in manifest.codebooks.values()}
        opened = previous._codebooks.copy() if previous else {}
        self._codebooks: dict[FileRef, Codebook] = {file: opened[file] for file in files & opened.keys()}
        self._derived: dict[tuple[str, str], tuple[Hashable, Any]] = {}
        if previous and (derived := previous._derived.copy()):
            # What was made of a shard's former lists would keep their file mapped.
            before = {ref.name: ref.lists for ref in previous.manifest.shards}
            names = {ref.name for ref in manifest.shards if before.get(ref.name) == ref.lists}
            self._derived = {key: each for key, each in derived.items() if key[0] in names}
        self.document_base = offsets_of([ref.documents for ref in manifest.shards])
        self.chunk_base = offsets_of([ref.chunks for ref in manifest.shards])

    def at(self, manifest: Manifest) -> "Catalog":
        return self if manifest is self.manifest else Catalog(self.store, manifest, self)

    def parts(self, name: str, numbers: Sequence[int] | None = None) -> list[Arrays | None]:
        """One file of some shards or of all, or None where a shard has none. Remote ones are fetched together."""
        shards = self.shards if numbers is None else [self.shards[number] for number in numbers]
        self._cache.fetch([s.files[name] for s in shards if name in s.files and name not in s.loaded])
        return [shard.part(name) if name in shard.files else None for shard in shards]

    def codebook(self, name: str) -> Codebook:
        ref = self.manifest.codebooks[name]
        if ref.file not in self._codebooks:
            self._codebooks.setdefault(ref.file, open_codebook(self._cache, ref))
        return self._codebooks[ref.file]

    def arrays(self, file: FileRef) -> Arrays:
        return unpack(self._cache.open(file))

    def derived(self, shard: ShardRef, name: str, made_from: Hashable, make: Callable[[], T]) -> T:
        """Later versions that hold the shard share it, for as long as they would make it from the same things."""
        earlier = self._derived.get((shard.name, name))
        if earlier is None or earlier[0] != made_from:
            self._derived[shard.name, name] = earlier = made_from, make()
        return earlier[1]

    def live_in(self, number: int) -> np.ndarray:
        """A bool for each document of one shard."""
        ref = self.manifest.shards[number]

        def read() -> np.ndarray:
            if not ref.deleted:
                return np.ones(ref.documents, bool)
            return np.unpackbits(self.arrays(ref.deleted)["deleted"], count=ref.documents) == 0

        return self.derived(ref, "live", ref.deleted, read)

    @cached_property
    def live(self) -> np.ndarray:
        self._cache.fetch(self._unread_bitmaps(range(len(self.shards))))
        return np.concatenate([np.zeros(0, bool), *map(self.live_in, range(len(self.shards)))])

    def _unread_bitmaps(self, numbers: Sequence[int]) -> list[FileRef]:
        refs = (self.manifest.shards[number] for number in numbers)
        known = ((ref.deleted, self._derived.get((ref.name, "live"), [None])[0]) for ref in refs)
        return [file for file, read in known if file and file != read]

    @cached_property
    def key_ranges(self) -> np.ndarray:
        """Two rows: each shard's lowest key, and its highest."""
        return np.array([ref.key_range for ref in self.manifest.shards], np.uint64).reshape(-1, 2).T

    def _opened(self, wanted: np.ndarray) -> list[tuple[int, Shard]]:
        """Some shards, from a bool for each. Their keys and bitmaps are fetched together."""
        numbers = np.flatnonzero(wanted).tolist()
        shards = [self.shards[number] for number in numbers]
        unread = [shard.files["keys"] for shard in shards if "keys" not in shard.loaded]
        self._cache.fetch(unread + self._unread_bitmaps(numbers))
        return list(zip(numbers, shards, strict=True))

    def by_shard(
        self, numbers: np.ndarray, base: np.ndarray | None = None
    ) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
        """For each shard that has some of these documents: its number, their positions, and their rows.

        With `chunk_base` as the base, it does the same for chunks.
        """
        base = self.document_base if base is None else base
        order = np.argsort(numbers, kind="stable")
        bounds = numbers[order].searchsorted(base)
        for number in np.flatnonzero(np.diff(bounds)).tolist():
            positions = order[bounds[number] : bounds[number + 1]]
            yield number, positions, numbers[positions] - base[number]

    def locate(self, ids: Ids, keys: np.ndarray | None = None) -> np.ndarray:
        """The number of each id's live document, or ABSENT."""
        found = np.full(len(ids), ABSENT)
        for number, positions, rows in self._rows_with(ids, keys):
            live = self.live_in(number)[rows]
            found[positions[live]] = self.document_base[number] + rows[live]
        return found

    def copies_of(self, ids: Ids) -> np.ndarray:
        """Every document that has one of the ids, deleted ones included."""
        found = (self.document_base[number] + rows for number, _, rows in self._rows_with(ids, None))
        return np.unique(np.concatenate([np.zeros(0, np.int64), *found]))

    def _rows_with(self, ids: Ids, keys: np.ndarray | None) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
        """For each shard that has some: its number, their positions, and their rows."""
        if isinstance(ids, pa.Array | pa.ChunkedArray):
            keys = id_keys(ids.to_pylist()) if keys is None else keys
        else:
            keys, ids = id_keys(ids), pa.array([encode_text(id) for id in ids], pa.large_binary())
        order = np.argsort(keys)
        keys, ids = keys[order], ids.take(order).cast(pa.large_binary())
        lowest, highest = self.key_ranges
        for number, shard in self._opened(
            np.less(keys.searchsorted(lowest), keys.searchsorted(highest, "right"))
        ):
            positions, rows = shard.find(keys, ids)
            if len(rows):
                yield number, order[positions], rows

    def with_keys(self, low: int, high: int) -> np.ndarray:
        """The live documents whose keys lie from `low` to `high`, both included."""
        lowest, highest = self.key_ranges
        found = [np.zeros(0, np.int64)]
        for number, shard in self._opened((lowest <= high) & (highest >= low)):
            if len(rows := shard.with_keys(low, high)):
                found.append(self.document_base[number] + rows[self.live_in(number)[rows]])
        return np.concatenate(found)

    def column(self, name: str, documents: np.ndarray) -> np.ndarray:
        """The key, digest, origin, stamp or number of vectors of some documents; zero for ABSENT."""
        values = np.zeros(len(documents), np.uint64)
        for number, positions, rows in self.by_shard(documents):
            values[positions] = self.shards[number].part("keys")[name][rows]
        return values

    def of_origin(self, documents: np.ndarray, origins: Sequence[Origin]) -> np.ndarray:
        return documents[are_among(self.column("origin", documents), origins)]

    def ids(self, documents: np.ndarray) -> pa.ChunkedArray:
        """In the order of the documents' numbers."""
        parts = [self.shards[number].ids.take(rows) for number, _, rows in self.by_shard(documents)]
        return pa.chunked_array(parts, pa.large_string())

    def table(self, documents: np.ndarray) -> pa.Table:
        """In the order of the documents' numbers."""
        parts = [self.shards[number].table(rows) for number, _, rows in self.by_shard(documents)]
        return pa.concat_tables([SCHEMA.empty_table(), *parts])

    def get(self, id: str) -> Document | None:
        for number, _, rows in self.by_shard(self.locate([id])):
            return self.shards[number].document(rows[0])
        return None
