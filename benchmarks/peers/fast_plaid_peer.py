"""fast-plaid, at 4 bits."""

import time
from pathlib import Path

import torch
from fast_plaid.search import FastPlaid

from benchmarks.maxsim_inputs import Vectors
from benchmarks.peers.sweeping import Search, serve


def build(data: Vectors, folder: Path) -> float:
    documents = [torch.tensor(document["vectors"]) for document in data.documents()]
    started = time.process_time()
    # By default it also keeps the raw vectors of a small index, which would count towards its size.
    FastPlaid(str(folder), device="cpu").create(documents, start_from_scratch=0)
    return time.process_time() - started


def load(folder: Path) -> Search:
    index = FastPlaid(str(folder), device="cpu")

    def search(query: object, k: int, **settings: int) -> list[int]:
        [hits] = index.search(torch.tensor(query)[None], k, show_progress=False, n_processes=1, **settings)
        return [document for document, _ in hits]

    return search


def ladders(k: int) -> list[list[dict]]:
    return [
        [{"n_ivf_probe": probes, "n_full_scores": k * each} for each in (8, 12, 20, 40)] for probes in (2, 4)
    ]


if __name__ == "__main__":
    serve("fast_plaid", build, load, ladders)
