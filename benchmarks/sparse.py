"""SPLADE search against Seismic and BMP, and BM25 against bm25s: top 10, one thread, one run.

    python -m benchmarks.sparse DATA_DIR

The passages are the sentences of the English collections. The first run encodes them and builds the peers'
indexes; both are kept in the cache folder.
"""

import argparse
import json
import re
import tempfile
from pathlib import Path

import numpy as np
from scipy import sparse

import lateshard
from benchmarks.common import CACHE, hardware, print_table, records, run_peer, time_queries

COLLECTIONS = ("cranfield", "scifact", "vaswani", "squad-long")
QUERIES_EACH = 300
FOLDER = CACHE / "sparse"
RECALL_LEVELS = (0.95, 0.98, 0.99, 0.995)


def texts_of(data: Path) -> dict[str, list[str]]:
    """Every distinct sentence of the English collections, and some queries from each collection."""
    passages, queries = [], []
    for name in COLLECTIONS:
        for document in records(data / name / "corpus.jsonl.gz"):
            passages += re.split(r"(?<=[.?!])\s+", document["text"])
        asked = [query["text"] for query in records(data / name / "queries.jsonl.gz")]
        queries += asked[:: max(1, len(asked) // QUERIES_EACH)][:QUERIES_EACH]
    sentences = [text for text in dict.fromkeys(passages) if len(text.split()) >= 3]
    return {"passages": sentences, "queries": queries}


def encoded(name: str, texts: list[str]) -> sparse.csr_array:
    path = FOLDER / f"{name}.npz"
    if not path.exists():
        from sentence_transformers import SparseEncoder

        model = SparseEncoder(str(CACHE / "splade-tiny"), device="cpu")
        vectors = model.encode(texts, batch_size=1, show_progress_bar=True).coalesce()
        matrix = sparse.csr_array((vectors.values().numpy(), vectors.indices().numpy()), shape=vectors.shape)
        sparse.save_npz(path, matrix, compressed=False)
    return sparse.load_npz(path)


def as_dicts(rows: sparse.csr_array) -> list[dict[int, float]]:
    bounds = zip(rows.indptr, rows.indptr[1:], strict=False)
    return [dict(zip(rows.indices[a:b].tolist(), rows.data[a:b].tolist(), strict=True)) for a, b in bounds]


def true_hits(passages: sparse.csr_array, queries: sparse.csr_array) -> list[set[int]]:
    """Each query's top 10 by unquantised weights, and whatever ties with the tenth."""
    by_term = passages.T.tocsr()
    scores = ((queries[[number]] @ by_term).toarray()[0] for number in range(queries.shape[0]))
    return [set(np.flatnonzero(row >= np.partition(row, -10)[-10] * (1 - 1e-6)).tolist()) for row in scores]


def recall_at_10(found: list[list[int]], truth: list[set[int]]) -> float:
    return float(np.mean([len(want.intersection(got)) / 10 for got, want in zip(found, truth, strict=True)]))


def best_settings(results: dict[str, dict], truth: list[set[int]]) -> list[tuple[str, float, float]]:
    """A peer's quickest setting for each level of recall that it reaches, and for its highest recall."""
    measured = [(name, recall_at_10(run["found"], truth), run["seconds"]) for name, run in results.items()]
    highest = max(recall for _, recall, _ in measured)
    levels = [*(level for level in RECALL_LEVELS if level < highest), highest]
    quickest = (min((run for run in measured if run[1] >= level), key=lambda run: run[2]) for level in levels)
    return list(dict.fromkeys(quickest))


def timing(seconds: float, ours: float) -> list[str]:
    return [f"{seconds * 1e6:.0f}", f"{seconds / ours:.1f}x"]


def compare_splade(texts: dict[str, list[str]], scratch: Path) -> None:
    passages, queries = (encoded(name, texts[name]) for name in ("passages", "queries"))
    truth = true_hits(passages, queries)
    index = lateshard.create(str(scratch / "splade"), model=None)
    index.upsert([{"id": str(number), "sparse": vector} for number, vector in enumerate(as_dicts(passages))])
    answers, ours = time_queries(lambda query: index.search(sparse=query, k=10), as_dicts(queries))
    recall = recall_at_10([[int(hit.id) for hit in hits] for hits in answers], truth)

    rows = [["lateshard", "default", f"{recall:.4f}", *timing(ours, ours)]]
    for peer in ("Seismic", "BMP"):
        for setting, recall, seconds in best_settings(run_peer(peer.lower(), FOLDER), truth):
            rows.append([peer, setting, f"{recall:.4f}", *timing(seconds, ours)])
    terms = [matrix.nnz / matrix.shape[0] for matrix in (passages, queries)]
    print(f"SPLADE (splade-tiny): {terms[0]:.0f} terms a passage, {terms[1]:.0f} a query\n")
    print_table(["Engine", "Setting", "Recall@10", "µs a query", "Time over lateshard's"], rows)


def compare_bm25(texts: dict[str, list[str]], scratch: Path) -> None:
    index = lateshard.create(str(scratch / "bm25"), model=None)
    index.upsert([{"id": str(number), "text": text} for number, text in enumerate(texts["passages"])])
    _, ours = time_queries(lambda query: index.search(query, mode="bm25", k=10), texts["queries"])

    (scratch / "texts.json").write_text(json.dumps(texts))
    rows = [["lateshard", "text, one query a call", *timing(ours, ours)]]
    for form, seconds in run_peer("bm25s", scratch / "texts.json").items():
        rows.append(["bm25s (numba)", form, *timing(seconds, ours)])
    print("BM25\n")
    print_table(["Engine", "Input", "µs a query", "Time over lateshard's"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder of collections in the BEIR layout, gzipped")
    parser.add_argument("--only", choices=["splade", "bm25"])
    arguments = parser.parse_args()
    texts = texts_of(arguments.data)
    FOLDER.mkdir(parents=True, exist_ok=True)
    print(f"{len(texts['passages']):,} sentences, {len(texts['queries'])} queries; {hardware()}\n")
    with tempfile.TemporaryDirectory() as scratch:
        if arguments.only != "bm25":
            compare_splade(texts, Path(scratch))
        if arguments.only != "splade":
            compare_bm25(texts, Path(scratch))


if __name__ == "__main__":
    main()
