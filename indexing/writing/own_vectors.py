"""Writing documents that bring their own vectors. Each is one chunk."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from lateshard.indexing.chunking.chunker import Passage
from lateshard.indexing.core.errors import InputError
from lateshard.indexing.core.ragged import Ragged, offsets_of
from lateshard.indexing.modes.maxsim.codes import Codes
from lateshard.indexing.modes.maxsim.pooling import pool
from lateshard.indexing.modes.sparse.analysis import analyzer_for
from lateshard.indexing.modes.sparse.weights import choose_step, quantise
from lateshard.indexing.shards.catalog import Catalog
from lateshard.indexing.shards.rows import Rows
from lateshard.indexing.shards.writer import SHARD_CHUNKS, SHARD_VECTORS, write_shard
from lateshard.indexing.sources.document import decode_text
from lateshard.indexing.sources.staging import estimate_tokens
from lateshard.indexing.storage.manifest import Manifest
from lateshard.indexing.storage.writes import Write
from lateshard.indexing.writing import codebooks
from lateshard.indexing.writing.batch import spans_of
from lateshard.indexing.writing.records import Own

if TYPE_CHECKING:
    from lateshard.indexing.modes.maxsim.compressor import Compressor

_VECTORS_AT_ONCE = 30_000


def write_own(write: Write, base: Catalog, documents: pa.Table, own: Sequence[Own]) -> Manifest:
    """The new shards, with the settings and codebooks that they need."""
    settings, ids = base.manifest.settings, documents["id"].to_pylist()
    if model := settings.model or settings.splade:
        raise InputError(
            f"Document {ids[0]!r} brings its own vectors, but this index encodes with {model.name}, and vectors "
            "of different models must not mix. Give text alone, or use an index created with model=None."
        )
    _check_dimensions(base, ids, own)
    sparse = _joined(own, "terms", "weights")
    if sparse is not None:
        step = settings.sparse_step or choose_step(sparse)
        settings, sparse = settings.but(sparse_step=step), quantise(sparse, step)

    chosen, lengths = None, np.array([len(each.vectors) for each in own])
    stride = int(lengths.sum()) // codebooks.SAMPLE_VECTORS + 1
    if sample := _joined([each for each in own if len(each.vectors)][::stride], "vectors", "token_ids"):
        chosen = codebooks.choose(write, base, pool(sample, settings.pool), lengths.sum() / settings.pool)
    del sample
    new = base.at(codebooks.with_codebook(base.manifest.but(settings=settings), chosen))
    compressor = codebooks.compressor_for(new, chosen.name, settings.bits) if chosen else None

    shards = []
    sizes = np.maximum(np.maximum(lengths, estimate_tokens(documents)) / SHARD_VECTORS, 1 / SHARD_CHUNKS)
    for rows in _runs(sizes):
        codes = None
        if compressor and lengths[rows].any():
            codes = _compress(own[rows[0] : rows[-1] + 1], compressor, settings.pool)
        table = documents.take(rows)
        titles, texts = ([*map(decode_text, table[name].to_pylist())] for name in ("title", "text"))
        bm25 = analyzer_for(settings.language).count(
            [Passage(*pair).joined for pair in zip(titles, texts, strict=True)]
        )
        content = Rows(
            table, spans_of([[(0, len(text))] for text in texts]), bm25, codes, sparse and sparse.take(rows)
        )
        shards.append(write_shard(write, content, chosen.name if chosen else None, settings.bits))
    return codebooks.with_written(new.manifest, chosen, shards)


def _runs(sizes: np.ndarray) -> list[np.ndarray]:
    """The positions of neighbours whose sizes add up to about 1."""
    return np.split(np.arange(len(sizes)), np.flatnonzero(np.diff((np.cumsum(sizes) - sizes) // 1)) + 1)


def _compress(own: Sequence[Own], compressor: "Compressor", factor: int) -> Codes:
    """A few vectors are copied at a time: the caller holds them all already."""
    parts, present = [], [each for each in own if len(each.vectors)]
    for rows in _runs(np.array([len(each.vectors) for each in present]) / _VECTORS_AT_ONCE):
        if joined := _joined(present[rows[0] : rows[-1] + 1], "vectors", "token_ids"):
            parts.append(compressor.compress_rows(pool(joined, factor)))
    return Codes.concat(parts).among(np.array([bool(len(each.vectors)) for each in own]))


def _joined(own: Sequence[Own], *fields: str) -> Ragged | None:
    offsets = offsets_of([len(getattr(each, fields[0])) for each in own])
    present = [each for each in own if len(getattr(each, fields[0]))]
    if not present:
        return None
    return Ragged(
        offsets, {name: np.concatenate([getattr(each, name) for each in present]) for name in fields}
    )


def _check_dimensions(base: Catalog, ids: Sequence[str], own: Sequence[Own]) -> None:
    current = codebooks.newest(base.manifest)
    expected = base.codebook(current.name).dimensions if current else None
    for id, each in zip(ids, own, strict=True):
        dimensions = each.vectors.shape[1]
        expected = expected or dimensions
        if dimensions and dimensions != expected:
            raise InputError(
                f"Document {id!r} has vectors of {dimensions} dimensions, and the others have {expected}. "
                "Encode all with one model."
            )
