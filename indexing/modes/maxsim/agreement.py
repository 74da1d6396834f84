"""How well a codebook's compression keeps MaxSim's rankings."""

import numpy as np

from lateshard.indexing.core.ragged import Ragged
from lateshard.indexing.modes.maxsim import codes
from lateshard.indexing.modes.maxsim.codebook import Codebook
from lateshard.indexing.modes.maxsim.compressor import Compressor

_QUERIES = 16
_LEAST_CHUNKS = 24


def score_agreement(codebook: Codebook, sample: Ragged, bits: int, device: str) -> float | None:
    """The correlation of compressed scores with uncompressed ones, with a few chunks as queries for the rest.

    None where the sample is too small or too uniform to tell.
    """
    sample = sample.thinned(20_000)
    if len(sample) < _QUERIES + _LEAST_CHUNKS:
        return None
    chunks = sample.take(np.arange(_QUERIES, len(sample)))
    forms = (
        chunks["vectors"].astype(np.float32),
        codes.decompress(Compressor(codebook, bits, device).compress_rows(chunks), codebook),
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
