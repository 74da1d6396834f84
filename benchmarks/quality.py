"""nDCG@10 of every mode on whole collections, through the real build stages with ColBERTv2's vectors cached.

python -m benchmarks.quality DATA bm25                   documents whole, with no model
python -m benchmarks.quality DATA modes NAME TOKENS      every mode, with chunks of so many tokens
"""

import argparse
import tempfile
from pathlib import Path

import lateshard
from benchmarks.common import CACHE, judgments, ndcg, print_table, records
from lateshard.api import building
from lateshard.indexing.progress import Display
from lateshard.indexing.runner import InProcess
from lateshard.indexing.storage.log import Log
from lateshard.indexing.storage.store import Store
from lateshard.indexing.writing.job import Job


def build(index: Path, collection: Path, **settings: object) -> lateshard.Index:
    request, _ = building.prepare("build", index, [collection / "corpus.jsonl.gz"], settings)
    Job(Log(Store(index)), request).run(InProcess(progress=Display()))
    return lateshard.open(index)


def quality(index: lateshard.Index, collection: Path, **options: object) -> str:
    judged = judgments(collection)
    queries = [query for query in records(collection / "queries.jsonl.gz") if query["_id"] in judged]
    answers = index.search_many([query["text"] for query in queries], **options)
    run = {query["_id"]: [hit.id for hit in hits] for query, hits in zip(queries, answers, strict=True)}
    return f"{ndcg(collection, run):.4f}"


def bm25(data: Path) -> None:
    rows = []
    for name in ("cranfield", "scifact", "jsquad"):
        with tempfile.TemporaryDirectory() as folder:
            index = build(Path(folder), data / name, model="none", chunk_tokens=100_000)
            rows.append([name, quality(index, data / name)])
    print_table(["Collection", "BM25"], rows)


def modes(collection: Path, chunk_tokens: int) -> None:
    folder = CACHE / f"{collection.name}-{chunk_tokens}-index"
    if Log(Store(folder)).head_or_none() is None:
        from benchmarks.vectors import cached_models
        from tests.checkpoints import trained_splade

        cached_models(chunk_tokens)  # The build's models share its encoder, and so its cache.
        build(folder, collection, splade_model=trained_splade(), chunk_tokens=chunk_tokens)
    names = ["maxsim", "splade", "bm25", "hybrid"]
    index = lateshard.open(folder)
    print_table(
        ["Collection", *names],
        [[collection.name, *(quality(index, collection, mode=mode) for mode in names)]],
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("what", choices=["bm25", "modes"])
    parser.add_argument("name", nargs="?", default="cranfield")
    parser.add_argument("tokens", nargs="?", type=int, default=180)
    arguments = parser.parse_args()
    if arguments.what == "bm25":
        bm25(arguments.data)
    else:
        modes(arguments.data / arguments.name, arguments.tokens)
