"""Turning pieces into shards on a runner's workers: sample, train, write. No vector passes through the driver."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from lateshard.indexing.ragged import Ragged
from lateshard.indexing.runner import Runner, Worker
from lateshard.indexing.storage.arrays import pack, unpack, unpack_table
from lateshard.indexing.storage.manifest import FileRef, ShardRef
from lateshard.indexing.writing import codebooks, piece
from lateshard.indexing.writing.batch import Encoder, chunk
from lateshard.indexing.writing.checks import score_agreement
from lateshard.indexing.writing.codebooks import Chosen
from lateshard.indexing.writing.planning import Context, Piece
from lateshard.indexing.writing.receipts import Receipts, Ticket, Work

if TYPE_CHECKING:
    from lateshard.indexing.maxsim.training import Part, Plan

SAMPLES = "samples"
"""The folder, within a write's, of uncompressed vectors. They outlast a failure, for the next run."""
_SAMPLED_PIECES = 256
_VECTORS_A_PART = 200_000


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


class Trained(Work):
    chosen: Chosen
    agreement: float | None

    def files(self) -> list[FileRef]:
        return [self.chosen.ref.file]


class Written(Work):
    shards: tuple[ShardRef, ...]
    chunks: int
    """How many were encoded here, and not for the sample."""
    tokens: int
    unknown: int

    def files(self) -> list[FileRef]:
        return [file for shard in self.shards for file in shard.files.values()]


@dataclass(frozen=True)
class Stages:
    """The driver's side. `context.base` is the version whose codes and codebooks may be used."""

    context: Context
    runner: Runner
    receipts: Receipts
    pieces: Sequence[Piece]

    def _ticket(self, *depends_on: object) -> Ticket:
        settings = self.context.settings.model_dump(exclude={"source"})
        # Which chunks keep their codes, and so which are sampled, depends on the very version.
        return self.receipts.ticket(settings, self.context.base, *depends_on)

    def _budget(self) -> float:
        return codebooks.SAMPLE_VECTORS / min(len(self.pieces), _SAMPLED_PIECES)

    def sample(self) -> list[Sample]:
        """One for each of the first pieces. A corpus under the sample's bound is encoded whole here."""
        if self.context.settings.model is None or not self.pieces:
            return []
        some, budget = self.pieces[:_SAMPLED_PIECES], self._budget()
        items = [
            (self.context, self._ticket("sample", each.fingerprint, budget), each, budget) for each in some
        ]
        total = sum(int(min(each.tokens, budget)) for each in some)
        return self.runner.map(_sample, items, stage="Encoding", total=total, unit="tokens")

    def train(self, samples: Sequence[Sample]) -> Trained | None:
        files = [sample.file for sample in samples if sample.file]
        if not files:
            return None
        incoming = sum(sample.expected for sample in samples) * len(self.pieces) / len(samples)
        size = sum(sample.vectors for sample in samples)
        ticket = self._ticket("train", [file.checksum for file in files], round(incoming))
        job = Training(self.context, ticket, files, size, incoming)
        [planned] = self.runner.map(_adapt_or_plan, [job], stage="Measuring")
        if isinstance(planned, Trained):
            return planned
        count = size // _VECTORS_A_PART + 1
        parts = self.runner.map(
            _train_part, [(job, planned, at, count) for at in range(count)], stage="Clustering"
        )
        return self.runner.map(_assemble, [(job, planned, parts)], stage="Codebook")[0]

    def write(self, samples: Sequence[Sample], chosen: Chosen | None) -> list[Written]:
        depends_on = chosen and (chosen.name, chosen.ref.file.checksum)
        files = [sample.file for sample in samples] + [None] * (len(self.pieces) - len(samples))
        items = [
            (self.context, self._ticket("write", each.fingerprint, depends_on), each, chosen, file)
            for each, file in zip(self.pieces, files, strict=True)
        ]
        total = sum(each.tokens for each in self.pieces)
        return self.runner.map(_write, items, stage="Writing", total=total, unit="tokens")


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


def _metered(worker: Worker, ticket: Ticket, kind: Any, tokens: int, do: Callable[[_Meter], Any]) -> Any:
    meter = _Meter(worker, tokens)
    work = ticket.find(kind) or ticket.save(do(meter))
    meter.finish()
    return work


def _load(context: Context, file: FileRef) -> Ragged:
    arrays = unpack(context.write.store.get(file))
    return Ragged(arrays.pop("offsets"), arrays)


def _sample(worker: Worker, item: tuple[Context, Ticket, Piece, float]) -> Sample:
    context, ticket, given, budget = item
    write = context.write

    def encode(meter: _Meter) -> Sample:
        documents = unpack_table(write.store.get(given.file))
        leading, encoder = (
            piece.leading(documents, budget),
            Encoder(worker.models(context.settings), meter.advance),
        )
        batches = chunk(encoder.models, leading, context.catalog())
        meter.passages = sum(len(batch.passages) for batch in batches)
        sampled = piece.sample(encoder, batches, budget)
        if sampled is None:
            return Sample()
        rows = sampled.vectors
        return Sample(
            file=write.store.put(
                write.unique_key("sample", SAMPLES), pack({"offsets": rows.offsets, **rows.columns})
            ),
            vectors=int(rows.offsets[-1]),
            expected=sampled.expected * len(documents) / len(leading),
            chunks=len(rows),
            tokens=encoder.tokens,
            unknown=encoder.unknown,
        )

    sample = _metered(worker, ticket, Sample, int(min(given.tokens, budget)), encode)
    if sample.reused and sample.file:  # The earlier run may be alive, and delete its samples when it ends.
        return sample.but(
            file=write.store.put(write.unique_key("sample", SAMPLES), write.store.get(sample.file))
        )
    return sample


@dataclass(frozen=True)
class Training:
    context: Context
    ticket: Ticket
    files: Sequence[FileRef]
    size: int
    incoming: float

    def some(self) -> Ragged:
        most = codebooks.MEASURED_VECTORS // len(self.files)
        return Ragged.concat([codebooks.some_of(_load(self.context, file), most) for file in self.files])

    def finished(self, chosen: Chosen, sample: Ragged) -> Trained:
        base = self.context.catalog()
        codebook = base.at(codebooks.with_codebook(base.manifest, chosen)).codebook(chosen.name)
        agreement = score_agreement(codebook, sample, self.context.settings.bits)
        return self.ticket.save(Trained(chosen=chosen, agreement=agreement))


def _adapt_or_plan(_worker: Worker, job: Training) -> "Trained | Plan":
    if earlier := job.ticket.find(Trained):
        return earlier
    from lateshard.indexing.maxsim import training

    base = job.context.catalog()
    if not codebooks.outgrows(codebooks.newest(base.manifest), job.incoming):
        sample = job.some()
        if chosen := codebooks.adapt(job.context.write, base, sample, job.incoming):
            return job.finished(chosen, sample)
    samples = (_load(job.context, file) for file in job.files)
    moments = [training.measure(sample["vectors"], sample["token_ids"]) for sample in samples]
    return training.plan(moments, max(job.incoming / job.size, 1))


def _train_part(_worker: Worker, item: "tuple[Training, Plan, int, int]") -> "Part | None":
    from lateshard.indexing.maxsim import training

    job, plan, part, parts = item
    vectors, token_ids = [], []
    for file in job.files:
        sample = _load(job.context, file)
        mine = training.part_of(plan, sample["token_ids"], parts) == part
        vectors.append(sample["vectors"][mine])
        token_ids.append(sample["token_ids"][mine])
    ids = np.concatenate(token_ids)
    return training.train_part(plan, np.concatenate(vectors), ids) if len(ids) else None


def _assemble(_worker: Worker, item: "tuple[Training, Plan, Sequence[Part | None]]") -> Trained:
    from lateshard.indexing.maxsim import training

    job, plan, parts = item
    codebook, sample, context = (
        training.assemble(plan, [part for part in parts if part]),
        job.some(),
        job.context,
    )
    chosen = codebooks.save_new(
        context.write, codebook, sample, job.size, job.incoming, context.settings.bits
    )
    return job.finished(chosen, sample)


def _write(worker: Worker, item: tuple[Context, Ticket, Piece, Chosen | None, FileRef | None]) -> Written:
    context, ticket, given, chosen, sample_file = item

    def write(meter: _Meter) -> Written:
        base, settings = context.catalog(), context.settings
        encoder = Encoder(worker.models(settings), meter.advance)
        batches = chunk(encoder.models, unpack_table(context.write.store.get(given.file)), base)
        sampled = _load(context, sample_file) if sample_file else None
        fresh = sum(len(batch.fresh) for batch in batches)
        left = fresh - len(sampled or ())
        meter.passages = left * bool(settings.model) + fresh * bool(settings.splade)
        shards = piece.write_batches(context.write, base, encoder, batches, chosen, sampled)
        return Written(shards=tuple(shards), chunks=left, tokens=encoder.tokens, unknown=encoder.unknown)

    return _metered(worker, ticket, Written, given.tokens, write)
