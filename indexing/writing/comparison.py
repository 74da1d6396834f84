"""Comparing incoming documents with those that a version holds, by content hash."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
from xxhash import xxh3_64_intdigest

from lateshard.indexing.shards.catalog import ABSENT, Catalog
from lateshard.indexing.shards.rows import Origin


class Comparison(NamedTuple):
    held: np.ndarray
    """For each incoming document, the one with its id, or ABSENT."""
    same: np.ndarray
    needs_writing: np.ndarray
    """Also true where only the origin differs: that decides whether a later sync may remove it."""

    def counts(self) -> dict[str, int]:
        added, unchanged = int(np.count_nonzero(self.held == ABSENT)), int(np.count_nonzero(self.same))
        return {"added": added, "updated": len(self.held) - added - unchanged, "unchanged": unchanged}


def compare(catalog: Catalog, documents: pa.Table) -> Comparison:
    held = catalog.locate(documents["id"], documents["key"].to_numpy())
    same = (held != ABSENT) & (catalog.column("digest", held) == documents["digest"].to_numpy())
    return Comparison(held, same, ~same | (catalog.column("origin", held) != documents["origin"].to_numpy()))


def text_hashes(texts: pa.ChunkedArray) -> np.ndarray:
    return np.array([xxh3_64_intdigest(text.strip()) for text in texts.to_pylist()], np.uint64)


def noting_replacements(catalog: Catalog, documents: pa.Table) -> pa.Table:
    """With the origin OVER_SOURCE for each upserted document whose id first came from a source."""
    held = catalog.locate(documents["id"], documents["key"].to_numpy())
    origins = documents["origin"].to_numpy().copy()
    was_sourced = (held != ABSENT) & np.isin(
        catalog.column("origin", held), (Origin.SOURCE, Origin.OVER_SOURCE)
    )
    origins[was_sourced & (origins == Origin.UPSERT)] = Origin.OVER_SOURCE
    return documents.set_column(documents.schema.get_field_index("origin"), "origin", pa.array(origins))


def differ(one: Catalog, other: Catalog, ids: pa.Array | pa.ChunkedArray) -> np.ndarray:
    """For each id, whether two versions disagree on its presence, content or origin."""
    here, there = one.locate(ids), other.locate(ids)
    differs = (here == ABSENT) != (there == ABSENT)
    for name in ("digest", "origin"):
        differs |= one.column(name, here) != other.column(name, there)
    return differs
