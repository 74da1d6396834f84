"""Which files an index's documents were extracted from, so that a sync opens only those that have changed.

An entry counts only while the index holds the very document that it names, so no other write need keep it up to date.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from lateshard.indexing.core.errors import DamagedError
from lateshard.indexing.shards.catalog import ABSENT, Catalog
from lateshard.indexing.shards.rows import Origin
from lateshard.indexing.sources.document import SCHEMA, are_held, concat, id_keys
from lateshard.indexing.sources.extraction import Extraction
from lateshard.indexing.storage.arrays import pack
from lateshard.indexing.storage.manifest import FileRef
from lateshard.indexing.storage.writes import Write
from lateshard.indexing.writing.context import Context


def save(write: Write, extractions: Sequence[Extraction]) -> FileRef | None:
    if not extractions:
        return None
    columns = np.array(sorted(extractions), np.uint64).T.copy()
    return write.store.put(
        write.unique_key("extractions"), pack(dict(zip(Extraction._fields, columns, strict=True)))
    )


@dataclass(frozen=True)
class IndexedFiles:
    """Those of the version that a job began with."""

    context: Context
    spares_files: bool
    """A rebuild extracts every file again."""

    def find(self, ids: Sequence[str]) -> dict[str, Extraction]:
        catalog = self.context.catalog()
        held = catalog.locate(ids)
        digests, keys = catalog.column("digest", held).tolist(), id_keys(ids)
        is_sourced = (held != ABSENT) & (catalog.column("origin", held) == Origin.SOURCE)
        noted = self._noted(catalog, keys)
        return {
            id: noted.get((key, digest)) or Extraction(key, digest)
            for id, key, digest, is_held in zip(ids, keys.tolist(), digests, is_sourced, strict=True)
            if is_held
        }

    def _noted(self, catalog: Catalog, keys: np.ndarray) -> dict[tuple[int, int], Extraction]:
        if self.spares_files and catalog.manifest.extractions:
            with suppress(DamagedError):  # It only saves work.
                columns = catalog.arrays(catalog.manifest.extractions)
                rows = columns["key"].searchsorted(keys).clip(max=len(columns["key"]) - 1)
                found = map(Extraction, *(columns[name][rows].tolist() for name in Extraction._fields))
                return {(each.key, each.digest): each for each in found}
        return {}

    def complete(self, table: pa.Table) -> pa.Table:
        is_held = are_held(table)
        if not is_held.any():
            return table
        catalog = self.context.catalog()
        stored = catalog.table(catalog.locate(table["id"].filter(is_held))).select(SCHEMA.names)
        return concat([table.filter(~is_held), stored]).sort_by([("key", "ascending"), ("id", "ascending")])
