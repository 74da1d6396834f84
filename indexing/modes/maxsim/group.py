"""The shards that share a codebook, and so share each query's work on centroids."""

import numpy as np

from lateshard.indexing.core.native import address_table
from lateshard.indexing.core.ragged import offsets_of
from lateshard.indexing.modes.maxsim import layout
from lateshard.indexing.modes.maxsim.codebook import Codebook
from lateshard.indexing.modes.maxsim.fixed_point import ROW_ZERO, blend_weight, residual_levels
from lateshard.indexing.modes.maxsim.lists import Lists
from lateshard.indexing.modes.maxsim.query import PackedQuery
from lateshard.indexing.modes.maxsim.rescoring import score_chunks
from lateshard.indexing.modes.maxsim.routing import Router

_LONG = 1.05
"""A chunk is long if its longest vector is this many times that of the median chunk."""


class ShardGroup:
    def __init__(self, codebook: Codebook, shards: list[layout.ShardCodes], chunks: int) -> None:
        """`chunks` counts the whole snapshot's."""
        self.codebook = codebook
        self.shards = shards
        self.holds, longest = np.zeros(chunks, bool), np.zeros(chunks, np.float32)
        for shard in shards:
            self.holds[shard.first : shard.end] = np.diff(shard.arrays["offsets"]) > 0
            longest[shard.first : shard.end] = shard.arrays["longest"]
        self.chunks = int(np.count_nonzero(self.holds))
        self.mean_length = sum(len(shard.arrays["scales"]) for shard in shards) / self.chunks

        known = longest[(longest > 0) & (longest < np.inf)]
        limit = _LONG * float(np.median(known)) if len(known) else float(np.finfo(np.float32).max)
        self.long = np.flatnonzero(longest > limit)
        """A long vector beats its centroid's score in every direction, which no rough score can foresee."""
        self.routed = self.holds & (longest <= limit)
        """The other chunks that have vectors."""

        self.router = Router(codebook, [shard.added.centroids for shard in shards if shard.added], limit)
        shifts = offsets_of([len(shard.added.centroids) if shard.added else 0 for shard in shards]).tolist()
        self.shard_table = layout.shard_table(shards, shifts[:-1])
        self.lists = Lists(shards, shifts[:-1], len(codebook), len(self.router))

        bits = shards[0].arrays["residuals"].shape[1] * 8 // codebook.width
        self._levels = np.resize(residual_levels(bits, codebook.width) + ROW_ZERO, 32).astype(np.uint8)
        row: list = [
            codebook.width,
            len(codebook),
            self.router.addresses,
            self.router.scales,
            bits,
            self._levels,
            blend_weight(codebook.width),
        ]
        self.book = address_table([row], len(row))[0]

    def score(self, query: PackedQuery, chunks: np.ndarray) -> np.ndarray:
        return score_chunks(self.book, self.shard_table, query, chunks)
