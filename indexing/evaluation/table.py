"""An evaluation's summary as cells of text, for the terminal, the report and the flow's artifact alike."""

from typing import Any

from lateshard.indexing.evaluation.metrics import AGREEMENT, MEASURES

Summary = dict[str, dict[str, Any]]

_TIMES = {"total ms": "", "encode ms": "encode_", "search ms": "search_"}


def main_rows(summary: Summary) -> list[dict[str, str]]:
    """Each time reads "p50 / p95"."""
    return [
        {"mode": name, **_cells(each), "size": size_text(each["bytes"])} for name, each in summary.items()
    ]


def group_rows(summary: Summary) -> list[dict[str, str]]:
    labels = next(iter(summary.values())).get("groups", {})
    return [
        {"group": label, "mode": name, "queries": f"{group['queries']:,}", **_cells(each["groups"][label])}
        for label, group in labels.items()
        for name, each in summary.items()
    ]


def notes(summary: Summary) -> list[str]:
    first = next(iter(summary.values()))
    lines = [f"Version {first['version']}, {first['queries']:,} queries. Times are p50 / p95, for 10 hits."]
    if AGREEMENT in first:
        lines.append(f"{AGREEMENT} is the share of exact search's top 10 that the default search finds.")
    if splade := summary.get("splade"):
        lines.append(
            f"SPLADE: {splade['query_nonzeros']:.1f} non-zeros a query, {splade['chunk_nonzeros']:.1f} a chunk, "
            f"FLOPS {splade['flops']:.2f}."
        )
    return lines


def size_text(size: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if size < 999.5:
            return f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:,.1f} TB"


def _cells(values: dict[str, Any]) -> dict[str, str]:
    quality = {name: f"{values[name]:.3f}" for name in (*MEASURES, AGREEMENT) if name in values}
    times = {
        column: " / ".join(_milliseconds(values[f"{part}p{rank}_ms"]) for rank in (50, 95))
        for column, part in _TIMES.items()
    }
    return quality | times


def _milliseconds(value: float) -> str:
    return f"{value:.0f}" if value >= 100 or not value else f"{value:.1f}" if value >= 10 else f"{value:.2f}"
