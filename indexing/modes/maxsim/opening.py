"""From a version's files to its groups, sharing all that an earlier version has made of the same shards."""

from functools import partial

from lateshard.indexing.modes.maxsim.codebook import Codebook
from lateshard.indexing.modes.maxsim.group import PlacedSet, ShardCodes, ShardGroup, ShardSet
from lateshard.indexing.modes.maxsim.listing import NAME, Run, sets_of
from lateshard.indexing.modes.maxsim.mode import ADDED, MaxSim, codes_in
from lateshard.indexing.modes.mode import ShardFiles, VersionFiles


def open_groups(version: VersionFiles) -> list[ShardGroup]:
    for part in (NAME, ADDED):
        version.parts(part)  # Fetched together, and not one by one below.
    numbers = {ref.name: number for number, ref in enumerate(version.manifest.shards)}
    placed: dict[str, list[PlacedSet]] = {}
    for run in sets_of(version.manifest):
        name, own = run[0].codebook or "", [numbers[ref.name] for ref in run]
        made_from = run[0].lists.get(NAME), *(ref.name for ref in run)
        make = partial(_open_set, version, version.codebook(name), run, [version.shards[at] for at in own])
        shards = version.derived(run[0], f"{NAME} lists", made_from, make)
        placed.setdefault(name, []).append(PlacedSet(shards, version.chunk_base[own]))
    return [
        ShardGroup(version.codebook(name), sets, int(version.chunk_base[-1]), version.manifest.settings.pool)
        for name, sets in placed.items()
    ]


def _open_set(version: VersionFiles, codebook: Codebook, run: Run, shards: list[ShardFiles]) -> ShardSet:
    codes = [shard.derived("searched codes", partial(_searched, shard)) for shard in shards]
    if places := [ref.lists[NAME] for ref in run if NAME in ref.lists]:
        return ShardSet(codebook, version.arrays(places[0].file), codes, [each.place for each in places])
    return ShardSet(codebook, MaxSim().lists(run, shards)[0], codes, range(len(run)))


def _searched(shard: ShardFiles) -> ShardCodes:
    return ShardCodes(*codes_in(shard))
