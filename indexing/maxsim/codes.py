"""Compressed token vectors, as rows for writing and as a shard's arrays for searching.

Codes are a `Ragged` with a row for each chunk, and these columns for each vector:

    centroids  its centroid's number in the codebook
    scales     what its residual's levels are multiplied by: a bfloat16, held as uint16
    residuals  uint8 [width * bits / 8]. Each 32 dimensions fill 4 * bits bytes: the level of dimension j is
               in byte j % (4 * bits), from bit bits * (j // (4 * bits))
    places     only where tokens are pooled: which of its chunk's tokens it stands for
"""

import numpy as np

from lateshard.indexing.maxsim.codebook import Codebook
from lateshard.indexing.maxsim.fixed_point import BLOCK, residual_gain, residual_levels
from lateshard.indexing.ragged import Ragged

COLUMNS = ("centroids", "scales", "residuals")


def _narrowest(numbers: np.ndarray) -> np.ndarray:
    return numbers.astype(np.uint16 if numbers.max(initial=0) < 1 << 16 else np.uint32)


def _changes(values: np.ndarray) -> np.ndarray:
    """Whether each value differs from the one before."""
    changes = np.ones(len(values), bool)
    changes[1:] = values[1:] != values[:-1]
    return changes


def to_arrays(codes: Ragged) -> dict[str, np.ndarray]:
    """Add inverted lists: for each centroid that the shard uses, the chunks that hold it."""
    pairs = np.empty((int(codes.offsets[-1]), 2), "<u4")  # Sorted in place: a full shard has millions.
    pairs[:, 0], pairs[:, 1] = (
        np.repeat(np.arange(len(codes), dtype=np.uint32), codes.lengths),
        codes["centroids"],
    )
    keys = pairs.view("<u8").ravel()
    keys.sort()
    distinct = _changes(keys)
    chunks, centroids = pairs[:, 0][distinct], pairs[:, 1][distinct]
    starts = np.flatnonzero(_changes(centroids))
    return {
        **codes.columns,
        "offsets": codes.offsets,
        **{name: _narrowest(codes[name]) for name in ("centroids", "places") if name in codes.columns},
        "list_centroids": _narrowest(centroids[starts]),
        "list_offsets": np.append(starts, len(chunks)).astype(np.uint32),
        "list_chunks": _narrowest(chunks),
    }


def from_arrays(arrays: dict[str, np.ndarray]) -> Ragged:
    return Ragged(arrays["offsets"], {name: arrays[name] for name in (*COLUMNS, "places") if name in arrays})


def _scales(codes: Ragged) -> np.ndarray:
    return (codes["scales"].astype(np.uint32) << 16).view(np.float32)


def errors(codes: Ragged, bits: int) -> np.ndarray:
    """About each vector's squared distance from its centroid."""
    width = codes["residuals"].shape[1] * 8 // bits
    return np.square(_scales(codes), dtype=np.float64) * (residual_gain(width) ** 2 * width)


def decompress(codes: Ragged, codebook: Codebook) -> np.ndarray:
    """float32 [vectors, dimensions], in the model's own basis."""
    count, size = codes["residuals"].shape
    bits = size * 8 // codebook.width
    blocks = codes["residuals"].reshape(count, codebook.width // BLOCK, 1, BLOCK * bits // 8)
    levels = (blocks >> np.arange(0, 8, bits, dtype=np.uint8)[:, None]) & ((1 << bits) - 1)
    values = residual_levels(bits, codebook.width)[levels.reshape(count, codebook.width)]
    stored = codebook.vectors(codes["centroids"]) + values * _scales(codes)[:, None]
    return stored @ codebook.query_basis.T + codebook.mean
