"""One HTML page that needs no other file, runs no script and fetches nothing."""

from base64 import b64encode
from collections.abc import Iterator
from html import escape

import numpy as np

from lateshard.indexing.evaluation import table
from lateshard.indexing.evaluation.metrics import NDCG
from lateshard.indexing.evaluation.plot import plot
from lateshard.indexing.evaluation.results import Evaluation
from lateshard.indexing.modes.summary import summarize
from lateshard.indexing.search.snapshot import Snapshot

SHOWN_QUERIES = 15
_SHOWN_CHARACTERS = 200

_HEAD = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>lateshard evaluation</title>
<style>
body { font: 15px/1.5 system-ui, sans-serif; color: #1c2330; background: #fff; max-width: 68rem;
  margin: 2rem auto; padding: 0 1rem; }
h2 { font-size: 1.15rem; margin: 2.2rem 0 .3rem; }
h3 { font-size: 1rem; margin: 1.4rem 0 .2rem; overflow-wrap: anywhere; }
p { color: #4d576a; margin: .3rem 0; overflow-wrap: anywhere; }
div { overflow-x: auto; margin: .6rem 0; }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums; }
th, td { text-align: left; vertical-align: top; padding: .3rem 1rem .3rem 0; border-bottom: 1px solid #e1e5ec; }
th { font-size: .85rem; color: #4d576a; }
th, td { white-space: nowrap; }
td:first-child, .queries td:last-child { white-space: normal; overflow-wrap: anywhere; min-width: 7rem; }
.queries td:first-child { width: 12rem; }
.queries td:nth-child(2) { width: 5rem; }
img { width: 100%; }
</style>
<h1>lateshard evaluation</h1>"""


def page(evaluation: Evaluation, snapshot: Snapshot) -> str:
    summary = evaluation.summary
    verdict = table.verdict(summary)
    parts = [
        _HEAD,
        _element("p", _about(snapshot)),
        *([_element("h3", verdict)] if verdict else []),
        _table(table.main_rows(summary)),
        *(_element("p", line) for line in table.notes(summary)),
        _element("h2", "Confidence intervals"),
        _element(
            "p", "95%, by resampling the queries. A difference whose interval holds zero may be chance."
        ),
        _table(table.interval_rows(summary)),
    ]
    if evaluation.groups:
        parts += [_element("h2", "By group"), _table(table.group_rows(summary))]
    if evaluation.is_judged:
        image = b64encode(plot(summary, NDCG)).decode()
        parts += [
            _element("h2", "Quality against latency and size"),
            f'<img alt="{NDCG} against latency and size" src="data:image/svg+xml;base64,{image}">',
            *_differences(evaluation, snapshot, NDCG),
        ]
    return "\n".join([*parts, "</html>\n"])


def _about(snapshot: Snapshot) -> str:
    info = summarize(snapshot.manifest)
    sentences = [f"{info['documents']:,} documents in {info['chunks']:,} chunks."]
    if info["model"]:
        sentences.append(f"MaxSim: {info['model']}, {info['bits']} bits.")
    if info["splade_model"]:
        sentences.append(f"SPLADE: {info['splade_model']}.")
    return " ".join(sentences)


def _differences(evaluation: Evaluation, snapshot: Snapshot, measure: str) -> Iterator[str]:
    values = np.array([result.quality[measure] for result in evaluation.results.values()])
    spreads = np.ptp(values, axis=0)
    widest = [at for at in np.argsort(-spreads, kind="stable")[:SHOWN_QUERIES] if spreads[at] > 0]
    if widest:
        yield _element("h2", "Queries on which the modes differ most")
    for at in widest:
        topic = evaluation.topics[at]
        yield _element("h3", f"{_cut(topic.id)}: {_cut(topic.text)}")
        rows = [
            {
                "mode": name,
                measure: f"{result.quality[measure][at]:.3f}",
                "first hit": _first_hit(snapshot, result.answers[at].ranking.documents),
            }
            for name, result in evaluation.results.items()
        ]
        yield _table(rows, "queries")


def _first_hit(snapshot: Snapshot, documents: np.ndarray) -> str:
    if not len(documents):
        return "(no hits)"
    first_chunk = snapshot.owners.chunks_of(documents[:1])[0]
    id, text, _, _, title, _ = snapshot.chunk(int(first_chunk))
    return f"{_cut(id)}: {_cut(title or text)}"


def _cut(text: str) -> str:
    return text if len(text) <= _SHOWN_CHARACTERS else text[:_SHOWN_CHARACTERS] + "…"


def _table(rows: list[dict[str, str]], style: str = "figures") -> str:
    head = "".join(_element("th", column) for column in rows[0])
    body = ["".join(_element("td", cell) for cell in row.values()) for row in rows]
    lines = "\n".join(f"<tr>{cells}</tr>" for cells in [head, *body])
    return f'<div><table class="{style}">\n{lines}\n</table></div>'


def _element(tag: str, text: str) -> str:
    """All of a user's text enters the page here."""
    return f"<{tag}>{escape(text)}</{tag}>"
