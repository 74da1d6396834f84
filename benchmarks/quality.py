"""nDCG@10 on whole collections, through the real build stages with ColBERTv2's vectors cached.

python -m benchmarks.quality DATA bm25                   documents whole, with no model
python -m benchmarks.quality DATA modes NAME TOKENS      every mode; chunks of so many tokens, a sixth shared
python -m benchmarks.quality DATA int8 NAME TOKENS       int8 against fp32

The manual's table of quality is of these indexes. `modes` built the first two, in one process:

    lateshard build cranfield DATA/cranfield/corpus.jsonl.gz --splade-model rasyosef/splade-tiny --overlap 30
    lateshard build scifact DATA/scifact/corpus.jsonl.gz --splade-model rasyosef/splade-tiny \\
        --chunk-tokens 300 --overlap 50
    lateshard build jsquad DATA/jsquad/corpus.jsonl.gz \\
        --model tokens:sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2

    evaluate() { lateshard eval $1 --queries DATA/$1/queries.jsonl.gz --qrels DATA/$1/qrels/test.tsv "${@:2}"; }
    evaluate cranfield --baseline dense:sentence-transformers/all-MiniLM-L6-v2
    evaluate scifact --baseline dense:sentence-transformers/all-MiniLM-L6-v2
    evaluate cranfield --limit 75 --baseline cross-encoder:cross-encoder/ms-marco-MiniLM-L6-v2
    evaluate scifact --limit 50 --baseline cross-encoder:cross-encoder/ms-marco-MiniLM-L6-v2
    evaluate jsquad --limit 500
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np

import lateshard
from benchmarks.common import CACHE, judgments, print_table, quality, records
from lateshard.api import building
from lateshard.indexing.core.precision import VARIABLE
from lateshard.indexing.core.progress import Display
from lateshard.indexing.core.runner import InProcess
from lateshard.indexing.evaluation.metrics import NDCG, Ranking, measure
from lateshard.indexing.evaluation.uncertainty import interval
from lateshard.indexing.storage.log import Log
from lateshard.indexing.storage.store import Store
from lateshard.indexing.writing.job import Job
from lateshard.workers.child import environment


class Judged:
    """A collection's judged queries."""

    def __init__(self, collection: Path) -> None:
        grades = judgments(collection)
        queries = [query for query in records(collection / "queries.jsonl.gz") if query["_id"] in grades]
        self.texts = [query["text"] for query in queries]
        self._grades = [grades[query["_id"]] for query in queries]

    def ndcg(self, answers: list[list[str]]) -> np.ndarray:
        """Each query's nDCG@10, from its ids, best first."""
        rankings = [Ranking(np.array(ids), np.zeros(len(ids))) for ids in answers]
        return measure(rankings, self._grades, [NDCG])[NDCG]

    def answers(self, index: lateshard.Index, **options: object) -> list[list[str]]:
        return [[hit.id for hit in hits] for hits in index.search_many(self.texts, **options)]

    def search(self, index: lateshard.Index, **options: object) -> np.ndarray:
        return self.ndcg(self.answers(index, **options))


def build(index: Path, collection: Path, **settings: object) -> lateshard.Index:
    request, _ = building.prepare("build", index, [collection / "corpus.jsonl.gz"], settings)
    Job(Log(Store(index)), request).run(InProcess(progress=Display()))
    return lateshard.open(index)


def cached_index(collection: Path, chunk_tokens: int, precision: str = "int8") -> Path:
    """The folder of an index with ColBERTv2 and splade-tiny, whose documents were encoded in a precision."""
    from benchmarks.vectors import PRECISIONS, cached_models, chunking, named
    from tests.checkpoints import trained_splade

    folder = CACHE / f"{named(f'{collection.name}-{chunk_tokens}', precision)}-index"
    if Log(Store(folder)).head_or_none() is None:
        cached_models(chunk_tokens, precision)  # The build's models share its encoder, and so its cache.
        with environment({VARIABLE: PRECISIONS[precision]}):
            build(folder, collection, splade_model=trained_splade(), **chunking(chunk_tokens))
    return folder


def bm25(data: Path) -> None:
    rows = []
    for name in ("cranfield", "scifact", "jsquad"):
        with tempfile.TemporaryDirectory() as folder:
            index = build(Path(folder), data / name, model="none", chunk_tokens=100_000)
            rows.append([name, f"{Judged(data / name).search(index).mean():.4f}"])
    print_table(["Collection", "BM25"], rows)


def modes(collection: Path, chunk_tokens: int) -> None:
    names = ["maxsim", "splade", "bm25", "hybrid"]
    index, judged = lateshard.open(cached_index(collection, chunk_tokens)), Judged(collection)
    rows = []
    for mode in names:
        found, truth = (judged.answers(index, mode=mode, exact=exact) for exact in (False, True))
        rows.append([mode, f"{judged.ndcg(found).mean():.4f}", quality(found, truth)])
    print_table([collection.name, "nDCG@10", "Recall@10 of exact / best found"], rows)


def int8(collection: Path, chunk_tokens: int) -> None:
    """Each codebook adds noise of its own to an index's figure. Uncompressed vectors show the encoder's alone."""
    from benchmarks.vectors import PRECISIONS, cached_models, chunk_scores

    judged, scores = Judged(collection), {}
    ids = np.array([record["_id"] for record in records(collection / "corpus.jsonl.gz")])
    vectors = {
        name: cached_models(chunk_tokens, name).maxsim.encode_queries(judged.texts) for name in PRECISIONS
    }
    for documents, queries in [("fp32", "fp32"), ("int8", "int8"), ("fp32", "int8")]:
        by_document = np.full((len(ids), len(judged.texts)), -np.inf)
        for number, _, own in chunk_scores(
            cached_models(chunk_tokens, documents), collection, vectors[queries]
        ):
            by_document[number] = np.maximum(by_document[number], own)
        with environment({VARIABLE: PRECISIONS[queries]}):
            index = lateshard.open(cached_index(collection, chunk_tokens, documents))
            found = [[hit.id for hit in index.search(vectors=query)] for query in vectors[queries]]
            scores[documents, queries] = {
                "MaxSim, uncompressed": judged.ndcg(ids[np.argsort(-by_document.T)[:, :10]].tolist()),
                "MaxSim, index": judged.ndcg(found),
                "SPLADE, index": judged.search(index, mode="splade"),
            }

    reference = scores.pop(("fp32", "fp32"))
    rows = [
        [name, f"{values.mean():.4f}", *(_against(own[name], values) for own in scores.values())]
        for name, values in reference.items()
    ]
    print_table([collection.name, "fp32", "int8", "fp32 documents, int8 queries"], rows)


def _against(values: np.ndarray, reference: np.ndarray) -> str:
    """With the 95% interval of the difference, paired by query."""
    low, high = interval(values - reference)
    return f"{values.mean():.4f} ({low:+.4f} to {high:+.4f})"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("what", choices=["bm25", "modes", "int8"])
    parser.add_argument("name", nargs="?", default="cranfield")
    parser.add_argument("tokens", nargs="?", type=int, default=180)
    arguments = parser.parse_args()
    if arguments.what == "bm25":
        bm25(arguments.data)
    else:
        {"modes": modes, "int8": int8}[arguments.what](arguments.data / arguments.name, arguments.tokens)
