"""Vectors that lie far from their centroids, such as those of a word that the codebook never saw.

No centroid leads a search to them, so the newest are compared with every query.
"""

import numpy as np

from lateshard.indexing.maxsim import codes
from lateshard.indexing.maxsim.codebook import Codebook
from lateshard.indexing.maxsim.fixed_point import BLOCK
from lateshard.indexing.maxsim.integers import to_rows
from lateshard.indexing.maxsim.layout import Shard
from lateshard.indexing.maxsim.query import Query
from lateshard.indexing.maxsim.table import Table, score_rows
from lateshard.indexing.ragged import Ragged

_MOST = 512
_NEWEST_VECTORS = 1 << 20
"""Only so many are looked at, so that opening a version does not read a whole index."""
_FAR = 0.65
"""A stray's squared distance from its centroid, as a share of the codebook's squared radius."""
_MATCH = 192
"""In the table's steps: half of the similarity of a perfect match."""
_MOST_MATCHED = 32


class Strays:
    def __init__(self, codebook: Codebook, shards: list[Shard], bits: int) -> None:
        chunks, vectors = [np.zeros(0, np.int64)], [np.zeros((0, codebook.dimensions), np.float32)]
        room, unseen = _MOST, _NEWEST_VECTORS
        for first, arrays in reversed(shards):
            start = max(len(arrays["scales"]) - unseen, 0)
            newest = Ragged(np.zeros(1, np.int64), {name: arrays[name][start:] for name in codes.COLUMNS})
            far = np.flatnonzero(codes.errors(newest, bits) > _FAR * codebook.radius**2)[-room:]
            chunks.append(first + arrays["offsets"].searchsorted(start + far, "right") - 1)
            columns = {name: values[far] for name, values in newest.columns.items()}
            vectors.append(codes.decompress(Ragged(newest.offsets, columns), codebook))
            room, unseen = room - len(far), unseen - len(newest["scales"])
            if not room or not unseen:
                break
        self._chunks = np.concatenate(chunks)
        self._numbers = np.arange(len(self._chunks))
        self._rows, self._scales = to_rows((np.concatenate(vectors) - codebook.mean) @ codebook.basis)

    def matched(self, query: Query) -> np.ndarray:
        """The chunks that hold a stray which is close to one of the query's vectors."""
        if not len(self._chunks):
            return self._chunks
        rows = np.empty((len(query.packed), len(self._chunks), BLOCK), np.uint8)
        table = Table(rows, np.zeros(0, np.int32), np.zeros(1, np.int64))
        addresses = self._rows.ctypes.data, self._scales.ctypes.data
        score_rows(query, table, self._rows.shape[1], *addresses, self._numbers)
        if rows.max() < _MATCH:
            return self._chunks[:0]
        peaks = rows.max(axis=(0, 2))
        best = peaks.argsort(kind="stable")[-_MOST_MATCHED:]
        return np.unique(self._chunks[best[peaks[best] >= _MATCH]])
