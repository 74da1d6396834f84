"""Seismic on the vectors in a folder, over a sweep of its settings. Its indexes are kept in that folder."""

import json
import sys
from itertools import product
from pathlib import Path

import numpy as np
from scipy import sparse
from seismic import SeismicIndexRaw

from benchmarks.common import time_queries

POSTINGS = (600, 1500)
QUERY_CUTS = (4, 6, 9, 14, 25)
HEAP_FACTORS = (0.9, 0.8, 0.6)


def load(folder: Path, postings: int) -> SeismicIndexRaw:
    saved = folder / f"seismic-{postings}"
    if not saved.exists():
        passages = sparse.load_npz(folder / "passages.npz")
        source = folder / "seismic.bin"
        with source.open("wb") as file:
            file.write(np.uint32(passages.shape[0]))
            for start, end in zip(passages.indptr, passages.indptr[1:], strict=False):
                file.write(np.uint32(end - start))
                file.write(passages.indices[start:end].astype(np.uint32))
                file.write(passages.data[start:end].astype(np.float32))
        SeismicIndexRaw.build(str(source), n_postings=postings).save(str(saved))
        source.unlink()
    return SeismicIndexRaw.load(str(saved))


def sweep(index: SeismicIndexRaw, queries: list, cut: int, factor: float) -> dict:
    answers, seconds = time_queries(lambda query: index.search(*query, 10, cut, factor, 0, True), queries, 2)
    return {"seconds": seconds, "found": [[passage for _, passage in hits] for hits in answers]}


def main(folder: Path) -> None:
    rows = sparse.csr_matrix(sparse.load_npz(folder / "queries.npz"))
    queries = [(row.indices.astype(np.int32), row.data.astype(np.float32)) for row in rows]
    results = {}
    for postings in POSTINGS:
        index = load(folder, postings)
        for cut, factor in product(QUERY_CUTS, HEAP_FACTORS):
            setting = f"n_postings={postings}, query_cut={cut}, heap_factor={factor}"
            results[setting] = sweep(index, queries, cut, factor)
    print(json.dumps(results))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
