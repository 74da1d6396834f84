"""SPLADE search against Seismic and BMP, and BM25 against bm25s: top 10, one thread, one run.

    python -m benchmarks.sparse DATA_DIR [peers|layouts|cores|pruning]

The first run encodes the passages, builds every index and sweeps the peers' settings. All of that is cached.

Recall is against unquantised weights, and a tie with the tenth hit counts. lateshard's index is compacted. Seismic
gets its quickest setting that reaches 0.99, from two builds for each size and 24 search settings for each build. BMP
has blocks of 8 and no reordering, and is not run on the million. bm25s uses its numba back end and its `Tokenizer`,
with one query a call, and gives only numbers. At a million, lateshard still adds up about 200,000 postings a query.
"""

import argparse
import json
from itertools import product
from pathlib import Path

import numpy as np

from benchmarks.common import Quality, Timing, hardware, print_table, quality, run_peer, time_queries
from benchmarks.sparse_growth import print_cores, print_layouts
from benchmarks.sparse_inputs import (
    FOLDER,
    LARGE,
    SMALL,
    folder_of,
    layouts_of,
    real_texts,
    searches,
    texts_of,
    true_hits,
)
from benchmarks.sparse_pruning import print_pruning

RECALL = 0.99
FINALISTS = 3
_SEISMIC_BUILD = ("n_postings", "max_fraction", "centroid_fraction", "summary_energy")


def _seismic(*builds: tuple) -> list[dict]:
    """The builds follow Seismic's guidelines, with lists as long as the recall needs."""
    return [
        {**dict(zip(_SEISMIC_BUILD, build, strict=True)), "query_cut": cut, "heap_factor": factor}
        for build, cut, factor in product(builds, (5, 6, 7, 8, 9, 11), (1.0, 0.95, 0.9, 0.8))
    ]


SWEEPS = {
    ("Seismic", SMALL): _seismic((300, 6, 0.2, 0.5), (600, 4, 0.1, 0.5)),
    ("Seismic", LARGE): _seismic((1000, 6, 0.2, 0.5), (600, 15, 0.15, 0.5)),
    # BMP rounds weights too coarsely to reach the recall, and is far the slower already. So it gets one size.
    ("BMP", SMALL): [{"bsize": 8, "alpha": alpha, "beta": 1.0} for alpha in (1.0, 0.9)],
}


def quality_at_10(found: list[list[int]], truth: list[list[int]]) -> Quality:
    """Unlike `common.quality`, this counts any ten of the true hits, since they may have ties."""
    recall = np.mean([len(set(want).intersection(got)) / 10 for got, want in zip(found, truth, strict=True)])
    return Quality(float(recall), quality(found, truth).best_found)


def _task(mode: str, size: int) -> str:
    return f"{mode}, {size:,} passages ({'a quarter' if size == SMALL else 'all'} synthetic)"


def _peer_at_its_best(data: Path, peer: str, size: int) -> Timing:
    """Its quickest setting that reaches the recall, or else that has its highest."""
    folder, truth = folder_of(data, size), true_hits(data, size)

    def best_first(settings: list[dict], passes: int) -> list[tuple[Quality, float, dict]]:
        runs = run_peer(peer.lower(), folder, FOLDER / "queries.npz", passes, json.dumps(settings))
        measured = [
            (quality_at_10(run["found"], truth), run["seconds"], each)
            for run, each in zip(runs, settings, strict=True)
        ]
        return sorted(measured, key=lambda run: (-min(run[0].recall, RECALL), run[1]))

    finalists = folder / f"{peer.lower()}-finalists.json"
    if not finalists.exists():
        finalists.write_text(json.dumps([run[2] for run in best_first(SWEEPS[peer, size], 1)[:FINALISTS]]))
    found, seconds, setting = best_first(json.loads(finalists.read_text()), 3)[0]
    named = ", ".join(f"{name}={value}" for name, value in setting.items())
    return Timing(_task("SPLADE", size), peer, named, found, seconds)


def _splade(data: Path, size: int) -> list[Timing]:
    search, queries = searches(data, layouts_of(data, size).compacted)["SPLADE"]
    answers, seconds = time_queries(search, queries)
    found = quality_at_10([[int(hit.id) for hit in hits] for hits in answers], true_hits(data, size))
    peers = [_peer_at_its_best(data, peer, size) for peer, swept in SWEEPS if swept == size]
    return [Timing(_task("SPLADE", size), "lateshard", "default", found, seconds), *peers]


def _bm25(data: Path, size: int) -> list[Timing]:
    """Both score exactly, so there is no recall. bm25s is given text too, one query a call."""
    _, seconds = time_queries(*searches(data, layouts_of(data, size).compacted)["BM25"])
    texts = folder_of(data, size) / "texts.json"
    if not texts.exists():
        texts.write_text(json.dumps({**real_texts(data), "passages": texts_of(data, size)}))
    peer = [
        Timing(_task("BM25", size), "bm25s", way, None, taken)
        for way, taken in run_peer("bm25s", texts.parent).items()
    ]
    return [Timing(_task("BM25", size), "lateshard", "text in, hits out", None, seconds), *peer]


def compare(data: Path) -> list[Timing]:
    return [timing for mode, size in product((_splade, _bm25), (SMALL, LARGE)) for timing in mode(data, size)]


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
    print_table(["Task", "Engine", "Setting", "Recall@10 / best found", "µs a query", "Time over ours"], rows)


def main() -> None:
    tables = {"peers": print_peers, "layouts": print_layouts, "cores": print_cores, "pruning": print_pruning}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder of collections in the BEIR layout, gzipped")
    parser.add_argument("table", nargs="?", choices=tables, help="by default, all")
    arguments = parser.parse_args()
    print(f"{hardware()}\n")
    for name in [arguments.table] if arguments.table else tables:
        tables[name](arguments.data)


if __name__ == "__main__":
    main()
