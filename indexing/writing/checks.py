"""What a new version must pass before it is published."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from lateshard.indexing.core.errors import CheckError, InputError
from lateshard.indexing.core.settings import IndexSettings
from lateshard.indexing.evaluation.text_loss import TextLoss
from lateshard.indexing.writing.report import Report
from lateshard.indexing.writing.request import Gate

if TYPE_CHECKING:
    from lateshard.indexing.evaluation import judged

LEAST_AGREEMENT = LEAST_RARE_WORDS = 0.8
_LEAST_TEXT_LIMIT = 0.4
"""Documents differ in length, so the share of the text that may go is twice that of documents, and at least this."""
_FEW_BYTES, _FEW_TEXTS = 1000, 1
"""Losses this small say nothing of a source, however small the index is."""
_REMEDY = (
    "Nothing was published. Check that the source is whole. If it is, raise --max-deleted or add --force."
)


def check_agreement(gate: Gate, report: Report, agreement: float) -> Report:
    report = report.measuring(score_agreement=agreement)
    if agreement >= LEAST_AGREEMENT:
        return report
    fault = (
        f"Compression changes this model's rankings: compressed scores correlate {agreement:.2f} with "
        f"uncompressed ones, and {LEAST_AGREEMENT} is the least."
    )
    if gate.force:
        return report.warning(f"{fault} An index with more bits would do better.")
    raise CheckError(
        f"{fault} Nothing was published. Build with more --bits, or add --force to publish all the same."
    )


def check_rare_words(gate: Gate, report: Report, found: float | None) -> Report:
    if found is not None and found < LEAST_RARE_WORDS and not gate.force:
        raise CheckError(
            f"Searches for rare words find only {found:.0%} of the chunks that hold them, and {LEAST_RARE_WORDS:.0%} "
            "is the least. Nothing was published. Add --force to publish all the same, and search with --exact."
        )
    return report.measuring(rare_words_found=found)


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
    if loss.stripped > max(gate.max_deleted * followed, _FEW_TEXTS):
        raise CheckError(
            f"This would take the vectors from {loss.stripped:,} of {followed:,} documents. "
            f"The limit is {gate.max_deleted:.0%}. {_REMEDY}"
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


def load_judged(gate: Gate) -> "judged.Judged | None":
    if gate.queries is None or gate.qrels is None:
        return None
    from lateshard.indexing.evaluation import judged

    return judged.load_judged(gate.queries, gate.qrels)


def check_ndcg(gate: Gate, report: Report, before: float | None, after: float) -> Report:
    if before is not None and after < before - gate.margin and not gate.force:
        raise CheckError(
            f"nDCG@10 would fall from {before:.4f} to {after:.4f}, by more than the margin of {gate.margin:g}. "
            "Nothing was published. Check the source and the settings, or raise --margin or add --force."
        )
    return report.measuring(ndcg_before=before, ndcg_after=after)


def check_own_vectors(settings: IndexSettings, brought: Mapping[int, str], held: int | None) -> None:
    """`brought` has a document for each width of own vectors, and `held` is the width of those that stay."""
    if brought and (model := settings.model or settings.splade):
        raise InputError(
            f"Document {next(iter(brought.values()))!r} brings its own vectors, but this index encodes with "
            f"{model.name}, and vectors of different models must not mix. Give text alone, or use an index with no "
            "model, made with `--model none`."
        )
    for dimensions, id in brought.items():
        held = held or dimensions
        if dimensions and dimensions != held:
            raise InputError(
                f"Document {id!r} has vectors of {dimensions} dimensions, and the others have {held}. "
                "Encode all with one model."
            )
