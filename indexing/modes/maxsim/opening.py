"""From a version's files to its groups, sharing all that an earlier version has made of the same shards."""

from functools import partial

from lateshard.indexing.modes.maxsim.codebook import Codebook
from lateshard.indexing.modes.maxsim.group import PlacedSet, ShardCodes, ShardGroup, ShardSet
from lateshard.indexing.modes.maxsim.listing import Run, sets_of
from lateshard.indexing.modes.maxsim.lists import invert
from lateshard.indexing.modes.maxsim.mode import ADDED, MaxSim, codes_in
from lateshard.indexing.modes.mode import ShardFiles, VersionFiles


def open_groups(version: VersionFiles) -> list[ShardGroup]:
    for part in (MaxSim.name, ADDED):
        version.parts(part)  # Fetched together, and not one by one below.
    numbers = {ref.name: number for number, ref in enumerate(version.manifest.shards)}
    placed: dict[str, list[PlacedSet]] = {}
    for run in sets_of(version.manifest):
        name, own = run[0].codebook or "", [numbers[ref.name] for ref in run]
        made_from = run[0].lists, *(ref.name for ref in run)
        make = partial(_open_set, version, version.codebook(name), run, [version.shards[at] for at in own])
        placed.setdefault(name, []).append(
            PlacedSet(version.derived(run[0], "lists", made_from, make), version.chunk_base[own])
        )
    return [
        ShardGroup(version.codebook(name), sets, int(version.chunk_base[-1])) for name, sets in placed.items()
    ]


def _open_set(version: VersionFiles, codebook: Codebook, run: Run, shards: list[ShardFiles]) -> ShardSet:
    codes = [shard.derived("searched codes", partial(_searched, shard)) for shard in shards]
    if run[0].lists:
        return ShardSet(
            codebook, version.arrays(run[0].lists.file), codes, [ref.lists.place for ref in run if ref.lists]
        )
    lists = invert(map(codes_in, shards), sum(ref.vectors for ref in run))
    return ShardSet(codebook, lists, codes, range(len(run)))


def _searched(shard: ShardFiles) -> ShardCodes:
    return ShardCodes(*codes_in(shard))
