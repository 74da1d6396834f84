"""SPLADE search against Seismic and BMP, and BM25 against bm25s: one thread, one run.

    python -m benchmarks.sparse DATA_DIR [peers|cores|pruning]

The first run encodes the passages, builds every index and sweeps the peers' settings. All of that is cached.

Recall is against unquantised weights, and a tie with the last hit counts. lateshard's index is compacted. Seismic
gets its quickest setting that reaches 0.99, from 28 search settings on each of its builds: one for
100,000 passages and three for the million. At k = 1,000 it has the build with the longest lists, and 6 settings. BMP
has blocks of 8 and no reordering, and is not run on the million. bm25s uses its numba back end and its `Tokenizer`,
with one query a call, and gives only numbers.
"""

import argparse
import json
from itertools import product
from pathlib import Path

import numpy as np

from benchmarks.common import Quality, Timing, hardware, print_table, quality, run_peer, time_queries
from benchmarks.real_text import real_texts
from benchmarks.sparse_cores import print_cores
from benchmarks.sparse_inputs import (
    FOLDER,
    LARGE,
    SMALL,
    folder_of,
    index_of,
    searches,
    texts_of,
    true_hits,
)
from benchmarks.sparse_pruning import print_pruning

RECALL = 0.99
FINALISTS = 3
_SEISMIC_BUILD = ("n_postings", "max_fraction", "centroid_fraction", "summary_energy")


def _seismic(k: int, cuts: tuple, factors: tuple, *builds: tuple) -> list[dict]:
    """The builds follow Seismic's guidelines, with lists as long as the recall needs."""
    return [
        {**dict(zip(_SEISMIC_BUILD, build, strict=True)), "k": k, "query_cut": cut, "heap_factor": factor}
        for build, cut, factor in product(builds, cuts, factors)
    ]


_CUTS, _FACTORS = (5, 6, 7, 8, 9, 11, 14), (1.0, 0.9, 0.8, 0.7)
_LARGE_BUILDS = (1000, 6, 0.1, 0.5), (1000, 6, 0.2, 0.5), (2500, 6, 0.05, 0.5)
SWEEPS = {
    ("Seismic", SMALL, 10): _seismic(10, _CUTS, _FACTORS, (300, 6, 0.2, 0.5)),
    ("Seismic", LARGE, 10): _seismic(10, _CUTS, _FACTORS, *_LARGE_BUILDS),
    ("Seismic", LARGE, 1000): _seismic(1000, (12, 20, 40), (0.9, 0.7), _LARGE_BUILDS[-1]),
    # BMP rounds weights too coarsely to reach the recall, and is far the slower already. So it gets one size.
    ("BMP", SMALL, 10): [{"bsize": 8, "alpha": alpha, "beta": 1.0} for alpha in (1.0, 0.9)],
}


def quality_with_ties(found: list[list[int]], truth: list[list[int]], k: int) -> Quality:
    """Unlike `common.quality`, this counts any k of the true hits."""
    pairs = zip(found, truth, strict=True)
    recall = np.mean([len(set(want).intersection(got)) / min(k, len(want)) for got, want in pairs])
    return Quality(float(recall), quality(found, truth).best_found)


def _task(mode: str, size: int, k: int = 10) -> str:
    return f"{mode}, {size:,} passages" + f", k = {k:,}" * (k != 10)


def _peer_at_its_best(data: Path, peer: str, size: int, k: int) -> Timing:
    """Its quickest setting that reaches the recall, or else that has its highest."""
    folder, truth = folder_of(data, size), true_hits(data, size, k)

    def best_first(settings: list[dict], passes: int) -> list[tuple[Quality, float, dict]]:
        runs = run_peer(peer.lower(), folder, FOLDER / "queries.npz", passes, json.dumps(settings))
        measured = [
            (quality_with_ties(run["found"], truth, k), run["seconds"], each)
            for run, each in zip(runs, settings, strict=True)
        ]
        return sorted(measured, key=lambda run: (-min(run[0].recall, RECALL), run[1]))

    finalists = folder / f"{peer.lower()}-finalists-{k}.json"
    if not finalists.exists():
        finalists.write_text(json.dumps([run[2] for run in best_first(SWEEPS[peer, size, k], 1)[:FINALISTS]]))
    found, seconds, setting = best_first(json.loads(finalists.read_text()), 3)[0]
    named = ", ".join(f"{name}={value}" for name, value in setting.items())
    return Timing(_task("SPLADE", size, k), peer, named, found, seconds)


def _splade(data: Path, size: int, k: int = 10) -> list[Timing]:
    search, queries = searches(data, index_of(data, size), k)["SPLADE"]
    answers, seconds = time_queries(search, queries)
    found = quality_with_ties(
        [[int(hit.id) for hit in hits] for hits in answers], true_hits(data, size, k), k
    )
    peers = [_peer_at_its_best(data, peer, size, k) for peer, *task in SWEEPS if task == [size, k]]
    return [Timing(_task("SPLADE", size, k), "lateshard", "default", found, seconds), *peers]


def _bm25(data: Path, size: int) -> list[Timing]:
    """Both score exactly, so there is no recall. bm25s is given text too, one query a call."""
    _, seconds = time_queries(*searches(data, index_of(data, size))["BM25"])
    texts = folder_of(data, size) / "texts.json"
    if not texts.exists():
        texts.write_text(json.dumps({**real_texts(data), "passages": texts_of(data, size)}))
    peer = [
        Timing(_task("BM25", size), "bm25s", way, None, taken)
        for way, taken in run_peer("bm25s", texts.parent).items()
    ]
    return [Timing(_task("BM25", size), "lateshard", "text in, hits out", None, seconds), *peer]


def compare(data: Path) -> list[Timing]:
    tasks = [mode(data, size) for mode, size in product((_splade, _bm25), (SMALL, LARGE))]
    return [timing for task in (*tasks, _splade(data, LARGE, 1000)) for timing in task]


def print_peers(data: Path) -> None:
    timings = compare(data)
    ours = {each.task: each.seconds for each in timings if each.engine == "lateshard"}
    rows = [
        [
            *each[:3],
            each.quality or "",
            f"{each.seconds * 1e6:.0f}",
            f"{each.seconds / ours[each.task]:.2f}",
        ]
        for each in timings
    ]
    print_table(["Task", "Engine", "Setting", "Recall / best found", "µs a query", "Time over ours"], rows)


def main() -> None:
    tables = {"peers": print_peers, "cores": print_cores, "pruning": print_pruning}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder of collections in the BEIR layout, gzipped")
    parser.add_argument("table", nargs="?", choices=tables, help="by default, all")
    arguments = parser.parse_args()
    print(f"{hardware()}\n")
    for name in [arguments.table] if arguments.table else tables:
        tables[name](arguments.data)


if __name__ == "__main__":
    main()
