"""Which centroids a query is scored against: all of them, or in a large codebook the likely ones."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from lateshard.indexing.core.native import address_table, kernel, pointer, view
from lateshard.indexing.core.vectors import NO_TOKEN
from lateshard.indexing.modes.maxsim import layout
from lateshard.indexing.modes.maxsim.codebook import Codebook
from lateshard.indexing.modes.maxsim.directory import Directory, addresses_of
from lateshard.indexing.modes.maxsim.query import PackedQuery
from lateshard.indexing.modes.maxsim.table import Table, best_rows, rows_by_centroid, score_rows

COMMON = 128
"""A token with more centroids than this is no rare word, and parents lead to those that a query needs."""
_NO_TOKENS = np.zeros(0, np.int64)


class Router:
    def __init__(
        self, codebook: Codebook, directories: Sequence[tuple[int, Directory]], numbers: int, longest: float
    ) -> None:
        """Each directory comes with what it adds to its centroids' numbers, which then are all under `numbers`.

        No chunk that is found by its centroids has a vector over `longest`.
        """
        self._parts = parts = [directory for _, directory in directories]
        self._numbers = numbers
        self.directories = address_table(
            [each.row(first) for first, each in directories], layout.TOKEN_ENTRIES + 1
        )
        self._sizes = np.sum([part.sizes for part in parts], axis=0)
        self._count, self._with_tokens = sum(map(len, parts)), sum(part.with_tokens for part in parts)

        strides = [
            max(round(len(part.sampled_lengths) * self._count / len(part) / 1024), 1) for part in parts
        ]
        lengths, scales = (
            np.concatenate(
                [getattr(part, name)[::stride] for part, stride in zip(parts, strides, strict=True)]
            )
            for name in ("sampled_lengths", "sampled_scales")
        )
        greatest = (longest + float(np.linalg.norm(codebook.mean))) * codebook.stretch
        self.radius = min(float(np.quantile(lengths, 0.99)), greatest)
        """A norm that nearly all those chunks' centroids keep within."""
        # Longer centroids would be every query's best. A row's scale is nearly in proportion to its length.
        self.greatest_scale = greatest / max(float(np.median(lengths / scales)), 1)
        # Parents are all made as long as the radius. One of unlike children is short, and would lose to any other.
        scales = codebook.parent_scales * self.radius / np.maximum(codebook.parent_lengths, 1e-15)
        self._parents = addresses_of(codebook.parents), scales.astype(np.float32)

    def __len__(self) -> int:
        return self._count

    def table(self, query: PackedQuery, token_ids: np.ndarray | None, wanted: int) -> Table:
        """With rows for about `wanted` centroids, and for those of the query's own tokens.

        A rare word's centroid is like no other, so its parent may not lead to it. Only its token id is sure to,
        so every centroid is scored that has none, or if the query has none.
        """
        if token_ids is None or 2 * wanted >= self._with_tokens:
            opened, token_ids = np.ones(len(self._sizes), bool), _NO_TOKENS
        else:
            opened = _best_parents(score_rows(query, *self._parents), self._sizes, wanted)
        scored, addresses, scales, is_scored = _choose(
            self.directories, opened, token_ids, COMMON, self._numbers
        )
        rows = score_rows(query, addresses, np.minimum(scales, self.greatest_scale))
        return Table(rows, scored, is_scored, rows_by_centroid(scored, self._numbers))


@kernel
def _best_parents(rows: np.ndarray, sizes: np.ndarray, wanted: int) -> np.ndarray:
    """Each query vector's best, until they have `wanted` children."""
    depth = wanted * len(sizes) // (24 * sizes.sum()) + 1
    opened, _ = best_rows(rows, depth)
    while (opened * sizes).sum() < wanted and depth < len(sizes):
        depth += depth // 5 + 1
        opened, _ = best_rows(rows, depth)
    return opened


@kernel
def token_entries(directory: np.ndarray, token: int) -> Any:
    tokens = view(directory[layout.TOKENS], directory[layout.ENTRIES], np.int64)
    entries = view(directory[layout.TOKEN_ENTRIES], directory[layout.ENTRIES], np.int64)
    return entries[np.searchsorted(tokens, token) : np.searchsorted(tokens, token, "right")]


@kernel
def _choose(
    directories: np.ndarray, opened: np.ndarray, token_ids: np.ndarray, common: int, numbers: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The children of some parents and the centroids of some tokens: their numbers, addresses and scales, and a
    table's `is_scored`."""
    parents, tokens, most = np.flatnonzero(opened), np.unique(token_ids), 0
    counts = np.zeros(len(tokens), np.int64)
    for directory in directories:
        for at, token in enumerate(tokens):
            counts[at] += len(token_entries(directory, token))
    tokens = np.unique(np.append(tokens[counts <= common], NO_TOKEN))
    for directory in directories:
        starts = pointer(directory[layout.PARENT_STARTS], np.int64)
        for parent in parents:
            most += starts[parent + 1] - starts[parent]
        for token in tokens:
            most += len(token_entries(directory, token))

    scored, addresses, scales = np.empty(most, np.int64), np.empty(most, np.int64), np.empty(most, np.float32)
    is_scored, count = np.zeros(numbers // 64 + 1, np.uint64), 0
    for directory in directories:
        starts, entries, listed = (
            pointer(directory[layout.PARENT_STARTS], np.int64),
            np.empty(most, np.int64),
            0,
        )
        for parent in parents:
            for entry in range(starts[parent], starts[parent + 1]):
                entries[listed] = entry
                listed += 1
        for token in tokens:
            own = token_entries(directory, token)
            entries[listed : listed + len(own)] = own
            listed += len(own)

        first, own_numbers = directory[layout.FIRST_NUMBER], pointer(directory[layout.NUMBERS], np.int64)
        own_addresses = pointer(directory[layout.ADDRESSES], np.int64)
        own_scales = pointer(directory[layout.ENTRY_SCALES], np.float32)
        for entry in entries[:listed]:
            number = np.uint64(first + own_numbers[entry])
            word, bit = number >> np.uint64(6), np.uint64(1) << (number & np.uint64(63))
            if not is_scored[word] & bit:
                scored[count], addresses[count], scales[count] = (
                    number,
                    own_addresses[entry],
                    own_scales[entry],
                )
                is_scored[word] |= bit
                count += 1
    return scored[:count], addresses[:count], scales[:count], is_scored
