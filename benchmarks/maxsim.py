"""MaxSim search against Tachiom, on the same vectors and one thread.

python -m benchmarks.maxsim COLLECTION [--recall 0.94]
"""

import argparse
import os
import tempfile
import time
from itertools import pairwise
from pathlib import Path

import torch
from threadpoolctl import threadpool_limits

import lateshard
from benchmarks.common import CACHE, hardware, print_table, recall, run_peer, time_queries
from benchmarks.vectors import Vectors, cut_documents


def ours(data: Vectors, bits: int, folder: Path) -> dict:
    documents = [
        {"id": str(number), "vectors": data.vectors[start:end], "token_ids": data.token_ids[start:end]}
        for number, (start, end) in enumerate(pairwise(data.offsets))
    ]
    started = time.process_time()
    lateshard.create(folder, model=None, bits=bits).upsert(documents)
    build_seconds = time.process_time() - started

    index = lateshard.open(folder)
    answers, seconds = time_queries(lambda query: index.search(vectors=query, k=10), data.queries)
    found = [[int(hit.id) for hit in hits] for hits in answers]
    result = {"recall": recall(found, data.best[:, :10].tolist()), "seconds": seconds}
    return {**result, "build_seconds": build_seconds, "bytes": index.info()["bytes"]["maxsim"]}


def tachiom(name: str, target: float) -> dict:
    # Its wheel needs glibc 2.39. On an older system, docs/benchmarks.md says how to fill these two folders.
    libraries, launcher = CACHE / "sysroot" / "x86_64-conda-linux-gnu" / "sysroot" / "lib64", []
    if libraries.exists():
        search_path = os.pathsep.join([str(libraries), "/usr/lib/x86_64-linux-gnu"])
        launcher = [libraries / "ld-linux-x86-64.so.2", "--library-path", search_path]
    files = CACHE / f"{name}-cut.npz", CACHE / f"{name}.tachiom"
    return run_peer("tachiom", *files, target, launcher=launcher, path=str(CACHE / "tachiom"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("collection", type=Path, help="a folder in the BEIR layout, gzipped")
    parser.add_argument("--recall", type=float, default=0.94, help="what Tachiom's setting must reach")
    arguments = parser.parse_args()
    data = cut_documents(arguments.collection)
    peer = tachiom(arguments.collection.name, arguments.recall)

    torch.set_num_threads(1)
    with threadpool_limits(1), tempfile.TemporaryDirectory() as scratch:
        results = {f"lateshard, {bits} bits": ours(data, bits, Path(scratch, str(bits))) for bits in (2, 4)}
    settings = ", ".join(f"{name}={value}" for name, value in peer["tuned"]["settings"].items())
    results |= {f"Tachiom, {settings}": peer | peer["tuned"], "Tachiom, defaults": peer | peer["default"]}

    print(f"{len(data.vectors):,} vectors, {len(data.queries)} queries; {hardware()}\n")
    quickest = results["lateshard, 2 bits"]["seconds"]
    rows = [
        [
            name,
            f"{result['recall']:.3f}",
            f"{result['seconds'] * 1e3:.2f}",
            f"{result['seconds'] / quickest:.2f}x",
            f"{result['build_seconds']:.1f}",
            f"{result['bytes'] / len(data.vectors):.0f}",
        ]
        for name, result in results.items()
    ]
    print_table(
        ["Engine", "Recall@10", "ms a query", "Time over ours", "Build CPU s", "Bytes a vector"], rows
    )


if __name__ == "__main__":
    main()
