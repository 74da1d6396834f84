"""Quality against latency and against size, as one SVG image."""

import io

from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from lateshard.indexing.evaluation.table import Summary, size_text

_MARKERS = "osD^vP*X"


def plot(summary: Summary, measure: str) -> bytes:
    figure = Figure(figsize=(10, 4.2), layout="constrained")
    panels = {
        "p50_ms": ("Median latency, encoding included", lambda value, _: f"{value:g} ms"),
        "bytes": ("Index size", lambda value, _: size_text(value)),
    }
    all_axes = figure.subplots(1, 2, sharey=True)
    for axes, (key, (label, tick)) in zip(all_axes, panels.items(), strict=True):
        for number, (name, values) in enumerate(summary.items()):
            low, high = values["intervals"][measure]
            axes.vlines(values[key], low, high, f"C{number}", alpha=0.6)
            marker = _MARKERS[number % len(_MARKERS)]
            axes.plot(
                values[key], values[measure], marker, color=f"C{number}", markersize=8, label=_short(name)
            )
        span = [values[key] for values in summary.values()]
        axes.set(xscale="log", xlabel=label, xlim=(min(span) / 2, max(span) * 2))
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if max(span) < 30 * min(span) else (1,)))
        axes.xaxis.set(major_formatter=FuncFormatter(tick), minor_formatter=NullFormatter())
        axes.grid(alpha=0.25)
        axes.spines[["top", "right"]].set_visible(False)
    all_axes[0].set_ylabel(measure)
    legend = figure.legend(handles=all_axes[0].lines, loc="outside lower center", ncols=4, frameon=False)
    for text in legend.get_texts():
        text.set_parse_math(False)
    image = io.BytesIO()
    figure.savefig(image, format="svg", metadata={"Date": None, "Creator": None})
    return image.getvalue()


def _short(name: str) -> str:
    """A baseline without its model's owner or folder, in the characters that matplotlib's own font has."""
    kind, colon, model = name.partition(":")
    return (kind + colon + model.rstrip("/").rpartition("/")[2][:40]).encode("ascii", "replace").decode()
