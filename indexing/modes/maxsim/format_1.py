"""Brings the codes of format 1 up to date as they are read. Compaction then stores them so."""

from dataclasses import replace

import numpy as np

from lateshard.indexing.core.ragged import Arrays, Ragged
from lateshard.indexing.core.vectors import NO_TOKEN
from lateshard.indexing.modes.maxsim import codes
from lateshard.indexing.modes.maxsim.centroids import Centroids
from lateshard.indexing.modes.maxsim.codebook import Codebook
from lateshard.indexing.modes.maxsim.codes import Added, Codes
from lateshard.indexing.storage.manifest import CodebookRef, ShardRef

_OUTLYING = 0.75
"""An outlier's squared distance from its centroid is over this share of a usual vector's squared length.
That is about 3% of ColBERT's vectors, and it takes in the words that the codebook never saw."""


def completed(arrays: Arrays, codebook: CodebookRef) -> Arrays:
    """A codebook's arrays, with those that format 1 lacks. The limits are about what training gives for ColBERT."""
    if "error_limits" in arrays:
        return arrays
    return arrays | {
        "error_limits": np.array([3, 1.5]) * codebook.distortion,
        "subcentroids": arrays["centroids"][:0],
        "subcentroid_scales": arrays["scales"][:0],
        "subcentroid_offsets": np.zeros(len(arrays["scales"]) + 1, np.uint32),
    }


def upgraded(arrays: Arrays, shard: ShardRef, codebook: Codebook, bits: int) -> tuple[Arrays, Added | None]:
    """Format 1 added no centroid for a vector that the codebook did not fit, so searches could miss it.

    Each such vector becomes a centroid, with no residual. Its token id was not kept, so every search scores it.
    """
    from lateshard.indexing.modes.maxsim.integers import to_rows

    # There are norms only for a whole shard of a user's vectors. If they differ, any chunk may be long.
    usual, greatest = shard.norms or (0, 0)
    arrays = arrays | {
        "longest": np.full(shard.chunks, greatest if greatest <= 1.2 * usual else np.inf, np.float32)
    }
    stored = codes.from_arrays(arrays, None, np.arange(shard.chunks))
    outliers, columns = _outliers(stored, codebook, bits), stored.vectors.columns
    if not len(outliers):
        return arrays, None

    alone = Ragged(np.array([0, len(outliers)]), {name: column[outliers] for name, column in columns.items()})
    rows = to_rows(codes.in_stored_basis(replace(stored, vectors=alone), codebook))
    added = Centroids(*rows, np.full(len(outliers), NO_TOKEN), codebook.parent_of[alone["centroids"]])
    numbers, scales = columns["centroids"].astype(np.uint32), columns["scales"].copy()
    numbers[outliers], scales[outliers] = len(codebook) + np.arange(len(outliers)), 0
    vectors = Ragged(stored.vectors.offsets, columns | {"centroids": numbers, "scales": scales})
    return codes.to_arrays(replace(stored, vectors=vectors)), Added(len(codebook), added)


def _outliers(stored: Codes, codebook: Codebook, bits: int) -> np.ndarray:
    errors = codes.errors(stored, bits)
    some = codebook.trained.take(stored.vectors["centroids"][:: len(errors) // 1024 + 1]).vectors()
    return np.flatnonzero(errors > _OUTLYING * (np.square(some).sum(1).mean() + errors.mean()))
