"""From chunks to token vectors and their codes, whether a model makes the vectors or the user has brought them."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from lateshard.indexing.chunking.chunker import Passage
from lateshard.indexing.core.ragged import Ragged, offsets_of
from lateshard.indexing.modes.encoding import Chunks, Encoding
from lateshard.indexing.modes.maxsim.codes import Codes
from lateshard.indexing.modes.maxsim.pooling import pool
from lateshard.indexing.sources.own import Own, joined

if TYPE_CHECKING:
    from lateshard.indexing.models.maxsim import TokenBatch

PerChunk = TypeVar("PerChunk", Ragged, Codes)

_OWN_VECTORS_AT_ONCE = 30_000


def model_vectors(passages: Sequence[Passage], encoding: Encoding) -> Ragged:
    """Uncompressed: half-precision `vectors`, and `token_ids`."""
    return _encode(passages, encoding, lambda batch: _uncompressed(batch, encoding.models.settings.pool))


def model_codes(chunks: Chunks, encoding: Encoding) -> Codes:
    compressor, factor = chunks.compressor(), encoding.models.settings.pool

    def compress(batch: "TokenBatch") -> Codes:
        if factor > 1:  # Pooling runs on the CPU.
            return compressor.compress_rows(_uncompressed(batch, factor))
        return compressor.compress(batch.vectors, batch.token_ids, offsets_of(batch.lengths))

    parts = [compressor.compress_rows(chunks.sampled)] if chunks.sampled else []
    if rest := chunks.passages[len(chunks.sampled or ()) :]:
        parts.append(_encode(rest, encoding, compress))
    return parts[0] if len(parts) == 1 else Codes.concat(parts)


def own_vectors(own: Sequence[Own | None], factor: int) -> Ragged | None:
    rows = joined(own, "vectors", "token_ids")
    return rows and pool(rows, factor)


def own_codes(chunks: Chunks, encoding: Encoding) -> Codes | None:
    """A few vectors are copied at a time: the caller may hold them all already."""
    lengths = np.array([len(each.vectors) if each else 0 for each in chunks.own])
    present = np.flatnonzero(lengths)
    runs = np.split(
        present, np.flatnonzero(np.diff(offsets_of(lengths)[present] // _OWN_VECTORS_AT_ONCE)) + 1
    )
    vectors = (own_vectors([chunks.own[at] for at in run], encoding.models.settings.pool) for run in runs)
    parts = [chunks.compressor().compress_rows(rows) for rows in vectors if rows]
    return Codes.concat(parts).among(lengths > 0) if parts else None


def _uncompressed(batch: "TokenBatch", factor: int) -> Ragged:
    columns = {"vectors": batch.vectors.half().cpu().numpy(), "token_ids": batch.token_ids.cpu().numpy()}
    return pool(Ragged(offsets_of(batch.lengths), columns), factor)


def _encode(
    passages: Sequence[Passage], encoding: Encoding, finish: Callable[["TokenBatch"], PerChunk]
) -> PerChunk:
    encoder, rows, parts = encoding.models.maxsim, [], []
    for batch in encoder.encode_documents(passages) if encoder else []:
        rows.append(batch.rows)
        parts.append(finish(batch))
        encoding.count(batch.tokens, batch.unknown)
        encoding.advance(len(batch.rows))
    return parts[0].concat(parts).take(np.argsort(np.concatenate(rows)))
