"""Tachiom over a grid of settings. Arguments: the vectors' file, and where to keep its index."""

import itertools
import json
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
from tachiom import Tachiom

from benchmarks.common import recall, time_queries

GRID = {
    "k_centroids": [6, 8, 10, 12, 16, 20, 28],
    "ef_search": [1.0, 1.5, 2.0],  # times k_centroids
    "k_docs_to_score": [20, 24, 28, 32, 40, 50, 75, 120, 200, 500],
}


def main(vectors_path: str, index_path: str, target: str) -> None:
    vectors, token_ids, offsets, queries, best = np.load(vectors_path).values()
    saved, timing = Path(index_path), Path(index_path + ".seconds")
    if not timing.exists():
        started = time.process_time()
        halves = vectors.astype(np.float16).view(np.uint16)
        arrays = halves, token_ids.astype(np.uint32), np.diff(offsets).astype(np.int32)
        index = Tachiom.build_from_arrays(*arrays, pq_sample_size=250_000)
        seconds = time.process_time() - started
        index.save(str(saved))
        timing.write_text(str(seconds))
    index, truth = Tachiom.load(str(saved)), best[:, :10].tolist()

    def run(settings: dict, passes: int) -> dict:
        answers, seconds = time_queries(partial(index.search, k=10, **settings), queries, passes)
        found = [documents.tolist() for _, documents in answers]
        return {"settings": settings, "recall": recall(found, truth), "seconds": seconds}

    # Scoring more documents only takes longer, so a sweep of that setting ends once it cannot be the quickest.
    reached = []
    for centroids, factor in itertools.product(GRID["k_centroids"], GRID["ef_search"]):
        for documents in GRID["k_docs_to_score"]:
            settings = {"k_centroids": centroids, "ef_search": int(centroids * factor)}
            result = run({**settings, "k_docs_to_score": documents}, 1)
            if result["recall"] >= float(target):
                reached.append(result)
            if any(other["seconds"] <= result["seconds"] for other in reached):
                break
    quickest = sorted(reached, key=lambda result: result["seconds"])[:3]
    tuned = min((run(result["settings"], 3) for result in quickest), key=lambda result: result["seconds"])
    built = {"build_seconds": float(timing.read_text()), "bytes": saved.stat().st_size}
    print(json.dumps({"tuned": tuned, "default": run({}, 1), **built}))


if __name__ == "__main__":
    main(*sys.argv[1:])
