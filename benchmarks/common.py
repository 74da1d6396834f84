"""What the benchmarks share: collections, a cache outside the checkout, timing, and running a peer."""

import gzip
import json
import os
import platform
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

CACHE = Path(os.environ.get("LATESHARD_BENCH_CACHE", Path.home() / ".cache" / "lateshard-bench"))
PEERS = Path(os.environ.get("LATESHARD_PEERS", CACHE / "peers"))
ONE_THREAD = dict.fromkeys(
    ["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "NUMBA_NUM_THREADS", "RAYON_NUM_THREADS"],
    "1",
)


class Quality(NamedTuple):
    recall: float
    """The mean share of each query's true hits that were found."""
    best_found: float
    """The share of the queries whose best true hit was found."""

    def __str__(self) -> str:
        return f"{self.recall:.3f} / {self.best_found:.3f}"

    def reaches(self, target: Sequence[float]) -> bool:
        return all(own >= wanted for own, wanted in zip(self, target, strict=True))


class Timing(NamedTuple):
    """One engine on one task. Within a task, the peers are at their quickest settings that reach its quality."""

    task: str
    engine: str
    """Ours is "lateshard"."""
    setting: str
    quality: Quality | float | None
    """Of a search, or for an encoder the least cosine with the reference."""
    seconds: float
    falls_short: bool = False
    """No setting that was tried reaches the task's quality, and this one comes nearest."""


def records(path: Path) -> list[dict[str, Any]]:
    with gzip.open(path, "rt", encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]


def judgments(collection: Path) -> dict[str, dict[str, int]]:
    grades: dict[str, dict[str, int]] = {}
    for line in (collection / "qrels" / "test.tsv").read_text().splitlines()[1:]:
        query, document, grade = line.split("\t")
        grades.setdefault(query, {})[document] = int(grade)
    return grades


def ndcg(collection: Path, run: dict[str, list[str]]) -> float:
    """nDCG@10 of each query's ids, best first. A judged query with no hits counts as zero."""
    import numpy as np

    from lateshard.indexing.evaluation.metrics import NDCG, Ranking, measure

    grades: dict[str, Any] = judgments(collection)
    answers = [run.get(query, []) for query in grades]
    rankings = [Ranking(np.array(ids), np.zeros(len(ids))) for ids in answers]
    return float(measure(rankings, list(grades.values()), [NDCG])[NDCG].mean())


def time_queries(search: Callable[[Any], Any], queries: Sequence[Any], passes: int = 3) -> tuple[list, float]:
    """The answers from a warm-up pass, and the mean seconds a query in the quickest of some more passes."""
    answers = [search(query) for query in queries]
    durations = []
    for _ in range(passes):
        started = time.perf_counter()
        for query in queries:
            search(query)
        durations.append(time.perf_counter() - started)
    return answers, min(durations) / len(queries)


def quality(found: Sequence[Sequence[Any]], truth: Sequence[Sequence[Any]]) -> Quality:
    """`truth` has each query's true hits, best first."""
    pairs = [(set(got), want) for got, want in zip(found, truth, strict=True) if want]
    shares = sum(len(got.intersection(want)) / len(want) for got, want in pairs)
    return Quality(shares / len(pairs), sum(want[0] in got for got, want in pairs) / len(pairs))


def run_peer(name: str, *arguments: object, launcher: Sequence[object] = (), path: str = "") -> Any:
    """Run benchmarks/peers/NAME_peer.py on one thread in the peers' environment. Its last line is JSON."""
    command = [*launcher, PEERS / "bin" / "python", "-m", f"benchmarks.peers.{name}_peer", *arguments]
    finished = subprocess.run(
        [str(word) for word in command],
        cwd=Path(__file__).parent.parent,
        env={**os.environ, **ONE_THREAD, "PYTHONPATH": path},
        stdout=subprocess.PIPE,
        text=True,
        check=True,
    )
    return json.loads(finished.stdout.splitlines()[-1])


def print_table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    for row in [header, ["---"] * len(header), *rows]:
        print("| " + " | ".join(map(str, row)) + " |")
    print(flush=True)


def duration(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")
    return f"{seconds * scale:.3g} {unit}" if seconds < 999 else f"{seconds:,.0f} s"


def quality_text(value: Quality | float | None) -> str:
    return f"{value:.3f}" if isinstance(value, float) else str(value or "")


def print_timings(timings: Sequence[Timing]) -> None:
    rows = [
        [
            task,
            engine,
            setting,
            quality_text(quality) + " (short)" * short,
            duration(seconds),
        ]
        for task, engine, setting, quality, seconds, short in timings
    ]
    print_table(["Task", "Engine", "Setting", "Quality", "Time"], sorted(rows, key=lambda row: row[0]))


@contextmanager
def one_thread() -> Iterator[None]:
    import faiss  # noqa: F401  Its thread pool must exist to be limited.
    import torch
    from threadpoolctl import threadpool_limits

    torch.set_num_threads(1)
    with threadpool_limits(1):
        yield


def hardware() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    names = [line.split(":")[1].strip() for line in lines if line.startswith("model name")]
    return f"{names[0] if names else platform.processor()}, {os.cpu_count()} cores"
