"""Stage functions that encode a piece on a worker: a sample of it for training, and then its shards."""

import contextlib

from lateshard.indexing.core.errors import DamagedError
from lateshard.indexing.core.ragged import Ragged
from lateshard.indexing.core.runner import Worker
from lateshard.indexing.models.loaded import Models
from lateshard.indexing.storage.arrays import pack, unpack, unpack_table
from lateshard.indexing.storage.manifest import FileRef, ShardRef
from lateshard.indexing.storage.writes import Write
from lateshard.indexing.writing import piece
from lateshard.indexing.writing.batch import Encoder, chunk
from lateshard.indexing.writing.codebooks import Chosen
from lateshard.indexing.writing.planning import Context, Piece
from lateshard.indexing.writing.receipts import Ticket, Work
from lateshard.indexing.writing.workspace import SAMPLES


class Sample(Work):
    file: FileRef | None = None
    vectors: int = 0
    expected: float = 0.0
    """About how many vectors the whole piece has that need a codebook."""
    chunks: int = 0
    tokens: int = 0
    unknown: int = 0

    def files(self) -> list[FileRef]:
        return [self.file] if self.file else []


class Written(Work):
    shards: tuple[ShardRef, ...]
    chunks: int
    """How many were encoded here, and not for the sample."""
    tokens: int
    unknown: int

    def files(self) -> list[FileRef]:
        return [file for shard in self.shards for file in shard.files.values()]


class _Meter:
    """Reports an item's estimated tokens, in step with the passages that its models finish."""

    def __init__(self, worker: Worker, tokens: int) -> None:
        self._worker = worker
        self._tokens = tokens
        self.passages = 0

    def advance(self, passages: int) -> None:
        share = min(self._tokens, self._tokens * passages // max(self.passages, 1))
        self._tokens, self.passages = self._tokens - share, self.passages - passages
        self._worker.advance(share)

    def finish(self) -> None:
        self._worker.advance(self._tokens)


def load_sample(write: Write, file: FileRef) -> Ragged:
    arrays = unpack(write.store.get(file))
    return Ragged(arrays.pop("offsets"), arrays)


def sample_piece(worker: Worker, item: tuple[Context, Ticket, Piece, float]) -> Sample:
    context, ticket, given, budget = item
    meter = _Meter(worker, int(min(given.tokens, budget)))
    sample = _earlier_sample(ticket) or ticket.save(_sample(worker, meter, context, given, budget))
    meter.finish()
    return sample


def _earlier_sample(ticket: Ticket) -> Sample | None:
    sample, write = ticket.find(Sample), ticket.write
    if sample is None or sample.file is None or not sample.reused:
        return sample
    # The earlier run may be alive, and delete its samples when it ends.
    with contextlib.suppress(DamagedError):
        copy = write.store.put(write.unique_key("sample", SAMPLES), write.store.get(sample.file))
        return sample.but(file=copy)
    return None


def _sample(worker: Worker, meter: _Meter, context: Context, given: Piece, budget: float) -> Sample:
    write, encoder = context.write, Encoder(Models.on(worker, context.settings), meter.advance)
    documents = unpack_table(write.store.get(given.file))
    leading = piece.leading(documents, budget)
    batches = chunk(encoder.models, leading, context.catalog())
    meter.passages = sum(len(batch.passages) for batch in batches)
    sampled = piece.sample(encoder, batches, budget)
    if sampled is None:
        return Sample()
    rows = sampled.vectors
    packed = pack({"offsets": rows.offsets, **rows.columns})
    return Sample(
        file=write.store.put(write.unique_key("sample", SAMPLES), packed),
        vectors=int(rows.offsets[-1]),
        expected=sampled.expected * len(documents) / len(leading),
        chunks=len(rows),
        tokens=encoder.tokens,
        unknown=encoder.unknown,
    )


def write_piece(
    worker: Worker, item: tuple[Context, Ticket, Piece, Chosen | None, FileRef | None]
) -> Written:
    context, ticket, given, chosen, sample = item
    meter = _Meter(worker, given.tokens)
    written = ticket.find(Written) or ticket.save(_write(worker, meter, context, given, chosen, sample))
    meter.finish()
    return written


def _write(
    worker: Worker,
    meter: _Meter,
    context: Context,
    given: Piece,
    chosen: Chosen | None,
    sample: FileRef | None,
) -> Written:
    write, base, settings = context.write, context.catalog(), context.settings
    encoder = Encoder(Models.on(worker, settings), meter.advance)
    batches = chunk(encoder.models, unpack_table(write.store.get(given.file)), base)
    sampled = load_sample(write, sample) if sample else None
    fresh = sum(len(batch.fresh) for batch in batches)
    left = fresh - len(sampled or ())
    meter.passages = left * bool(settings.model) + fresh * bool(settings.splade)
    shards = piece.write_batches(write, base, encoder, batches, chosen, sampled)
    return Written(shards=tuple(shards), chunks=left, tokens=encoder.tokens, unknown=encoder.unknown)
