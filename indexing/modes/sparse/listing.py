"""Which shards' postings are also kept together. It looks at a manifest alone.

A search looks each of its terms up in every window. A build cuts many small shards for its workers, so neighbours get
one file that holds their postings as one window. It serves a version that has them all, side by side.
"""

from collections.abc import Iterator

from lateshard.indexing.storage.manifest import SHARD_CHUNKS, SHARD_VECTORS, Manifest, ShardRef

LEAST_CHUNKS = 1 << 10


def runs_of(manifest: Manifest, mode: str) -> Iterator[range]:
    """The numbers of the shards of each file that serves, and of each other shard alone."""
    shards, start = manifest.shards, 0
    while start < len(shards):
        end, chunks = start, 0
        if first := shards[start].lists.get(mode):
            while end < len(shards) and _is_at(shards[end], mode, first.file.key, end - start):
                end, chunks = end + 1, chunks + shards[end].chunks
        end = end if first and chunks == first.total else start + 1
        yield range(start, end)
        start = end


def _is_at(shard: ShardRef, mode: str, key: str, place: int) -> bool:
    lists = shard.lists.get(mode)
    return lists is not None and (lists.file.key, lists.place) == (key, place)


def plan_lists(manifest: Manifest, mode: str, most_bytes: int) -> list[list[ShardRef]]:
    """Only a build's shards get a file. Upkeep merges other small ones whole.

    A file covers no more than a full shard, so a large build, whose shards are full, keeps no second copy.
    """
    planned: list[list[ShardRef]] = [[]]
    chunks = size = vectors = 0
    for run in runs_of(manifest, mode):
        shard = manifest.shards[run.start]
        is_wanted = len(run) == 1 and shard.built and mode in shard.files
        own = shard.size(mode) if is_wanted else 0
        is_full = chunks + shard.chunks > SHARD_CHUNKS or vectors + shard.vectors > SHARD_VECTORS
        if not is_wanted or is_full or size + own > most_bytes:
            planned.append([])
            chunks = size = vectors = 0
        if is_wanted:
            planned[-1].append(shard)
            chunks, size, vectors = chunks + shard.chunks, size + own, vectors + shard.vectors
    return [run for run in planned if len(run) > 1 and sum(shard.chunks for shard in run) >= LEAST_CHUNKS]
