"""The two things done to a piece of a write, on a worker or in process: sample it, and write its shards."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from lateshard.indexing.corpus.staging import estimate_tokens
from lateshard.indexing.ragged import Ragged
from lateshard.indexing.shards.catalog import Catalog
from lateshard.indexing.shards.rows import Rows
from lateshard.indexing.shards.writer import write_shard
from lateshard.indexing.storage.manifest import ShardRef
from lateshard.indexing.storage.writes import Write
from lateshard.indexing.writing.batch import Batch, Encoder
from lateshard.indexing.writing.codebooks import Chosen, with_codebook


class Sampled(NamedTuple):
    vectors: Ragged
    """Of the first chunks that have no codebook yet."""
    expected: float
    """About how many vectors all such chunks have."""


def leading(documents: pa.Table, tokens: float) -> pa.Table:
    """The first documents, enough to hold this many tokens. Pieces are in hash order, so they are random ones."""
    return documents.slice(0, int(np.cumsum(estimate_tokens(documents)).searchsorted(tokens)) + 1)


def sample(encoder: Encoder, batches: Sequence[Batch], tokens: float) -> Sampled | None:
    passages = next((batch.passages for batch in batches if batch.codebook is None), [])
    if not passages or encoder.models.settings.model is None:
        return None
    # One document can be far longer than the budget.
    sizes = np.cumsum([len(passage.joined) + 8 for passage in passages])
    count = min(int(sizes.searchsorted(8 * tokens)) + 1, len(passages))
    vectors = encoder.vectors(passages[:count])
    return Sampled(vectors, float(vectors.offsets[-1] * sizes[-1] / sizes[count - 1]))


def write_batches(
    write: Write,
    base: Catalog,
    encoder: Encoder,
    batches: Sequence[Batch],
    chosen: Chosen | None,
    sampled: Ragged | None,
) -> list[ShardRef]:
    """A shard for each codebook that the batches use."""
    codebooks = Catalog(base.store, with_codebook(base.manifest, chosen).but(shards=()))
    rows: dict[str | None, list[Rows]] = {}
    for batch in batches:
        name = batch.codebook or (chosen.name if chosen else None)
        codebook = codebooks.codebook(name) if name else None
        rows.setdefault(name, []).append(
            encoder.rows(batch, base, codebook, None if batch.codebook else sampled)
        )
    bits = encoder.models.settings.bits
    return [write_shard(write, Rows.concat(parts), name, bits) for name, parts in rows.items()]
