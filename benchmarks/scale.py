"""How MaxSim search grows, from 10 to 300 million synthetic vectors, with a plot that has Tachiom too.

python -m benchmarks.scale DATA [--millions 10 100] [--plot scale.svg]

`scale_inputs.py` describes the indexes, which take 19 GB. Recall and best found are against `exact`. A time is the mean
in the quickest of three passes, and the passes of all the rows take turns. A filter is either the same for every
query, or one that the version has not seen. The search's settings were tuned on these sets, among others.
"""

import time
from collections.abc import Callable, Sequence
from itertools import count
from pathlib import Path
from typing import Any

import lateshard
from benchmarks import maxsim, maxsim_inputs, plots
from benchmarks.common import (
    duration,
    hardware,
    one_thread,
    print_table,
    print_timings,
    quality,
    time_queries,
)
from benchmarks.scale_inputs import LENGTH, SHARES, Corpus
from lateshard.indexing.search.snapshot import Snapshot
from lateshard.indexing.shards.catalog import Catalog

MILLIONS = (10, 100, 300)
FILTERED = 100
PUBLISHED = 598e6, 10e-3
"""Tachiom's own figure for MS MARCO, on one Xeon core (arXiv 2604.28142)."""

Points = Sequence[tuple[float, float]]


def _search(index: lateshard.Index, below: int | None, is_new: bool) -> Callable[[Any], list[str]]:
    """A bound between two whole numbers makes a new filter that keeps the same documents."""
    steps = count()

    def search(query: Any) -> list[str]:
        filter = below and {"percentile": {"$lt": below - is_new * next(steps) / 1e6}}
        return [hit.id for hit in index.search(vectors=query[0], token_ids=query[1], filter=filter)]

    return search


def _reload_seconds(index: lateshard.Index) -> float:
    """To open every mode of a version that shares all its shards with the last one."""
    catalog, durations = index._snapshot.catalog, []
    Snapshot(catalog).load()
    for _ in range(5):
        started = time.perf_counter()
        Snapshot(Catalog(catalog.store, catalog.manifest, catalog)).load()
        durations.append(time.perf_counter() - started)
    return min(durations)


def growth(data: Path, sizes: Sequence[int]) -> Points:
    cases, rows, points = [], [], []
    for millions in sizes:
        corpus = Corpus(data, millions)
        index, truth, queries = corpus.index(), corpus.true_hits(), [*zip(*corpus.queries, strict=True)]
        cases.append((index, "none", _search(index, None, False), truth["none"]))
        for name, below in SHARES.items() if millions == FILTERED else ():
            cases += [
                (index, name + ", new" * new, _search(index, below, new), truth[name])
                for new in (False, True)
            ]
    turns = [[time_queries(search, queries, 1) for _, _, search, _ in cases] for _ in range(3)]
    for (index, name, _, truth), *own in zip(cases, *turns, strict=True):
        info, seconds = index.info(), min(seconds for _, seconds in own)
        facts = ["", "", ""]
        if name == "none":
            points.append((len(index) * LENGTH, seconds))
            size = info["bytes"]["maxsim"] / info["vectors"]
            facts = [f"{info['centroids']:,}", f"{size:.1f}", duration(_reload_seconds(index))]
        rows.append([f"{info['vectors']:,}", name, quality(own[0][0], truth), duration(seconds), *facts])
    header = [
        "Vectors",
        "Filter",
        "Recall@10 / best found",
        "A search",
        "Centroids",
        "Bytes a vector",
        "A reload",
    ]
    print_table(header, rows)
    print(
        f"Of an exact search's hits at 10 million, the true hits have {Corpus(data, 10).check_truth(20):.3f}\n"
    )
    return points


def against_tachiom(data: Path) -> dict[str, Points]:
    folders = {"SciFact": maxsim_inputs.real(data / "scifact")}
    folders["10M synthetic"] = maxsim_inputs.synthetic(data / "scifact", maxsim.SYNTHETIC_DOCUMENTS)
    points: dict[str, list] = {}
    for label, folder in folders.items():
        timings = [*maxsim.contest(label, folder, [(2, 10)], ["tachiom"])]
        print_timings(timings)
        for timing in filter(lambda each: each.quality, timings):
            points.setdefault(timing.engine, []).append(
                (len(maxsim_inputs.Vectors.load(folder).vectors), timing.seconds)
            )
    return points


def plot(synthetic: Points, compared: dict[str, Points], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 4.2), layout="constrained")
    axes, ours, theirs = figure.subplots(), "#2b6cb0", "#c05621"
    series = [
        ("lateshard, real vectors (SciFact)", compared["lateshard"][:1], ours, "o", ours),
        ("lateshard, synthetic vectors", synthetic, ours, "o--", "white"),
        ("Tachiom, real vectors (SciFact)", compared["Tachiom"][:1], theirs, "s", theirs),
        ("Tachiom, synthetic vectors", compared["Tachiom"][1:], theirs, "s", "white"),
        ("Tachiom's published figure: other data, machine and recall", [PUBLISHED], "gray", "x", "gray"),
    ]
    for label, points, color, style, face in series:
        millions, milliseconds = zip(
            *((vectors / 1e6, seconds * 1e3) for vectors, seconds in points), strict=True
        )
        axes.plot(millions, milliseconds, style, color=color, markerfacecolor=face, label=label)
    axes.set(
        xscale="log",
        ylim=0,
        xlabel="Millions of token vectors",
        ylabel="Milliseconds a search, on one thread",
    )
    axes.xaxis.set_major_formatter("{x:g}")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside lower center", ncols=2, frameon=False, fontsize=9)
    plots.save(figure, path)


def main() -> None:
    parser = plots.parser_for(__doc__)
    parser.add_argument("--millions", type=int, nargs="+", default=MILLIONS, help="of vectors in each index")
    arguments = parser.parse_args()
    print(f"{hardware()}\n")
    with one_thread():
        points = growth(arguments.data, arguments.millions)
        if arguments.plot:
            plot(points, against_tachiom(arguments.data), arguments.plot)


if __name__ == "__main__":
    main()
