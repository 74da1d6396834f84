"""How often one of the 5 best chunks holds a question's whole answer, at each overlap, on squad-long.

python -m benchmarks.overlap DATA bm25       every question, with no model
python -m benchmarks.overlap DATA maxsim     1,000 of them, with ColBERTv2 in int8

Both also check that every character that is not white space lies in some chunk.
"""

import argparse
import gzip
import json
import random
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.common import print_table, records
from benchmarks.quality import build
from lateshard.indexing.chunking.chunker import Span
from lateshard.indexing.evaluation.uncertainty import interval
from lateshard.indexing.models.loaded import Models
from lateshard.indexing.storage.log import Log
from lateshard.indexing.storage.store import Store

K = 5
SAMPLE = 1000


class Question(NamedTuple):
    text: str
    document: str
    answers: list[Span]

    def is_answered_by(self, chunks: Iterable[Span]) -> bool:
        return any(start <= first and last <= end for start, end in chunks for first, last in self.answers)


def some_articles(collection: Path, count: int | None, folder: Path) -> list[Question]:
    """Write a corpus of so many articles, or of all, into a folder, and give their questions."""
    articles = records(collection / "corpus.jsonl.gz")
    articles = random.Random(1).sample(articles, count) if count else articles
    with gzip.open(folder / "corpus.jsonl.gz", "wt", encoding="utf-8") as lines:
        lines.writelines(json.dumps(article) + "\n" for article in articles)
    ids = {article["_id"] for article in articles}
    texts = {query["_id"]: query["text"] for query in records(collection / "queries.jsonl.gz")}
    return [
        Question(
            texts[row["query-id"]], row["corpus-id"], [(one["start"], one["end"]) for one in row["answers"]]
        )
        for row in records(collection / "answers.jsonl.gz")
        if row["corpus-id"] in ids
    ]


def checked_chunks(models: Models, collection: Path) -> dict[str, list[Span]]:
    """Each document's chunks, which must hold every character that is not white space."""
    chunks = {}
    for record in records(collection / "corpus.jsonl.gz"):
        chunks[record["_id"]] = models.chunk(record["title"], record["text"])
        left_out = np.array([not character.isspace() for character in record["text"]])
        for start, end in chunks[record["_id"]]:
            left_out[start:end] = False
        if left_out.any():
            raise SystemExit(f"Character {left_out.argmax()} of {record['_id']} is in no chunk")
    return chunks


def sweep(
    collection: Path, questions: list[Question], asked: list[dict], overlaps: list[int], **settings
) -> None:
    """`asked` has the arguments of each question's search. Changes are from the first overlap."""
    rows, reference = [], None
    for overlap in overlaps:
        with tempfile.TemporaryDirectory() as folder:
            index = build(Path(folder), collection, overlap=overlap, **settings)
            chunks = checked_chunks(Models(Log(Store(folder)).head().settings), collection)
            answered = np.zeros(len(questions))
            for number, (question, arguments) in enumerate(zip(questions, asked, strict=True)):
                hits = index.search(k=K, per="chunk", **arguments)
                own = [(hit.start, hit.end) for hit in hits if hit.id == question.document]
                answered[number] = question.is_answered_by(own)
        reference = answered if reference is None else reference
        low, high = interval(100 * (answered - reference))
        cut = np.mean([not question.is_answered_by(chunks[question.document]) for question in questions])
        count = sum(map(len, chunks.values()))
        rows.append(
            [overlap, f"{count:,}", f"{cut:.2%}", f"{answered.mean():.1%}", f"{low:+.1f} to {high:+.1f}"]
        )
    print_table(["Overlap", "Chunks", "Answer in no chunk", f"In the best {K}", "Change, 95% interval"], rows)


def bm25(collection: Path, questions: list[Question]) -> None:
    asked = [{"query": question.text} for question in questions]
    overlaps = [0, *(256 // share for share in (24, 12, 6, 4, 2))]
    sweep(collection, questions, asked, overlaps, model="none", chunk_tokens=256)


def maxsim(collection: Path, everyone: list[Question]) -> None:
    from benchmarks.vectors import cached_models

    questions = random.Random(1).sample(everyone, SAMPLE)
    encoder = cached_models(180, "int8").maxsim  # The builds' models share it, and so its cache.
    asked = [
        {"vectors": query} for query in encoder.encode_queries([question.text for question in questions])
    ]
    sweep(collection, questions, asked, [0, 30], chunk_tokens=180)
    print("BM25 on the same chunks, with every question\n")
    sweep(
        collection,
        everyone,
        [{"query": one.text, "mode": "bm25"} for one in everyone],
        [0, 30],
        chunk_tokens=180,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("mode", choices=["bm25", "maxsim"])
    parser.add_argument("--articles", type=int, help="use only so many, chosen at random")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        chosen = some_articles(arguments.data / "squad-long", arguments.articles, Path(scratch))
        {"bm25": bm25, "maxsim": maxsim}[arguments.mode](Path(scratch), chosen)
