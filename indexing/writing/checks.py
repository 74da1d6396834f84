"""What a new version must pass before it is published."""

from typing import TYPE_CHECKING

import numpy as np

from lateshard.indexing.core.errors import CheckError
from lateshard.indexing.core.ragged import Ragged
from lateshard.indexing.core.runner import Worker
from lateshard.indexing.models.loaded import Models
from lateshard.indexing.modes.maxsim import codes
from lateshard.indexing.modes.maxsim.codebook import Codebook
from lateshard.indexing.shards.catalog import ABSENT, Catalog
from lateshard.indexing.storage.manifest import Manifest
from lateshard.indexing.storage.store import Store
from lateshard.indexing.writing.codebooks import some_of
from lateshard.indexing.writing.report import Report
from lateshard.indexing.writing.request import Gate
from lateshard.indexing.writing.text_loss import TextLoss

if TYPE_CHECKING:
    from lateshard.indexing.evaluation.gate import Judged

NDCG_BEFORE, NDCG_AFTER = "ndcg_before", "ndcg_after"
LEAST_AGREEMENT = LEAST_RARE_WORDS = 0.8
_QUERIES = 16
_LEAST_CHUNKS = 24
_LEAST_TEXT_LIMIT = 0.4
"""Documents differ in length, so the share of the text that may go is twice that of documents, and at least this."""
_FEW_BYTES, _FEW_TEXTS = 1000, 1
"""Losses this small say nothing of a source, however small the index is."""
_REMEDY = (
    "Nothing was published. Check that the source is whole. If it is, raise --max-deleted or add --force."
)


def score_agreement(codebook: Codebook, sample: Ragged, bits: int) -> float | None:
    """The correlation of compressed scores with uncompressed ones, with a few chunks as queries for the rest.

    None where the sample is too small or too uniform to tell.
    """
    from lateshard.indexing.modes.maxsim.compressor import Compressor

    sample = some_of(sample, 20_000)
    if len(sample) < _QUERIES + _LEAST_CHUNKS:
        return None
    chunks = sample.take(np.arange(_QUERIES, len(sample)))
    forms = (
        chunks["vectors"].astype(np.float32),
        codes.decompress(Compressor(codebook, bits).compress_rows(chunks), codebook),
    )
    correlations = []
    for start, end in zip(sample.offsets[:_QUERIES], sample.offsets[1:], strict=False):
        query = sample["vectors"][start:end][:32].astype(np.float32)
        true, stored = (
            np.maximum.reduceat(query @ form.T, chunks.offsets[:-1], axis=1).sum(0) for form in forms
        )
        if np.median(np.abs(true - np.median(true))) > 1e-4 * np.abs(true).max():
            correlations.append(np.corrcoef(true, stored)[0, 1] if stored.std() else 0.0)
    return float(np.mean(correlations)) if correlations else None


def check_agreement(gate: Gate, agreement: float | None) -> None:
    if agreement is not None and not agreement >= LEAST_AGREEMENT and not gate.force:
        raise CheckError(
            f"Compression changes this model's rankings: compressed scores correlate {agreement:.2f} with "
            f"uncompressed ones, and {LEAST_AGREEMENT} is the least. Nothing was published. Build with more "
            "--bits, or add --force to publish all the same."
        )


def check_rare_words(gate: Gate, found: float) -> None:
    if found < LEAST_RARE_WORDS and not gate.force:
        raise CheckError(
            f"Searches for rare words find only {found:.0%} of the chunks that hold them, and {LEAST_RARE_WORDS:.0%} "
            "is the least. Nothing was published. Add --force to publish all the same, and search with --exact."
        )


def check_deletions(gate: Gate, planned: Report, held: int) -> None:
    if not gate.limits_loss or not planned.deleted:
        return
    if planned.deleted > gate.max_deleted * held:
        raise CheckError(
            f"This would remove {planned.deleted:,} of {held:,} documents, over the limit of "
            f"{gate.max_deleted:.0%}. {_REMEDY}"
        )
    # Upserted documents can outnumber the source's, and so hide its loss from the limit.
    if not planned.added + planned.updated + planned.unchanged:
        raise CheckError(
            f"The source is empty, so this would remove all of its {planned.deleted:,} documents. "
            "Nothing was published. If that is meant, add --force."
        )


def check_text(gate: Gate, planned: Report, loss: TextLoss) -> None:
    merged, followed = loss.merged_texts(), planned.updated + planned.unchanged + planned.deleted
    if merged > max(gate.max_deleted * followed, _FEW_TEXTS):
        raise CheckError(
            f"This would give {merged:,} of {followed:,} documents the same text as another, as when error pages "
            f"replace them. The limit is {gate.max_deleted:.0%}. {_REMEDY}"
        )
    limit = max(2 * gate.max_deleted, _LEAST_TEXT_LIMIT)
    if loss.lost_bytes > max(limit * loss.held_bytes, _FEW_BYTES):
        raise CheckError(
            f"This would lose {loss.lost_bytes / loss.held_bytes:.0%} of the text, in documents that are gone or "
            f"nearly empty. The limit is {limit:.0%}. {_REMEDY}"
        )
    if loss.gutted_texts() > gate.max_deleted * followed and loss.gutted_bytes > _FEW_BYTES:
        raise CheckError(
            f"This would lose most of the text of {loss.gutted:,} of {followed:,} documents, as when error pages "
            f"replace them. The limit is {gate.max_deleted:.0%}. {_REMEDY}"
        )


def judge(worker: Worker, item: "tuple[Store, Manifest | None, Manifest, Judged]") -> dict[str, float]:
    """nDCG@10 of the current version, if it can be judged, and of the new one."""
    from lateshard.indexing.evaluation.gate import ndcg
    from lateshard.indexing.search.snapshot import Snapshot

    store, current, new, judged = item
    ids = list({id for grades in judged.grades.values() for id in grades})

    def figure(catalog: Catalog) -> float:
        return ndcg(Snapshot(catalog), Models.on(worker, catalog.manifest.settings), judged)

    def can_judge(catalog: Catalog) -> bool:
        return bool((catalog.locate(ids) != ABSENT).any())

    after = Catalog(store, new)
    if current is None or not can_judge(before := after.at(current)):
        return {NDCG_AFTER: figure(after)}
    return {NDCG_BEFORE: figure(before), NDCG_AFTER: figure(after) if can_judge(after) else 0.0}


def check_ndcg(gate: Gate, figures: dict[str, float]) -> None:
    before, after = figures.get(NDCG_BEFORE, 0.0), figures[NDCG_AFTER]
    if after < before - gate.margin and not gate.force:
        raise CheckError(
            f"nDCG@10 would fall from {before:.4f} to {after:.4f}, by more than the margin of {gate.margin:g}. "
            "Nothing was published. Check the source and the settings, or raise --margin or add --force."
        )
