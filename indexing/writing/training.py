"""The stage that finds a job's codebook from its samples: the index's own, or one trained across the workers."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from lateshard.indexing.core.devices import best_device
from lateshard.indexing.core.ragged import Ragged
from lateshard.indexing.core.runner import Runner, Worker
from lateshard.indexing.storage.manifest import FileRef
from lateshard.indexing.writing import codebooks
from lateshard.indexing.writing.codebooks import Chosen
from lateshard.indexing.writing.context import Context
from lateshard.indexing.writing.receipts import Receipt, Work
from lateshard.indexing.writing.workspace import SCRATCH

if TYPE_CHECKING:
    from lateshard.indexing.modes.maxsim.training import Blueprint, Clusters

_VECTORS_A_SHARE = 200_000
_DEALT_AT_ONCE = 1 << 20
_COLUMNS = ("vectors", "token_ids")


class Trained(Work):
    stored_as = "trained"

    chosen: Chosen
    agreement: float | None

    def files(self) -> list[FileRef]:
        return [self.chosen.ref.file]


@dataclass(frozen=True)
class Training:
    """`run` is the driver's side, and the other methods run on workers."""

    context: Context
    receipt: Receipt
    files: Sequence[FileRef]
    size: int
    incoming: float

    def run(self, runner: Runner) -> Trained:
        [blueprint] = runner.map(self._keep_or_plan, [None], stage="Measuring")
        if isinstance(blueprint, Trained):
            return blueprint
        count = min(self.size // _DEALT_AT_ONCE + 1, len(self.files))
        batches = [
            (blueprint, self.files[at::count], codebooks.SAMPLE_VECTORS // count) for at in range(count)
        ]
        shares = zip(*runner.map(self._deal, batches, stage="Sorting the sample"), strict=True)
        clusters = runner.map(self._cluster, [(blueprint, files) for files in shares], stage="Clustering")
        return runner.map(self._assemble, [(blueprint, clusters)], stage="Codebook")[0]

    def _keep_or_plan(self, _worker: Worker, _item: None) -> "Trained | Blueprint":
        if earlier := self.receipt.find(Trained):
            return earlier
        from lateshard.indexing.modes.maxsim import training

        if chosen := codebooks.keep(self.context.catalog(), self._some, self.incoming):
            return self._finished(chosen)
        moments = [
            training.measure(sample["vectors"], sample["token_ids"]) for sample in self._samples(self.files)
        ]
        return training.plan(moments, max(self.incoming / self.size, 1))

    def _deal(self, _worker: Worker, item: "tuple[Blueprint, Sequence[FileRef], int]") -> list[FileRef]:
        """A file for each share, so that no worker has to read the whole sample.

        Vectors with no token ids all fall to one share. Each file is thinned to `most`, which bounds its memory.
        """
        from lateshard.indexing.modes.maxsim import training

        (blueprint, files, most), shares = item, self.size // _VECTORS_A_SHARE + 1
        samples = [*self._samples(files)]
        owners = [training.share_of(blueprint, sample["token_ids"], shares) for sample in samples]

        def dealt(share: int) -> FileRef:
            own = [np.flatnonzero(each == share) for each in owners]
            stride = max(sum(map(len, own)) // most, 1)
            taken = [
                {name: sample[name].take(places[::stride], axis=0) for name in _COLUMNS}
                for sample, places in zip(samples, own, strict=True)
            ]
            rows = Ragged.concat([Ragged(np.array([0, len(each["vectors"])]), each) for each in taken])
            return self.context.workspace.put_sample(rows, SCRATCH)

        return [*map(dealt, range(shares))]

    def _cluster(self, _worker: Worker, item: "tuple[Blueprint, Sequence[FileRef]]") -> "Clusters | None":
        from lateshard.indexing.modes.maxsim import training

        blueprint, files = item
        rows = Ragged.concat([*self._samples(files)])
        vectors, token_ids = (rows[name] for name in _COLUMNS)
        return training.cluster(blueprint, vectors, token_ids, best_device()) if len(token_ids) else None

    def _assemble(self, _worker: Worker, item: "tuple[Blueprint, Sequence[Clusters | None]]") -> Trained:
        from lateshard.indexing.modes.maxsim import training

        blueprint, clusters = item
        codebook = training.assemble(blueprint, [each for each in clusters if each], best_device())
        return self._finished(codebooks.save_new(self.context.write, codebook, self.incoming))

    def _samples(self, files: Sequence[FileRef]) -> Iterator[Ragged]:
        return map(self.context.workspace.sample, files)

    def _some(self) -> Ragged:
        files = self.files[:: max(self.size // codebooks.SAMPLE_VECTORS, 1)]
        most = codebooks.MEASURED_VECTORS // len(files)
        return Ragged.concat([sample.thinned(most) for sample in self._samples(files)])

    def _finished(self, chosen: Chosen) -> Trained:
        from lateshard.indexing.modes.maxsim.agreement import score_agreement

        base = self.context.catalog()
        codebook = base.at(codebooks.with_codebook(base.manifest, chosen)).codebook(chosen.name)
        agreement = score_agreement(codebook, self._some(), self.context.settings.bits, best_device())
        return self.receipt.save(Trained(chosen=chosen, agreement=agreement))
