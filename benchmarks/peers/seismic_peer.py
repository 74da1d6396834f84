"""Seismic on the passages in a folder. Its indexes are kept there.

Arguments: the folder, the queries' file, and a JSON list of settings, each an object that names them all.
Prints the seconds a query and the hits for each setting.
"""

import json
import sys
from functools import lru_cache
from pathlib import Path

import numpy as np
from scipy import sparse
from seismic import SeismicIndexRaw

from benchmarks.common import time_queries


@lru_cache(maxsize=1)
def load(folder: Path, **build: float) -> SeismicIndexRaw:
    saved = folder / "-".join(["seismic", *map(str, build.values())])
    if not saved.exists():
        passages = sparse.load_npz(folder / "passages.npz")
        source = folder / "seismic.bin"
        with source.open("wb") as file:
            file.write(np.uint32(passages.shape[0]))
            for start, end in zip(passages.indptr, passages.indptr[1:], strict=False):
                file.write(np.uint32(end - start))
                file.write(passages.indices[start:end].astype(np.uint32))
                file.write(passages.data[start:end].astype(np.float32))
        del passages
        SeismicIndexRaw.build(str(source), **build).save(str(saved))
        source.unlink()
    return SeismicIndexRaw.load(str(saved))


def run(
    folder: Path, queries: list, passes: int, k: int, query_cut: int, heap_factor: float, **build: float
) -> dict:
    index = load(folder, **build)
    answers, seconds = time_queries(
        lambda query: index.search(*query, k, query_cut, heap_factor, 0, True), queries, passes
    )
    return {"seconds": seconds, "found": [[passage for _, passage in hits] for hits in answers]}


def main(folder: str, queries_file: str, passes: str, settings: str) -> None:
    rows = sparse.csr_matrix(sparse.load_npz(queries_file))
    queries = [(row.indices.astype(np.int32), row.data.astype(np.float32)) for row in rows]
    print(json.dumps([run(Path(folder), queries, int(passes), **each) for each in json.loads(settings)]))


if __name__ == "__main__":
    main(*sys.argv[1:])
