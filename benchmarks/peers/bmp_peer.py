"""BMP on the vectors in a folder, over a sweep of its settings. Its indexes are kept in that folder."""

import json
import sys
from pathlib import Path

import numpy as np
from bmp import Indexer, Searcher
from scipy import sparse

from benchmarks.common import time_queries

BLOCK_SIZES = (8, 16)
ALPHAS = (1.0, 0.9)


def as_dicts(rows: sparse.csr_array, values: np.ndarray) -> list[dict]:
    bounds = zip(rows.indptr, rows.indptr[1:], strict=False)
    return [
        dict(zip(map(str, rows.indices[a:b].tolist()), values[a:b].tolist(), strict=True)) for a, b in bounds
    ]


def load(folder: Path, block_size: int) -> Searcher:
    path = folder / f"bmp-{block_size}.bmp"
    if not path.exists():
        passages = sparse.load_npz(folder / "passages.npz")
        # BMP keeps one byte for a weight: use its whole range.
        passages.data = np.rint(passages.data * (255 / passages.data.max()))
        passages.eliminate_zeros()
        indexer = Indexer(str(path), bsize=block_size, compress_range=False)
        for number, vector in enumerate(as_dicts(passages, passages.data.astype(int))):
            indexer.add_document(str(number), vector)
        indexer.finish()
    return Searcher(str(path))


def sweep(searcher: Searcher, queries: list[dict], alpha: float) -> dict:
    answers, seconds = time_queries(lambda query: searcher.search(query, 10, alpha, 1.0), queries, 2)
    return {"seconds": seconds, "found": [list(map(int, ids)) for ids, _ in answers]}


def main(folder: Path) -> None:
    rows = sparse.load_npz(folder / "queries.npz")
    queries = as_dicts(rows, rows.data)
    results = {}
    for block_size in BLOCK_SIZES:
        searcher = load(folder, block_size)
        for alpha in ALPHAS:
            results[f"bsize={block_size}, alpha={alpha}"] = sweep(searcher, queries, alpha)
    print(json.dumps(results))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
