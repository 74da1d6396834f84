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

if TYPE_CHECKING:
    from lateshard.indexing.modes.maxsim.training import Blueprint, Clusters

_VECTORS_A_SHARE = 200_000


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
        shares = self.size // _VECTORS_A_SHARE + 1
        clusters = runner.map(
            self._cluster, [(blueprint, at, shares) for at in range(shares)], stage="Clustering"
        )
        return runner.map(self._assemble, [(blueprint, clusters)], stage="Codebook")[0]

    def _keep_or_plan(self, _worker: Worker, _item: None) -> "Trained | Blueprint":
        if earlier := self.receipt.find(Trained):
            return earlier
        from lateshard.indexing.modes.maxsim import training

        if chosen := codebooks.keep(self.context.catalog(), self._some, self.incoming):
            return self._finished(chosen)
        moments = [training.measure(sample["vectors"], sample["token_ids"]) for sample in self._samples()]
        return training.plan(moments, max(self.incoming / self.size, 1))

    def _cluster(self, _worker: Worker, item: "tuple[Blueprint, int, int]") -> "Clusters | None":
        from lateshard.indexing.modes.maxsim import training

        blueprint, share, shares = item
        vectors, token_ids = [], []
        for sample in self._samples():
            mine = np.flatnonzero(training.share_of(blueprint, sample["token_ids"], shares) == share)
            vectors.append(sample["vectors"].take(mine, axis=0))
            token_ids.append(sample["token_ids"].take(mine))
        ids, joined = np.concatenate(token_ids), np.concatenate(vectors) if len(vectors) > 1 else vectors[0]
        return training.cluster(blueprint, joined, ids, best_device()) if len(ids) else None

    def _assemble(self, _worker: Worker, item: "tuple[Blueprint, Sequence[Clusters | None]]") -> Trained:
        from lateshard.indexing.modes.maxsim import training

        blueprint, clusters = item
        codebook = training.assemble(blueprint, [each for each in clusters if each], best_device())
        return self._finished(codebooks.save_new(self.context.write, codebook, self.incoming))

    def _samples(self) -> Iterator[Ragged]:
        return map(self.context.workspace.sample, self.files)

    def _some(self) -> Ragged:
        most = codebooks.MEASURED_VECTORS // len(self.files)
        return Ragged.concat([sample.thinned(most) for sample in self._samples()])

    def _finished(self, chosen: Chosen) -> Trained:
        from lateshard.indexing.modes.maxsim.agreement import score_agreement

        base = self.context.catalog()
        codebook = base.at(codebooks.with_codebook(base.manifest, chosen)).codebook(chosen.name)
        agreement = score_agreement(codebook, self._some(), self.context.settings.bits, best_device())
        return self.receipt.save(Trained(chosen=chosen, agreement=agreement))
