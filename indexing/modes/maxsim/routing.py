"""Which centroids a query is scored against: all of them, or in a large codebook the likely ones."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from lateshard.indexing.core.native import kernel
from lateshard.indexing.core.vectors import NO_TOKEN
from lateshard.indexing.modes.maxsim.centroids import Centroids
from lateshard.indexing.modes.maxsim.codebook import Codebook
from lateshard.indexing.modes.maxsim.query import PackedQuery
from lateshard.indexing.modes.maxsim.table import Table, best_rows, score_rows

_SAMPLED = 1024


def _addresses(rows: np.ndarray) -> np.ndarray:
    return rows.ctypes.data + rows.shape[1] * np.arange(len(rows))


class Router:
    """A group's centroids under one numbering: the codebook's, and then those that each shard has added."""

    def __init__(self, codebook: Codebook, added: Sequence[Centroids], longest: float) -> None:
        """No chunk that is found by its centroids has a vector over `longest`."""
        self._codebook = codebook
        self._parts = parts = [codebook.trained, *added]
        self.addresses = np.concatenate([_addresses(part.rows) for part in parts])
        self.scales = np.concatenate([part.scales for part in parts])
        self._all = np.arange(len(self.scales), dtype=np.int32)
        self._with_tokens = sum(np.count_nonzero(part.tokens != NO_TOKEN) for part in parts)

        some = Centroids.concat([part.take(slice(None, None, len(self) // _SAMPLED + 1)) for part in parts])
        lengths = np.linalg.norm(some.vectors(), axis=1)
        greatest = (longest + float(np.linalg.norm(codebook.mean))) * codebook.stretch
        self.radius = min(float(np.quantile(lengths, 0.99)), greatest)
        """A norm that nearly all those chunks' centroids keep within."""
        # Longer centroids would be every query's best. A row's scale is nearly in proportion to its length.
        most = greatest / max(float(np.median(lengths / some.scales)), 1)
        self._table_scales = np.minimum(self.scales, min(most, float(self.scales.max())))

    def __len__(self) -> int:
        return len(self._all)

    def table(self, query: PackedQuery, token_ids: np.ndarray | None, wanted: int) -> Table:
        """With rows for about `wanted` centroids, those of the query's own tokens among them.

        A rare word's centroid is like no other, so its parent may not lead to it. Only its token id is sure to,
        so every centroid is scored that has none, or if the query has none.
        """
        if token_ids is None or 2 * wanted >= self._with_tokens:
            scored = row_of = self._all
        else:
            parents = score_rows(query, *self._parents)
            scored, row_of = _choose(parents, *self._children, *self.by_token, token_ids, wanted)
        return Table(score_rows(query, self.addresses, self._table_scales, scored), scored, row_of)

    @cached_property
    def _parents(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """All as long as the radius. A parent of unlike children is short, and would lose to any other."""
        codebook = self._codebook
        scales = codebook.parent_scales * self.radius / np.maximum(codebook.parent_lengths, 1e-15)
        return _addresses(codebook.parents), scales, np.arange(len(scales), dtype=np.int32)

    @cached_property
    def _children(self) -> tuple[np.ndarray, np.ndarray]:
        """Each centroid's parent, and how many each parent has."""
        parent_of = np.concatenate([part.parent_of for part in self._parts])
        return parent_of, np.bincount(parent_of, minlength=len(self._codebook.parents))

    @cached_property
    def by_token(self) -> tuple[np.ndarray, np.ndarray]:
        """Token ids, ascending, and the centroid of each."""
        tokens = np.concatenate([part.tokens for part in self._parts])
        order = tokens.argsort()
        return tokens[order], order


@kernel
def _choose(
    parents: np.ndarray,
    parent_of: np.ndarray,
    sizes: np.ndarray,
    tokens: np.ndarray,
    by_token: np.ndarray,
    token_ids: np.ndarray,
    wanted: int,
) -> tuple[np.ndarray, np.ndarray]:
    """A table's `scored` and `row_of`: the children of each query vector's best parents, and its token's own."""
    depth = wanted * len(sizes) // (8 * len(parent_of)) + 1
    opened, _ = best_rows(parents, depth)
    while (opened * sizes).sum() < wanted and depth < len(sizes):
        depth += depth // 3 + 1
        opened, _ = best_rows(parents, depth)

    chosen = np.empty(len(parent_of), np.bool_)
    for centroid in range(len(chosen)):
        chosen[centroid] = opened[parent_of[centroid]]
    for token in np.append(token_ids, NO_TOKEN):
        for at in range(np.searchsorted(tokens, token), np.searchsorted(tokens, token, "right")):
            chosen[by_token[at]] = True

    count, row = np.count_nonzero(chosen), 0
    scored, row_of = np.empty(count + 1, np.int32), np.empty(len(chosen), np.int32)
    for centroid in range(len(chosen)):
        scored[np.uint32(row)] = centroid
        row_of[centroid] = row if chosen[centroid] else count
        row += chosen[centroid]
    return scored[:count], row_of
