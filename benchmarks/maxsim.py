"""MaxSim search, build time and size against the peers, on the same vectors and one thread.

python -m benchmarks.maxsim DATA

Recall and best found are against exhaustive, uncompressed MaxSim. A peer gets the quickest setting of a sweep that
reaches lateshard's recall and best found. If none does, it gets the quickest within 0.001 of its own best. A peer
that falls short by 0.01 or less is still taken as the one to beat. Tachiom's time varies by about a tenth between
runs. fast-plaid and xtr-warp-rs, both at 4 bits, run on Cranfield alone.

Builds are in CPU seconds. A peer's build is timed once, and kept in the cache.
"""

import json
import os
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import lateshard
from benchmarks import maxsim_inputs
from benchmarks.common import (
    CACHE,
    Quality,
    Timing,
    one_thread,
    print_timings,
    quality,
    run_peer,
    time_queries,
)
from benchmarks.maxsim_inputs import Vectors

PEERS = {"tachiom": "Tachiom", "xtr_warp": "xtr-warp-rs", "fast_plaid": "fast-plaid"}
SYNTHETIC_DOCUMENTS = 140_000


def build(data: Vectors, folder: Path, **settings: Any) -> tuple[lateshard.Index, float]:
    """The index, and the CPU seconds that it took."""
    documents = list(data._replace(vectors=np.array(data.vectors, np.float32)).documents())
    # Imports and compiled kernels are loaded first, as a peer's are.
    with tempfile.TemporaryDirectory() as scratch:
        lateshard.create(scratch, model=None, **settings).upsert(documents[:20])
    started = time.process_time()
    index = lateshard.create(folder, model=None, **settings)
    index.upsert(documents)
    return index, time.process_time() - started


def measure(index: lateshard.Index, data: Vectors, k: int = 10, passes: int = 3) -> tuple[Quality, float]:
    """Quality against uncompressed MaxSim, and seconds a query."""
    queries = list(zip(np.array(data.queries), np.array(data.query_token_ids), strict=True))
    answers, seconds = time_queries(
        lambda query: index.search(vectors=query[0], token_ids=query[1], k=k), queries, passes
    )
    return quality([[int(hit.id) for hit in hits] for hits in answers], data.best[:, :k].tolist()), seconds


def peer(name: str, folder: Path, targets: list[tuple[int, Quality]]) -> dict:
    # Tachiom's wheel needs glibc 2.39. On an older system, `peers` says how to fill these folders.
    libraries, launcher = CACHE / "sysroot" / "x86_64-conda-linux-gnu" / "sysroot" / "lib64", []
    if name == "tachiom" and libraries.exists():
        search_path = os.pathsep.join([str(libraries), "/usr/lib/x86_64-linux-gnu"])
        launcher = [libraries / "ld-linux-x86-64.so.2", "--library-path", search_path]
    return run_peer(name, folder, json.dumps(targets), launcher=launcher, path=str(CACHE / "tachiom"))


def contest(label: str, folder: Path, cases: list[tuple[int, int]], peers: list[str]) -> Iterator[Timing]:
    """`cases` are pairs of bits and k."""
    data, tasks, targets = Vectors.load(folder), [], []
    building, sizes = f"Vectors to index, {label}", {}
    for bits in dict.fromkeys(bits for bits, _ in cases):
        with tempfile.TemporaryDirectory() as scratch:
            index, seconds = build(data, Path(scratch), bits=bits)
            sizes[f"lateshard at {bits} bits"] = index.info()["bytes"]["maxsim"]
            if bits == 2:
                yield Timing(building, "lateshard", "2 bits", None, seconds)
            for k in [k for own, k in cases if own == bits]:
                found, seconds = measure(index, data, k)
                tasks.append(f"MaxSim, {label}, {bits} bits" + (f", k = {k}" if k != 10 else ""))
                targets.append((k, found))
                yield Timing(tasks[-1], "lateshard", "default", found, seconds)
    for name in peers:
        result = peer(name, folder, targets)
        sizes[PEERS[name]] = result["bytes"]
        yield Timing(building, PEERS[name], "default", None, result["build_seconds"])
        for task, (_, target), tuned in zip(tasks, targets, result["tuned"], strict=True):
            setting = ", ".join(f"{key}={value}" for key, value in tuned["settings"].items())
            reached = Quality(*tuned["quality"])
            yield Timing(task, PEERS[name], setting, reached, tuned["seconds"], not reached.reaches(target))
    each = ", ".join(f"{engine} {size / len(data.vectors):.1f}" for engine, size in sizes.items())
    print(f"{label}: {len(data.vectors):,} vectors, {len(data.queries)} queries. Bytes a vector: {each}\n")


def compare(data: Path) -> list[Timing]:
    synthetic = maxsim_inputs.synthetic(data / "scifact", SYNTHETIC_DOCUMENTS)
    with one_thread():
        return [
            *contest("Cranfield", maxsim_inputs.real(data / "cranfield"), [(2, 10), (4, 10)], [*PEERS]),
            *contest(
                "SciFact", maxsim_inputs.real(data / "scifact"), [(2, 10), (2, 100), (4, 10)], ["tachiom"]
            ),
            *contest("Vaswani", maxsim_inputs.real(data / "vaswani"), [(2, 10)], ["tachiom"]),
            *contest("10M synthetic", synthetic, [(2, 10)], ["tachiom"]),
        ]


if __name__ == "__main__":
    print_timings(compare(Path(sys.argv[1])))
