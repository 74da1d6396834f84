"""The documents of a version that pass a filter: how many there are, and each of them."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from lateshard.indexing.modes.summary import summarize_settings
from lateshard.indexing.search.snapshot import Snapshot
from lateshard.indexing.shards.catalog import Catalog
from lateshard.indexing.storage.counts import live_documents

if TYPE_CHECKING:
    from lateshard.indexing.filters.syntax import Restriction

BATCH_DOCUMENTS, BATCH_BYTES = 4096, 4 << 20


def count(snapshot: Snapshot, filter: Any) -> int:
    return (
        live_documents(snapshot.manifest)
        if filter is None
        else int(np.count_nonzero(snapshot.passing(filter)))
    )


def summary_within(snapshot: Snapshot, restriction: "Restriction") -> dict[str, Any]:
    """What `info` may tell a restricted caller: the settings, and the counts of its own documents."""
    documents = np.flatnonzero(snapshot.passing(restriction))
    return {
        "version": snapshot.version,
        "documents": len(documents),
        "chunks": snapshot.visible(restriction).count,
        "vectors": int(snapshot.catalog.column("vector_counts", documents).sum()),
        **summarize_settings(snapshot.manifest),
    }


def batches(snapshot: Snapshot, documents: np.ndarray) -> Iterator[pa.Table]:
    """Some documents in the order of their numbers. Only one shard's text is mapped at a time."""
    catalog = snapshot.catalog
    for number, _, rows in catalog.by_shard(documents):
        [shard] = Catalog(
            catalog.store, catalog.manifest.but(shards=(catalog.manifest.shards[number],))
        ).shards
        text = shard.part("text")
        offsets = [text[f"{name}_offsets"] for name in ("title", "text", "metadata")]
        ends = np.sum([each[rows + 1] - each[rows] for each in offsets], axis=0).cumsum()
        start = 0
        while start < len(rows):
            stop = int(ends.searchsorted(BATCH_BYTES + (ends[start - 1] if start else 0)))
            stop = min(max(stop, start + 1), start + BATCH_DOCUMENTS)
            yield shard.table(rows[start:stop])
            start = stop
