"""Copying some shards' live rows into new shards, in bounded memory."""

from collections.abc import Iterator

import numpy as np

from lateshard.indexing.core.runner import Worker
from lateshard.indexing.modes.mode import DocumentSizes
from lateshard.indexing.modes.registry import MODES
from lateshard.indexing.shards.catalog import Catalog
from lateshard.indexing.shards.reader import Shard
from lateshard.indexing.shards.rows import Rows
from lateshard.indexing.shards.writer import write_shard
from lateshard.indexing.storage.manifest import Manifest, ShardRef
from lateshard.indexing.storage.writes import Write
from lateshard.indexing.upkeep.merge_policy import Group, part_limits

SLACK = 1.1
"""A plan cannot know which rows are the large ones, and a small error should not leave a sliver of a shard."""


def merge(_worker: Worker, item: tuple[Write, Manifest]) -> Group:
    """The rows keep their order. They make one shard, unless an input was larger than a merge may be."""
    write, manifest = item
    catalog = Catalog(write.store, manifest)
    for part in {part for shard in manifest.shards for part in shard.files}:
        catalog.parts(part)  # Fetched together, and not one by one below.

    def rewrite(documents: np.ndarray) -> ShardRef:
        rows = Rows.concat([catalog.shards[at].rows(rows) for at, _, rows in catalog.by_shard(documents)])
        return write_shard(write, rows, manifest.shards[0].codebook, manifest.settings.bits)

    live = np.flatnonzero(catalog.live)
    loads = np.hstack([*map(_loads, manifest.shards, catalog.shards)])[:, live]
    return tuple(rewrite(live[run]) for run in _runs(loads))


def _loads(ref: ShardRef, shard: Shard) -> np.ndarray:
    """[parts, documents]: about what share of each part's limit each document takes."""
    keys, text = shard.part("keys"), shard.part("text")
    title, body, metadata = (np.diff(text[f"{name}_offsets"]) for name in ("title", "text", "metadata"))
    sizes = DocumentSizes(title, body, np.diff(keys["chunk_offsets"]), keys["vector_counts"])
    weights = {
        "keys": np.diff(keys["id_offsets"]),
        "text": title + body + metadata,
        "filters": metadata,
        **{name: mode.shares(sizes) for name, mode in MODES.items()},
    }
    shares = {part: weight / max(weight.sum(), 1) for part, weight in weights.items()}
    return np.stack([shares[part] * ref.size(part) / limit for part, limit in part_limits().items()])


def _runs(loads: np.ndarray) -> Iterator[slice]:
    """The longest runs of documents that pass no limit. One that passes a limit by itself is a run."""
    totals, start = loads.cumsum(axis=1), 0
    while start < loads.shape[1]:
        before = totals[:, start] - loads[:, start]
        ends = (total.searchsorted(used + SLACK, "right") for total, used in zip(totals, before, strict=True))
        stop = max(start + 1, int(min(ends)))
        yield slice(start, stop)
        start = stop
