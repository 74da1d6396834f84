"""What a new version must pass before it is published."""

import numpy as np

from lateshard.indexing.errors import CheckError
from lateshard.indexing.maxsim import codes
from lateshard.indexing.maxsim.codebook import Codebook
from lateshard.indexing.ragged import Ragged
from lateshard.indexing.writing.codebooks import some_of
from lateshard.indexing.writing.request import Gate

LEAST_AGREEMENT = 0.8
_QUERIES = 16
_LEAST_CHUNKS = 24


def score_agreement(codebook: Codebook, sample: Ragged, bits: int) -> float | None:
    """The correlation of compressed scores with uncompressed ones, with a few chunks as queries for the rest.

    None where the sample is too small or too uniform to tell.
    """
    from lateshard.indexing.maxsim.compressor import Compressor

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


def check_deletions(gate: Gate, deleted: int, held: int) -> None:
    if deleted > gate.max_deleted * held and not gate.force:
        raise CheckError(
            f"This would remove {deleted:,} of {held:,} documents, over the limit of {gate.max_deleted:.0%}. "
            "Nothing was published. Check that the source is whole. If it is, raise --max-deleted or add --force."
        )
