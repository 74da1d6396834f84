"""The two things done to a piece of a write, on a worker or in process: sample it, and write its shards."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from lateshard.indexing.chunking.chunker import LONG_TITLE, Passage
from lateshard.indexing.core.ragged import Ragged
from lateshard.indexing.shards.catalog import Catalog
from lateshard.indexing.shards.rows import Rows
from lateshard.indexing.shards.writer import write_shard
from lateshard.indexing.sources.staging import cut, estimate_tokens
from lateshard.indexing.storage.manifest import ShardRef
from lateshard.indexing.storage.writes import Write
from lateshard.indexing.writing.batch import FRESH, Batch, Encoder
from lateshard.indexing.writing.codebooks import Chosen, compressor_for, with_codebook

SLICE_TOKENS = 1 << 20
"""Encoding takes several times the memory of its result, so a large piece goes a slice at a time."""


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
    sizes = np.cumsum([len(Passage(title[:LONG_TITLE], text).joined) + 8 for title, text in passages])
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
    catalog, bits = base.at(with_codebook(base.manifest, chosen)), encoder.models.settings.bits
    rows: dict[str | None, list[Rows]] = {}
    for batch in batches:
        name = batch.codebook or (chosen.name if chosen else None)
        compressor = compressor_for(catalog, name, bits) if name and batch.fresh else None
        slices = _slices(batch, None if batch.codebook else sampled)
        rows.setdefault(name, []).extend(encoder.rows(each, base, compressor, own) for each, own in slices)
    return [write_shard(write, Rows.concat(rows.pop(name)), name, bits) for name in list(rows)]


def _slices(batch: Batch, sampled: Ragged | None) -> Iterator[tuple[Batch, Ragged | None]]:
    """Runs of a batch's documents, each with its share of the vectors that the first fresh chunks have already."""
    first = fresh = 0
    for documents in cut(batch.documents, SLICE_TOKENS):
        rows = np.arange(first, first + len(documents))
        chunks = slice(batch.spans.offsets[first], batch.spans.offsets[rows[-1] + 1])
        old = batch.old_chunks[chunks]
        first, start, fresh = first + len(rows), fresh, fresh + int(np.count_nonzero(old == FRESH))
        own = sampled.take(np.arange(start, min(fresh, len(sampled)))) if sampled else None
        spans, passages = batch.spans.take(rows), batch.passages[chunks]
        yield replace(batch, documents=documents, spans=spans, passages=passages, old_chunks=old), own
