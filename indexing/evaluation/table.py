"""An evaluation's summary as cells of text, for the terminal, the report and the flow's artifact alike."""

from typing import Any

from lateshard.indexing.evaluation.metrics import AGREEMENT, BEST_FOUND, MEASURES, NDCG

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


def interval_rows(summary: Summary) -> list[dict[str, str]]:
    top = next((each["difference"]["from"] for each in summary.values() if "difference" in each), None)
    rows = []
    for name, each in summary.items():
        spans = {key: f"{low:.3f} to {high:.3f}" for key, (low, high) in each["intervals"].items()}
        row = {"95% interval": name, **_quality_cells(spans)}
        if top:
            gap = each.get("difference")
            cell = "{:+.3f} ({:+.3f} to {:+.3f})".format(gap["mean"], *gap["interval"]) if gap else ""
            row[f"{NDCG} against {top}"] = cell
        rows.append(row)
    return rows


def verdict(summary: Summary) -> str | None:
    """What the figures say of which mode to choose."""
    if AGREEMENT in next(iter(summary.values())):
        return (
            "With no judgments, these figures are not a ranking of the modes and say nothing of relevance: "
            "each mode is compared only with its own exact search. To compare modes, give --qrels."
        )
    gaps = {name: each["difference"] for name, each in summary.items() if "difference" in each}
    if not gaps:
        return None
    top = next(iter(gaps.values()))["from"]
    if tied := [name for name, gap in gaps.items() if not gap["real"]]:
        return f"No winner: on these queries, {NDCG} does not tell {top} from {' or '.join(tied)}."
    return f"{top} has the highest {NDCG}, and leads each of the others by more than chance."


def notes(summary: Summary) -> list[str]:
    first = next(iter(summary.values()))
    lines = [f"Version {first['version']}, {first['queries']:,} queries. Times are p50 / p95, for 10 hits."]
    if count := first["queries_in_index"]:
        lines.append(f"Queries that are themselves documents are left out of their own hits: {count:,}.")
    if AGREEMENT in first:
        lines.append(f"{AGREEMENT} is the share of a mode's exact top 10 that its default search finds.")
    lines.append("best found is the share of queries whose best hit under exact search is in the top 10.")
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


def _quality_cells(texts: dict[str, str]) -> dict[str, str]:
    cells = {name: texts[name] for name in (*MEASURES, AGREEMENT) if name in texts}
    return cells | {
        "best found": texts.get(BEST_FOUND, "")
    }  # A baseline has no exact search to compare with.


def _cells(values: dict[str, Any]) -> dict[str, str]:
    names = values.keys() & {*MEASURES, AGREEMENT, BEST_FOUND}
    quality = _quality_cells({name: f"{values[name]:.3f}" for name in names})
    times = {
        column: " / ".join(_milliseconds(values[f"{part}p{rank}_ms"]) for rank in (50, 95))
        for column, part in _TIMES.items()
    }
    return quality | times


def _milliseconds(value: float) -> str:
    return f"{value:.0f}" if value >= 100 or not value else f"{value:.1f}" if value >= 10 else f"{value:.2f}"
