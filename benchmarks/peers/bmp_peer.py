"""BMP on the passages in a folder. Its indexes are kept there. It is run as `seismic_peer` is."""

import json
import sys
from functools import lru_cache
from pathlib import Path

import numpy as np
from bmp import Indexer, Searcher
from scipy import sparse

from benchmarks.common import time_queries


def as_dicts(rows: sparse.csr_array, values: np.ndarray) -> list[dict]:
    bounds = zip(rows.indptr, rows.indptr[1:], strict=False)
    return [
        dict(zip(map(str, rows.indices[a:b].tolist()), values[a:b].tolist(), strict=True)) for a, b in bounds
    ]


@lru_cache(maxsize=1)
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


def run(folder: Path, queries: list[dict], passes: int, bsize: int, alpha: float, beta: float) -> dict:
    searcher = load(folder, bsize)
    answers, seconds = time_queries(lambda query: searcher.search(query, 10, alpha, beta), queries, passes)
    return {"seconds": seconds, "found": [list(map(int, ids)) for ids, _ in answers]}


def main(folder: str, queries_file: str, passes: str, settings: str) -> None:
    rows = sparse.load_npz(queries_file)
    queries = as_dicts(rows, rows.data)
    print(json.dumps([run(Path(folder), queries, int(passes), **each) for each in json.loads(settings)]))


if __name__ == "__main__":
    main(*sys.argv[1:])
