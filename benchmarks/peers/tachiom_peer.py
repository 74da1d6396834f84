"""Tachiom, with real token ids."""

import time
from pathlib import Path

import numpy as np
from tachiom import Tachiom

from benchmarks.maxsim_inputs import Vectors
from benchmarks.peers.sweeping import Search, serve


def build(data: Vectors, folder: Path) -> float:
    halves = np.array(data.vectors, np.float16).view(np.uint16)
    arrays = halves, data.token_ids.astype(np.uint32), np.diff(data.offsets).astype(np.int32)
    started = time.process_time()
    index = Tachiom.build_from_arrays(*arrays, pq_sample_size=250_000)
    seconds = time.process_time() - started
    index.save(str(folder / "index"))
    return seconds


def load(folder: Path) -> Search:
    index = Tachiom.load(str(folder / "index"))
    return lambda query, k, **settings: index.search(query, k=k, **settings)[1].tolist()


def ladders(k: int) -> list[list[dict]]:
    scored = (
        [22, 25, 32, 40, 50, 57, 65, 85, 100, 120, 135, 160, 200, 500]
        if k <= 10
        else [200, 280, 400, 600, 1000]
    )
    return [
        [
            {"k_centroids": centroids, "ef_search": ef, "alpha": alpha, "k_docs_to_score": count}
            for count in scored
        ]
        for centroids, ef in [(14, 14), (10, 10), (20, 20), (7, 7), (20, 30), (32, 32), (48, 48), (80, 80)]
        for alpha in (0.33, 0.45, 0.25)
    ]


if __name__ == "__main__":
    serve("tachiom", build, load, ladders)
