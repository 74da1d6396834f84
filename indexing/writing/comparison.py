"""Comparing incoming documents with those that a version holds, by content hash."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from lateshard.indexing.shards.catalog import ABSENT, Catalog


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


def differ(one: Catalog, other: Catalog, ids: pa.Array | pa.ChunkedArray) -> np.ndarray:
    """For each id, whether two versions disagree on its presence, content or origin."""
    here, there = one.locate(ids), other.locate(ids)
    differs = (here == ABSENT) != (there == ABSENT)
    for name in ("digest", "origin"):
        differs |= one.column(name, here) != other.column(name, there)
    return differs
