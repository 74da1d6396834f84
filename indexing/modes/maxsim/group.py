"""The shards that share a codebook, and so share each query's work on centroids.

What takes time in proportion to a shard's size is kept in a `ShardSet`, which serves every version that holds those
shards. So opening the next version costs little more than reading what it changed.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from lateshard.indexing.core.native import address_table, keep_freed_memory
from lateshard.indexing.core.ragged import Arrays, offsets_of, spread
from lateshard.indexing.modes.maxsim import layout
from lateshard.indexing.modes.maxsim.codebook import Codebook
from lateshard.indexing.modes.maxsim.codes import Added
from lateshard.indexing.modes.maxsim.directory import Directory
from lateshard.indexing.modes.maxsim.fixed_point import ROW_ZERO, blend_weight, residual_levels
from lateshard.indexing.modes.maxsim.lists import RANGE
from lateshard.indexing.modes.maxsim.query import PackedQuery
from lateshard.indexing.modes.maxsim.rescoring import score_chunks
from lateshard.indexing.modes.maxsim.routing import Router
from lateshard.indexing.modes.scorer import Selection

_LIST_ARRAYS = ("keys", "offsets", "postings")
_LONG = 1.05
"""A chunk is long if its longest vector is this many times that of the median chunk."""


class ShardCodes:
    def __init__(self, arrays: Arrays, added: Added | None) -> None:
        self.arrays = arrays
        self.added = added

    @cached_property
    def holds(self) -> np.ndarray:
        """Whether each chunk has vectors."""
        return np.diff(self.arrays["offsets"]) > 0

    @cached_property
    def facts(self) -> tuple[int, int, int, int, float, float]:
        """Its chunks, those with vectors, and its vectors. Then how many chunks' longest vectors have known lengths,
        their median, and the greatest of all."""
        longest = self.arrays["longest"]
        known = longest[(longest > 0) & (longest < np.inf)]
        counts = len(longest), int(np.count_nonzero(self.holds)), len(self.arrays["scales"]), len(known)
        return *counts, float(np.median(known)) if len(known) else 0.0, float(longest.max())

    @cached_property
    def row(self) -> np.ndarray:
        """That of a table of shards, from OFFSETS on."""
        added: tuple[Any, Any] = (
            (self.added.centroids.rows, self.added.centroids.scales) if self.added else (0, 0)
        )
        codes, own = (
            self.arrays["centroids"],
            (self.arrays[name] for name in ("offsets", "scales", "residuals")),
        )
        return address_table([[*own, *added, codes, codes.itemsize]], layout.CODES + 2 - layout.OFFSETS)[0]


class ShardSet:
    """Shards that share inverted lists, each with its place in those. The lists may have had more."""

    def __init__(
        self, codebook: Codebook, lists: Arrays, shards: Sequence[ShardCodes], places: Sequence[int]
    ) -> None:
        self.lists = lists
        self.shards = shards
        self.added_starts = lists["added_starts"][[*places]]
        self._ranges = lists["ranges"][[*places]], np.diff(lists["ranges"])[[*places]]
        pairs = zip(self.added_starts.tolist(), shards, strict=True)
        added = [(first, shard.added.centroids) for first, shard in pairs if shard.added]
        self.directory = Directory(added, len(codebook.parents)) if added else None

    def range_chunks(self, first_chunks: np.ndarray) -> np.ndarray:
        """Given where each shard starts in a version."""
        (starts, counts), chunks = self._ranges, np.full(self.lists["ranges"][-1], -1, np.int64)
        chunks[spread(starts, counts)] = first_chunks.repeat(counts) + RANGE * spread(0 * starts, counts)
        return chunks


class PlacedSet(NamedTuple):
    shards: ShardSet
    first_chunks: np.ndarray
    """Where each of them starts in the version."""


class ShardGroup:
    def __init__(
        self, codebook: Codebook, placed: Sequence[PlacedSet], all_chunks: int, pool: int = 1
    ) -> None:
        """`all_chunks` counts the whole snapshot's, and `pool` is its setting."""
        keep_freed_memory()
        self.codebook = codebook
        self.all_chunks = all_chunks
        self.pool = pool
        self._sets = sets = [each.shards for each in placed]
        shifts = offsets_of([each.lists["added_starts"][-1] for each in sets]).tolist()
        ranges = [each.range_chunks(firsts) for each, firsts in placed]
        rows: list[list[Any]] = [
            [shift, len(each.lists["keys"]), *(each.lists[name] for name in _LIST_ARRAYS), first]
            for each, shift, first in zip(
                sets, shifts, offsets_of([*map(len, ranges)]).tolist(), strict=False
            )
        ]
        self.lists = layout.Lists(
            address_table(rows, layout.FIRST_RANGE + 1), len(codebook), np.concatenate(ranges)
        )

        firsts = np.concatenate([each.first_chunks for each in placed])
        order, shards = firsts.argsort(), [shard for each in sets for shard in each.shards]
        self.shards, firsts = [shards[at] for at in order], firsts[order]
        sizes, held, vectors, known, medians, greatest = np.array([shard.facts for shard in self.shards]).T
        own_shifts = np.concatenate(
            [shift + each.added_starts for each, shift in zip(sets, shifts, strict=False)]
        )
        columns = (
            firsts,
            firsts + sizes.astype(np.int64),
            own_shifts[order],
            [shard.row for shard in self.shards],
        )
        self.shard_table = np.column_stack(columns)
        self.chunks = int(held.sum())
        """How many have vectors."""
        self.vectors = int(vectors.sum())

        usual = np.quantile(medians, 0.5, weights=known, method="inverted_cdf") if known.any() else np.inf
        limit = min(_LONG * float(usual), float(np.finfo(np.float32).max))
        long = [
            firsts[at] + np.flatnonzero(self.shards[at].arrays["longest"] > limit)
            for at in np.flatnonzero(greatest > limit)
        ]
        self.long = np.concatenate([np.zeros(0, np.int64), *long])
        """A long vector beats its centroid's score in every direction, which no rough score can foresee."""

        added = [
            (len(codebook) + shift, each.directory)
            for each, shift in zip(sets, shifts, strict=False)
            if each.directory
        ]
        self.router = Router(codebook, [(0, codebook.directory), *added], len(codebook) + shifts[-1], limit)

        bits = shards[0].arrays["residuals"].shape[1] * 8 // codebook.width
        self._levels = np.resize(residual_levels(bits, codebook.width) + ROW_ZERO, 32).astype(np.uint8)
        row: list[Any] = [
            codebook.width,
            len(codebook),
            codebook.centroids,
            codebook.scales,
            bits,
            self._levels,
        ]
        self.book = address_table([[*row, blend_weight(codebook.width)]], layout.BLEND_WEIGHT + 1)[0]

    @cached_property
    def holds(self) -> np.ndarray:
        """A bool for each of the snapshot's chunks: whether it has vectors here."""
        holds = np.zeros(self.all_chunks, bool)
        for shard, (first, end) in zip(self.shards, self.shard_table[:, : layout.SHIFT], strict=True):
            holds[first:end] = shard.holds
        return holds

    @cached_property
    def routed(self) -> Selection | None:
        """The chunks that have vectors here and are not long, or None if that is all of them."""
        if self.chunks == self.all_chunks and not len(self.long):
            return None
        routed = self.holds.copy()
        routed[self.long] = False
        return Selection(routed)

    def vector_counts(self, chunks: np.ndarray) -> np.ndarray:
        return layout.vector_counts(self.shard_table, chunks)

    def score(self, query: PackedQuery, chunks: np.ndarray) -> np.ndarray:
        """They must all have vectors here."""
        return score_chunks(self.book, self.shard_table, query, chunks)
