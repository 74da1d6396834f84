"""Every comparison with the peers, as one table and one plot.

python -m benchmarks.compare DATA [--plot docs/images/speed.svg]

It also prints every peer's settings. lateshard runs through `index.search` with its defaults, and builds its hits.
The peers' settings are tuned on all the sets. A search's time is the mean in the quickest of three passes, with no
query encoding. A setting that takes over 4 seconds a pass gets one pass, on some of the queries.

`maxsim`, `sparse` and `encoding` describe their own rows.
"""

from collections.abc import Sequence
from pathlib import Path

from benchmarks import encoding, maxsim, plots, sparse
from benchmarks.common import Timing, duration, hardware, print_table, print_timings, quality_text

NEARLY = 0.01
"""A peer that falls short of our quality by no more than this is taken to reach it."""


def _rival(ours: Timing, peers: Sequence[Timing]) -> Timing:
    """The quickest that reaches our quality, or else the one that comes nearest."""
    level = [
        peer for peer in peers if not peer.falls_short or sum(ours.quality) - sum(peer.quality) <= NEARLY
    ]
    if level:
        return min(level, key=lambda peer: peer.seconds)
    return max(peers, key=lambda peer: sum(peer.quality))


def contests(timings: Sequence[Timing]) -> list[tuple[Timing, Timing]]:
    """For each task, ours and its rival."""
    pairs = []
    for ours in (timing for timing in timings if timing.engine == "lateshard"):
        peers = [timing for timing in timings if timing.task == ours.task and timing.engine != "lateshard"]
        pairs.append((ours, _rival(ours, peers)))
    return pairs


def _cell(timing: Timing) -> str:
    return duration(timing.seconds) + (
        "" if timing.quality is None else f" at {quality_text(timing.quality)}"
    )


def plot(pairs: Sequence[tuple[Timing, Timing]], path: Path) -> None:
    from matplotlib.figure import Figure

    ratios = [peer.seconds / ours.seconds for ours, peer in pairs]
    figure = Figure(figsize=(9, 0.32 * len(pairs) + 1), layout="constrained")
    axes = figure.subplots()
    axes.barh([ours.task for ours, _ in pairs], [ratio - 1 for ratio in ratios], left=1, color="#2b6cb0")
    for row, (ratio, (_, peer)) in enumerate(zip(ratios, pairs, strict=True)):
        axes.text(1.04 * max(ratio, 1), row, f"{ratio:.1f}x {peer.engine}", va="center", fontsize=9)
    axes.set(xscale="log", xlim=(min(1, *ratios) * 0.9, 3 * max(ratios)))
    axes.set_xlabel("The quickest peer's time over lateshard's, on one thread")
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.set_xticks([tick for tick in (1, 2, 3, 5, 10, 20, 50, 100) if tick < 3 * max(ratios)])
    axes.minorticks_off()
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    plots.save(figure, path)


def main() -> None:
    parser = plots.parser_for(__doc__)
    arguments = parser.parse_args()

    timings = maxsim.compare(arguments.data)
    [engine] = [peer for ours, peer in contests(timings) if ours.task == "MaxSim, SciFact, 2 bits"]
    timings += sparse.compare(arguments.data) + encoding.compare(arguments.data, engine.seconds)

    print(f"{hardware()}\n")
    print_timings(timings)
    pairs = contests(timings)
    rows = [
        [ours.task, _cell(ours), peer.engine, _cell(peer), f"{peer.seconds / ours.seconds:.1f}x"]
        for ours, peer in pairs
    ]
    print_table(["Task", "lateshard", "Quickest peer", "Its time", "Ratio"], rows)
    if arguments.plot:
        plot(pairs, arguments.plot)


if __name__ == "__main__":
    main()
