"""Which shards share inverted lists. It looks at a manifest alone.

A search looks up hundreds of lists in each set of them, so there should be few sets. Writing one again takes time in
proportion to its size, so a set is merged only once the smaller ones add up to a fair share of it.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from lateshard.indexing.storage.manifest import Manifest, ShardRef

NAME = "maxsim"
UNLISTED_VECTORS = 1 << 18
"""Shards with fewer vectors than this in all get no file. A reader makes their lists in a few milliseconds."""
MOST_VECTORS = 1 << 27
"""Making a file takes about 8 bytes of memory for each of its vectors."""
MOST_ADDED = 1 << 22
"""Added centroids under one file. Their numbers must fit in 24 bits."""

Run = list[ShardRef]


class Eagerness(NamedTuple):
    growth: int
    """A set is merged with the smaller ones once it is at most this many times their size."""
    vectors: int
    """And if they have at most this many vectors together."""


UNASKED = Eagerness(2, 1 << 23)
"""After a write, which may be a small one in a server."""
ASKED = Eagerness(32, MOST_VECTORS)


def sets_of(manifest: Manifest) -> list[Run]:
    """The shards of each file, and then runs of those that have none. Each set has one codebook."""
    listed, unlisted = _sorted(manifest)
    return [*listed, *(run for shards in unlisted.values() for run in _runs(shards, 2 * UNLISTED_VECTORS))]


def plan_lists(manifest: Manifest, eagerness: Eagerness) -> list[Run]:
    """The shards of each file that should be written."""
    listed, unlisted = _sorted(manifest)
    planned: list[Run] = []
    for codebook in manifest.codebooks:
        # The codes of format 1 are brought up to date by each reader, so no file could rely on their numbers.
        new = [shard for shard in unlisted.get(codebook, []) if shard.format > 1]
        sets = [run for run in listed if run[0].codebook == codebook]
        sets += _runs(new, MOST_VECTORS) if _vectors(new) >= UNLISTED_VECTORS else []
        for joined in _joined(sorted(sets, key=_vectors), eagerness):
            if len(joined) > 1 or _is_due(joined[0], eagerness):
                planned.append([shard for run in joined for shard in run])
    return planned


def _joined(sets: list[Run], eagerness: Eagerness) -> list[list[Run]]:
    """From the smallest up, each set joins those before it if it may."""
    joined: list[list[Run]] = []
    size = added = 0
    for run in sets:
        own, own_added = _vectors(run), sum(shard.added_centroids for shard in run)
        if own > eagerness.growth * size or size + own > eagerness.vectors or added + own_added > MOST_ADDED:
            joined.append([])
            size = added = 0
        joined[-1].append(run)
        size, added = size + own, added + own_added
    return joined


def _is_due(run: Run, eagerness: Eagerness) -> bool:
    """Whether a set has no file, or one in which searches step over many postings of shards that have gone."""
    lists, size = run[0].lists.get(NAME), _vectors(run)
    return lists is None or (size <= eagerness.vectors and 4 * size < 3 * lists.total)


def _vectors(shards: Sequence[ShardRef]) -> int:
    return sum(shard.vectors for shard in shards)


def _sorted(manifest: Manifest) -> tuple[list[Run], dict[str, Run]]:
    listed: dict[tuple[str, str], Run] = {}
    unlisted: dict[str, Run] = {}
    for shard in manifest.shards:
        if shard.codebook and NAME in shard.lists:
            listed.setdefault((shard.codebook, shard.lists[NAME].file.key), []).append(shard)
        elif shard.codebook:
            unlisted.setdefault(shard.codebook, []).append(shard)
    return [*listed.values()], unlisted


def _runs(shards: Sequence[ShardRef], most: int) -> Iterator[Run]:
    run: Run = []
    vectors = added = 0
    for shard in shards:
        if run and (vectors + shard.vectors > most or added + shard.added_centroids > MOST_ADDED):
            yield run
            run, vectors, added = [], 0, 0
        run.append(shard)
        vectors, added = vectors + shard.vectors, added + shard.added_centroids
    if run:
        yield run
