"""Turning pieces into shards on a runner's workers: sample, train, write. No vector passes through the driver."""

from collections.abc import Sequence
from dataclasses import dataclass

from lateshard.indexing.core.runner import Runner
from lateshard.indexing.writing import codebooks, planning
from lateshard.indexing.writing.codebooks import Chosen
from lateshard.indexing.writing.context import Context
from lateshard.indexing.writing.encoding import Sample, Written, sample_piece, write_pieces
from lateshard.indexing.writing.planning import Piece
from lateshard.indexing.writing.receipts import Receipt, Receipts
from lateshard.indexing.writing.training import Trained, Training

_SAMPLED_PIECES = 256


@dataclass(frozen=True)
class Stages:
    """The driver's side. `context.base` is the version whose codes and codebooks may be used."""

    context: Context
    runner: Runner
    receipts: Receipts
    pieces: Sequence[Piece]

    def vectors(self) -> float:
        """About how many token vectors the pieces will have."""
        settings = self.context.settings
        return (
            sum(piece.tokens if settings.model else piece.own_vectors for piece in self.pieces)
            / settings.pool
        )

    def sample(self) -> dict[Piece, Sample]:
        """Of the first pieces that have vectors. A corpus under the sample's bound is encoded whole here."""
        some = self._with_vectors()[:_SAMPLED_PIECES]
        budget = -(-codebooks.sample_size(self.vectors()) // len(some))
        items = [
            (self.context, self._receipt("sample", each.fingerprint, budget), each, budget) for each in some
        ]
        total = sum(min(each.tokens, budget) for each in some)
        samples = self.runner.map(sample_piece, items, stage="Encoding a sample", total=total, unit="tokens")
        return dict(zip(some, samples, strict=True))

    def train(self, samples: Sequence[Sample]) -> Trained | None:
        files = [sample.file for sample in samples if sample.file]
        if not files:
            return None
        incoming = sum(sample.expected for sample in samples) * len(self._with_vectors()) / len(samples)
        receipt = self._receipt("train", [file.checksum for file in files], round(incoming))
        size = sum(sample.vectors for sample in samples)
        return Training(self.context, receipt, files, size, incoming).run(self.runner)

    def write(self, samples: dict[Piece, Sample], chosen: Chosen | None) -> list[Written]:
        codebook, items = chosen and (chosen.name, chosen.ref.file.checksum), []
        for run in planning.by_shard(self.context, self.pieces):
            receipt = self._receipt("write", [piece.fingerprint for piece in self.pieces[run]], codebook)
            items.append(
                (self.context, receipt, [(each, samples.get(each)) for each in self.pieces[run]], chosen)
            )
        total = sum(each.tokens for each in self.pieces)
        return self.runner.map(write_pieces, items, stage="Encoding shards", total=total, unit="tokens")

    def _with_vectors(self) -> list[Piece]:
        return [piece for piece in self.pieces if self.context.settings.model or piece.own_vectors]

    def _receipt(self, *depends_on: object) -> Receipt:
        settings = self.context.settings.model_dump(exclude={"source"})
        # Which chunks keep their codes, and so which are sampled, depends on the very version.
        return self.receipts.of(settings, self.context.base, *depends_on)
