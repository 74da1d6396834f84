"""Turning pieces into shards on a runner's workers: sample, train, write. No vector passes through the driver."""

from collections.abc import Sequence
from dataclasses import dataclass

from lateshard.indexing.core.runner import Runner
from lateshard.indexing.writing import codebooks
from lateshard.indexing.writing.clustering import Trained, Training, assemble, keep_or_plan, train_part
from lateshard.indexing.writing.codebooks import Chosen
from lateshard.indexing.writing.encoding import Sample, Written, sample_piece, write_piece
from lateshard.indexing.writing.planning import Context, Piece
from lateshard.indexing.writing.receipts import Receipts, Ticket

_SAMPLED_PIECES = 256
_VECTORS_A_PART = 200_000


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
        return self.runner.map(sample_piece, items, stage="Encoding a sample", total=total, unit="tokens")

    def train(self, samples: Sequence[Sample]) -> Trained | None:
        files = [sample.file for sample in samples if sample.file]
        if not files:
            return None
        incoming = sum(sample.expected for sample in samples) * len(self.pieces) / len(samples)
        size = sum(sample.vectors for sample in samples)
        ticket = self._ticket("train", [file.checksum for file in files], round(incoming))
        job = Training(self.context, ticket, files, size, incoming)
        [planned] = self.runner.map(keep_or_plan, [job], stage="Measuring")
        if isinstance(planned, Trained):
            return planned
        count = size // _VECTORS_A_PART + 1
        parts = self.runner.map(
            train_part, [(job, planned, at, count) for at in range(count)], stage="Clustering"
        )
        return self.runner.map(assemble, [(job, planned, parts)], stage="Codebook")[0]

    def write(self, samples: Sequence[Sample], chosen: Chosen | None) -> list[Written]:
        depends_on = chosen and (chosen.name, chosen.ref.file.checksum)
        files = [sample.file for sample in samples] + [None] * (len(self.pieces) - len(samples))
        items = [
            (self.context, self._ticket("write", each.fingerprint, depends_on), each, chosen, file)
            for each, file in zip(self.pieces, files, strict=True)
        ]
        total = sum(each.tokens for each in self.pieces)
        return self.runner.map(write_piece, items, stage="Encoding shards", total=total, unit="tokens")
