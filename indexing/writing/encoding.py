"""The stages that encode pieces on a worker: a sample of each for training, and then their shards."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cache, partial

import numpy as np

from lateshard.indexing.chunking.chunker import LONG_TITLE, Passage
from lateshard.indexing.core.errors import DamagedError
from lateshard.indexing.core.ragged import Ragged
from lateshard.indexing.core.runner import Worker
from lateshard.indexing.models.loaded import Models
from lateshard.indexing.modes.encoding import Encoding
from lateshard.indexing.modes.maxsim.encoding import model_vectors, own_vectors
from lateshard.indexing.modes.registry import MODES
from lateshard.indexing.shards.rows import Rows
from lateshard.indexing.shards.writer import write_shard
from lateshard.indexing.sources import staging
from lateshard.indexing.sources.own import own_in, vector_counts
from lateshard.indexing.storage.manifest import FileRef, ShardRef
from lateshard.indexing.writing.chunked import chunk, encode
from lateshard.indexing.writing.codebooks import Chosen, compressor_for, with_codebook
from lateshard.indexing.writing.context import Context
from lateshard.indexing.writing.planning import Piece
from lateshard.indexing.writing.receipts import Receipt, Work


class ModelWork(Work):
    chunks: int = 0
    """How many it encoded that the other of the two stages does not."""
    tokens: int = 0
    unknown: int = 0


class Sample(ModelWork):
    stored_as = "sample"

    file: FileRef | None = None
    vectors: int = 0
    expected: float = 0.0
    """About how many vectors the whole piece has that need a codebook."""

    def files(self) -> list[FileRef]:
        return [self.file] if self.file else []


class Written(ModelWork):
    stored_as = "written"

    shards: tuple[ShardRef, ...]

    def files(self) -> list[FileRef]:
        return [file for shard in self.shards for file in shard.files.values()]


Pieces = Sequence[tuple[Piece, Sample | None]]


class _Meter:
    """Reports an item's estimated tokens, in step with the passages that its models finish."""

    def __init__(self, worker: Worker, tokens: int) -> None:
        self._worker = worker
        self._left = tokens
        self._rate = 0.0

    def expect(self, tokens: int, passages: int) -> None:
        self._rate = tokens / max(passages, 1)

    def advance(self, passages: int) -> None:
        share = min(self._left, int(self._rate * passages))
        self._left -= share
        self._worker.advance(share)

    def finish(self) -> None:
        self._worker.advance(self._left)


def sample_piece(worker: Worker, item: tuple[Context, Receipt, Piece, int]) -> Sample:
    context, receipt, piece, budget = item
    meter = _Meter(worker, min(piece.tokens, budget))
    sample = _earlier_sample(context, receipt) or receipt.save(_sample(worker, meter, context, piece, budget))
    meter.finish()
    return sample


def _earlier_sample(context: Context, receipt: Receipt) -> Sample | None:
    sample, workspace = receipt.find(Sample), context.workspace
    if sample is None or sample.file is None or not sample.reused:
        return sample
    # The earlier run may be alive, and delete its samples when it ends.
    with suppress(DamagedError):
        return sample.but(file=workspace.put_sample(workspace.sample(sample.file)))
    return None


def _sample(worker: Worker, meter: _Meter, context: Context, piece: Piece, budget: int) -> Sample:
    """Of the first documents. Pieces are in the order of a hash, so those are random ones."""
    workspace, factor = context.workspace, context.settings.pool
    documents = workspace.table(piece.file)
    if piece.own_vectors:
        counts = vector_counts(documents)
        leading = np.flatnonzero(counts[: counts.cumsum().searchsorted(budget) + 1])
        rows = own_vectors(own_in(documents.take(leading), workspace.unpack_own), factor)
        return _saved(context, rows, Sample(expected=piece.own_vectors / factor))

    leading = documents.slice(0, int(staging.estimate_tokens(documents).cumsum().searchsorted(budget)) + 1)
    encoding = Encoding(Models.on(worker, context.settings), meter.advance)
    groups = chunk(encoding.models, leading, [None] * len(leading), context.catalog())
    passages = next((each.passages for each in groups if each.codebook is None), None)
    if not passages:
        return Sample()
    # One document can be far longer than the budget.
    sizes = np.cumsum([len(Passage(title[:LONG_TITLE], text).joined) + 8 for title, text in passages])
    count = min(int(sizes.searchsorted(8 * budget)) + 1, len(passages))
    meter.expect(min(piece.tokens, budget), count)
    rows = model_vectors(passages[:count], encoding)
    expected = rows.offsets[-1] * sizes[-1] / sizes[count - 1] * len(documents) / len(leading)
    sample = Sample(expected=expected, chunks=count, tokens=encoding.tokens, unknown=encoding.unknown)
    return _saved(context, rows, sample)


def _saved(context: Context, rows: Ragged | None, sample: Sample) -> Sample:
    return (
        sample.but(file=context.workspace.put_sample(rows), vectors=int(rows.offsets[-1])) if rows else sample
    )


def write_pieces(worker: Worker, item: tuple[Context, Receipt, Pieces, Chosen | None]) -> Written:
    context, receipt, pieces, chosen = item
    meter = _Meter(worker, sum(piece.tokens for piece, _ in pieces))
    written = receipt.find(Written) or receipt.save(_write(worker, meter, context, pieces, chosen))
    meter.finish()
    return written


def _write(
    worker: Worker,
    meter: _Meter,
    context: Context,
    pieces: Pieces,
    chosen: Chosen | None,
) -> Written:
    """A shard for each codebook that the pieces use. Only one piece is in memory uncompressed."""
    workspace, base, settings = context.workspace, context.catalog(), context.settings
    encoding = Encoding(Models.on(worker, settings), meter.advance)
    compressor = cache(partial(compressor_for, base.at(with_codebook(base.manifest, chosen)), settings.bits))
    models = sum(bool(mode.model(settings)) for mode in MODES.values())
    rows: dict[str | None, list[Rows]] = {}
    encoded = 0
    for piece, sample in pieces:
        documents = workspace.table(piece.file)
        groups = chunk(encoding.models, documents, own_in(documents, workspace.unpack_own), base)
        sampled = workspace.sample(sample.file) if sample and sample.file and sample.chunks else None
        fresh, done = sum(len(each.fresh) for each in groups), len(sampled or ())
        meter.expect(piece.tokens, fresh * models - done)
        encoded += fresh - done
        for each in groups:
            name, ready = (
                (each.codebook, None) if each.codebook else (chosen.name if chosen else None, sampled)
            )
            rows.setdefault(name, []).extend(encode(each, base, encoding, partial(compressor, name), ready))
    shards = [
        write_shard(context.write, Rows.concat(rows.pop(name)), name, settings.bits) for name in list(rows)
    ]
    return Written(shards=tuple(shards), chunks=encoded, tokens=encoding.tokens, unknown=encoding.unknown)
