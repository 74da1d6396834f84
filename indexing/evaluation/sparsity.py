"""How much work SPLADE's vectors imply."""

from collections.abc import Sequence

import numpy as np

from lateshard.indexing.core.ragged import Ragged
from lateshard.indexing.modes.splade import Splade
from lateshard.indexing.search.snapshot import Snapshot

_BLOCK = 1 << 16


def live_chunks(snapshot: Snapshot) -> np.ndarray:
    return np.arange(len(snapshot.owners)) if snapshot.live is None else np.flatnonzero(snapshot.live)


def sparsity(snapshot: Snapshot, queries: Sequence[np.ndarray]) -> dict[str, float]:
    """Mean non-zeros, from each query's terms and the stored chunks'.

    FLOPS is the SPLADE paper's estimate: the number of terms that a query and a chunk share on average.
    """
    catalog, chunks = snapshot.catalog, live_chunks(snapshot)
    terms, in_queries = np.unique(np.concatenate(queries).astype(np.uint64), return_counts=True)
    stored = shared = 0
    for number, _, rows in catalog.by_shard(chunks, catalog.chunk_base):
        for first in range(0, len(rows), _BLOCK):
            postings = catalog.shards[number].encoded(Splade(), rows[first : first + _BLOCK])
            if isinstance(postings, Ragged):
                held = postings["terms"]
                stored += len(held)
                shared += int(in_queries[terms.searchsorted(held[np.isin(held, terms)])].sum())
    return {
        "query_nonzeros": int(in_queries.sum()) / len(queries),
        "chunk_nonzeros": stored / len(chunks),
        "flops": shared / len(queries) / len(chunks),
    }
