"""Comparing documents by their hashes: incoming ones with a version's, and one version's with another's."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
from xxhash import xxh3_64_intdigest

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


def compare(catalog: Catalog, documents: pa.Table, held: np.ndarray) -> Comparison:
    """`held` is where `locate` has found the documents' ids."""
    same = (held != ABSENT) & (catalog.column("digest", held) == documents["digest"].to_numpy())
    return Comparison(held, same, ~same | (catalog.column("origin", held) != documents["origin"].to_numpy()))


def text_hashes(texts: pa.ChunkedArray) -> np.ndarray:
    return np.array([xxh3_64_intdigest(text.strip()) for text in texts.to_pylist()], np.uint64)


def differ(one: Catalog, other: Catalog, ids: pa.Array | pa.ChunkedArray) -> np.ndarray:
    """For each id, whether two versions disagree on its presence, content or origin."""
    here, there = one.locate(ids), other.locate(ids)
    differs = (here == ABSENT) != (there == ABSENT)
    for name in ("digest", "origin"):
        differs |= one.column(name, here) != other.column(name, there)
    return differs


def only_in(catalog: Catalog, other: Catalog) -> np.ndarray:
    """The documents that are live in one version, and not live in the same shard of the other."""
    places = {ref.name: number for number, ref in enumerate(other.manifest.shards)}
    found = [np.zeros(0, np.int64)]
    for number, ref in enumerate(catalog.manifest.shards):
        there = places.get(ref.name)
        if there is not None and other.manifest.shards[there].deleted == ref.deleted:
            continue
        live = catalog.live_in(number) if there is None else catalog.live_in(number) & ~other.live_in(there)
        found.append(catalog.document_base[number] + np.flatnonzero(live))
    return np.concatenate(found)


def renumber(catalog: Catalog, other: Catalog, documents: np.ndarray) -> np.ndarray:
    """The numbers in `other` of some documents whose shards are in both versions."""
    firsts = dict(
        zip((ref.name for ref in other.manifest.shards), other.document_base.tolist(), strict=False)
    )
    shifts = (
        np.array([firsts.get(ref.name, 0) for ref in catalog.manifest.shards], np.int64)
        - catalog.document_base[:-1]
    )
    return documents + shifts[catalog.document_base.searchsorted(documents, "right") - 1]


def union(*ids: pa.Array | pa.ChunkedArray) -> pa.Array:
    parts = [part for each in ids for part in (each.chunks if isinstance(each, pa.ChunkedArray) else [each])]
    return pa.chunked_array(parts, pa.large_string()).unique()


def written_between(before: Catalog, after: Catalog) -> pa.Array:
    """The ids that were added, replaced or deleted. A document that only moved keeps its stamp."""
    gone, come = only_in(before, after), only_in(after, before)
    old, new = before.column("stamp", gone), after.column("stamp", come)
    return union(before.ids(gone[~np.isin(old, new)]), after.ids(come[~np.isin(new, old)]))
