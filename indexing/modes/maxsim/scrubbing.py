"""Takes out of a codebook what it has learnt from documents that are gone.

A rare token's centroid may be a single document's vector, under that token's id. Centroids keep their numbers, so
one that no stored vector uses is overwritten with noise of a usual length, which no search is drawn to.
"""

from dataclasses import replace
from itertools import chain

import numpy as np

from lateshard.indexing.modes.maxsim.codebook import Codebook
from lateshard.indexing.modes.maxsim.codes import NUMBER_BITS
from lateshard.indexing.modes.maxsim.fixed_point import from_rows
from lateshard.indexing.modes.maxsim.integers import to_rows
from lateshard.indexing.modes.maxsim.listing import NAME
from lateshard.indexing.modes.maxsim.mode import ADDED
from lateshard.indexing.modes.mode import VersionFiles

SCRUBBED = np.iinfo(np.int64).max
"""In place of a token id."""
_MEASURED = 1024


def scrubbed(version: VersionFiles, name: str) -> Codebook | None:
    """None where nothing is left to take out."""
    codebook = version.codebook(name)
    used, parents = _used(version, name, codebook)
    if (used | (codebook.tokens == SCRUBBED)).all():
        return None
    spare = {
        ("centroids", "scales"): ~used,
        ("parents", "parent_scales"): ~parents,
        ("subcentroids", "subcentroid_scales"): ~used.repeat(np.diff(codebook.subcentroid_offsets)),
    }
    arrays = {"tokens": np.where(used, codebook.tokens, SCRUBBED)}
    for (rows, scales), wanted in spare.items():
        arrays[rows], arrays[scales] = _with_noise(getattr(codebook, rows), getattr(codebook, scales), wanted)
    return replace(codebook, **arrays)


def _used(version: VersionFiles, name: str, codebook: Codebook) -> tuple[np.ndarray, np.ndarray]:
    """A bool for each centroid, and for each parent. Lists tell it in a tenth of the bytes of their shards."""
    used, parents = np.zeros(len(codebook), bool), np.zeros(len(codebook.parents), bool)
    own = [
        pair for pair in zip(version.manifest.shards, version.shards, strict=True) if pair[0].codebook == name
    ]
    files = {ref.lists[NAME].file for ref, _ in own if NAME in ref.lists}
    unlisted = (
        shard.part(NAME)["centroids"].astype(np.uint32) for ref, shard in own if NAME not in ref.lists
    )
    for numbers in chain(
        (version.arrays(file)["keys"] >> 8 for file in files),
        (codes % (1 << NUMBER_BITS) for codes in unlisted),
    ):
        used[numbers[numbers < len(used)]] = True
    parents[codebook.parent_of[used]] = True
    for ref, shard in own:
        if ADDED in ref.files:
            parents[shard.part(ADDED)["parent_of"]] = True
    return used, parents


def _with_noise(rows: np.ndarray, scales: np.ndarray, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    rows, scales = rows.copy(), scales.copy()
    if wanted.any():
        some = slice(None, None, len(rows) // _MEASURED + 1)
        noise = np.random.default_rng(0).standard_normal((int(wanted.sum()), rows.shape[1]), np.float32)
        rows[wanted], scales[wanted] = to_rows(noise * from_rows(rows[some], scales[some]).std())
    return rows, scales
