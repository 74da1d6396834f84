"""xtr-warp-rs, at 4 bits."""

import time
from pathlib import Path

import torch
from xtr_warp import XTRWarp

from benchmarks.maxsim_inputs import Vectors
from benchmarks.peers.sweeping import Search, serve


def build(data: Vectors, folder: Path) -> float:
    documents = [torch.tensor(document["vectors"]) for document in data.documents()]
    started = time.process_time()
    XTRWarp(str(folder)).create(documents, "cpu", show_progress=False)
    return time.process_time() - started


def load(folder: Path) -> Search:
    index = XTRWarp(str(folder))
    index.load("cpu", mmap=False)

    def search(query: object, k: int, **settings: int) -> list[int]:
        [hits] = index.search(torch.tensor(query)[None], k, show_progress=False, **settings)
        return [document for document, _ in hits]

    return search


def ladders(k: int) -> list[list[dict]]:
    uncut = {"centroid_score_threshold": 0.0, "max_candidates": 2048}
    return [[{"nprobe": probes, "bound": 4 * probes, **uncut} for probes in (32, 64, 128, 256, 512)]]


if __name__ == "__main__":
    serve("xtr_warp", build, load, ladders)
