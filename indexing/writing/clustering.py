"""Stage functions that find a job's codebook from its samples: keep the index's own, or train a new one."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from lateshard.indexing.core.ragged import Ragged
from lateshard.indexing.core.runner import Worker
from lateshard.indexing.storage.manifest import FileRef
from lateshard.indexing.writing import codebooks
from lateshard.indexing.writing.checks import score_agreement
from lateshard.indexing.writing.codebooks import Chosen
from lateshard.indexing.writing.encoding import load_sample
from lateshard.indexing.writing.planning import Context
from lateshard.indexing.writing.receipts import Ticket, Work

if TYPE_CHECKING:
    from lateshard.indexing.modes.maxsim.training import Part, Plan


class Trained(Work):
    chosen: Chosen
    agreement: float | None

    def files(self) -> list[FileRef]:
        return [self.chosen.ref.file]


@dataclass(frozen=True)
class Training:
    context: Context
    ticket: Ticket
    files: Sequence[FileRef]
    size: int
    incoming: float

    def some(self) -> Ragged:
        most = codebooks.MEASURED_VECTORS // len(self.files)
        return Ragged.concat(
            [codebooks.some_of(load_sample(self.context.write, file), most) for file in self.files]
        )

    def finished(self, chosen: Chosen) -> Trained:
        base = self.context.catalog()
        codebook = base.at(codebooks.with_codebook(base.manifest, chosen)).codebook(chosen.name)
        agreement = score_agreement(codebook, self.some(), self.context.settings.bits)
        return self.ticket.save(Trained(chosen=chosen, agreement=agreement))


def keep_or_plan(_worker: Worker, job: Training) -> "Trained | Plan":
    if earlier := job.ticket.find(Trained):
        return earlier
    from lateshard.indexing.modes.maxsim import training

    if chosen := codebooks.keep(job.context.catalog(), job.some, job.incoming):
        return job.finished(chosen)
    samples = (load_sample(job.context.write, file) for file in job.files)
    moments = [training.measure(sample["vectors"], sample["token_ids"]) for sample in samples]
    return training.plan(moments, max(job.incoming / job.size, 1))


def train_part(_worker: Worker, item: "tuple[Training, Plan, int, int]") -> "Part | None":
    from lateshard.indexing.modes.maxsim import training

    job, plan, part, parts = item
    vectors, token_ids = [], []
    for file in job.files:
        sample = load_sample(job.context.write, file)
        mine = training.part_of(plan, sample["token_ids"], parts) == part
        vectors.append(sample["vectors"][mine])
        token_ids.append(sample["token_ids"][mine])
    ids = np.concatenate(token_ids)
    return training.train_part(plan, np.concatenate(vectors), ids) if len(ids) else None


def assemble(_worker: Worker, item: "tuple[Training, Plan, Sequence[Part | None]]") -> Trained:
    from lateshard.indexing.modes.maxsim import training

    job, plan, parts = item
    codebook = training.assemble(plan, [part for part in parts if part])
    return job.finished(codebooks.save_new(job.context.write, codebook, job.incoming))
