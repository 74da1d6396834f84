"""The score table: one query's scores against centroids, a byte for each query vector.

A row is 32 bytes, so a chunk's rough score costs one load and one maximum for each of its vectors. Rows are
made on demand. Until a centroid has its own, its parent's row stands in.
"""

from typing import Any, NamedTuple

import numpy as np

from lateshard.indexing.maxsim import lanes
from lateshard.indexing.maxsim.codebook import Codebook
from lateshard.indexing.maxsim.fixed_point import BLOCK
from lateshard.indexing.maxsim.layout import CENTROID_SCALES, CENTROIDS, PARENT_COUNT, WIDTH, number_at
from lateshard.indexing.maxsim.query import Query, block_products
from lateshard.indexing.native import kernel, pointer, prefetch


class Table(NamedTuple):
    rows: np.ndarray  # uint8 [blocks, parents + centroids, 32]
    row_of: np.ndarray  # int32 [centroids]: below the number of parents until the centroid has its own
    used: np.ndarray  # int64 [1]: how many rows are taken


@kernel
def score_rows(query: Query, table: Table, width: int, rows: int, scales: int, numbers: np.ndarray) -> None:
    """Score some of the stored rows at an address into the table's next free rows."""
    for block in range(len(query.packed)):
        packed = query.packed.ctypes.data + block * BLOCK * width
        starts, factors = query.starts.ctypes.data + block * 128, query.factors.ctypes.data + block * 128
        out = table.rows.ctypes.data + (block * table.rows.shape[1] + table.used[0]) * BLOCK
        for at in range(len(numbers)):
            ahead = rows + numbers[min(at + 4, len(numbers) - 1)] * width
            prefetch(ahead)
            prefetch(ahead + 64)
            row, scale = rows + numbers[at] * width, pointer(scales, np.float32)[numbers[at]]
            a, b, c, d = block_products(packed, starts, width, row, scale)
            lanes.store_bytes(out + at * BLOCK, lanes.to_bytes(a, b, c, d, factors))
    table.used[0] += len(numbers)


@kernel
def score_centroids(book: np.ndarray, query: Query, table: Table, centroids: np.ndarray) -> None:
    """Give each of these centroids a row of its own, unless it has one. The array is overwritten."""
    count, parents, used = 0, book[PARENT_COUNT], table.used[0]
    for centroid in centroids:
        row = table.row_of[np.uint32(centroid)]
        missing = row < parents
        table.row_of[np.uint32(centroid)] = row + missing * (used + count - row)
        centroids[np.uint32(count)] = centroid
        count += missing
    score_rows(query, table, book[WIDTH], book[CENTROIDS], book[CENTROID_SCALES], centroids[:count])


@kernel
def score_codes(
    book: np.ndarray, query: Query, table: Table, codes: int, size: int, length: int, scratch: np.ndarray
) -> None:
    """The same, for the centroids of a chunk's codes."""
    for start in range(0, length, len(scratch)):
        run = min(len(scratch), length - start)
        for at in range(run):
            scratch[at] = number_at(codes, size, start + at)
        score_centroids(book, query, table, scratch[:run])


def new_table(codebook: Codebook, query: Query) -> Table:
    """A table with room for every row. The parents' rows come first, and only routing fills them."""
    parents = len(codebook.parents)
    rows = np.empty((len(query.packed), parents + len(codebook), BLOCK), np.uint8)
    return Table(rows, codebook.parent_of.astype(np.int32), np.array([parents]))


@kernel
def rows_address(table: Table, block: int) -> Any:
    return np.int64(table.rows.ctypes.data) + block * table.rows.shape[1] * BLOCK


@kernel
def best_bytes(table: Table, block: int, codes: int, size: int, count: int) -> Any:
    """For each query vector, its best score among the centroids of a chunk's `count` codes."""
    rows, row_of = rows_address(table, block), pointer(table.row_of.ctypes.data, np.uint32)
    best = lanes.same_bytes(0)
    for at in range(count):
        best = lanes.larger(
            best, lanes.load_bytes(rows + np.int64(row_of[number_at(codes, size, at)]) * BLOCK)
        )
    return best
