"""How often one of the 5 best chunks holds a question's whole answer, at each overlap, on squad-long.

python -m benchmarks.overlap DATA bm25 [--chunk-tokens N]    with no model, so that a token is a word
python -m benchmarks.overlap DATA maxsim --articles 12       with ColBERTv2 in int8

A question that takes two sentences is two of SQuAD's, joined, whose answers lie in neighbouring sentences. Both
sentences must be in one chunk. It also checks that every character that is not white space lies in some chunk.
"""

import argparse
import gzip
import json
import random
import re
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.common import print_table, records
from benchmarks.quality import build
from lateshard.indexing.evaluation.uncertainty import interval
from lateshard.indexing.models.loaded import Models
from lateshard.indexing.storage.log import Log
from lateshard.indexing.storage.store import Store

K = 5
MAXSIM_QUESTIONS = 600
_SENTENCE = re.compile(r"\S.*?(?:(?<=[a-z\d)]{2})[.!?][\"')]?(?= [A-Z])|$)", re.MULTILINE)

Span = tuple[int, int]


class Question(NamedTuple):
    text: str
    document: str
    answers: list[Span]

    def is_answered_by(self, chunks: Iterable[Span]) -> bool:
        return any(start <= first and last <= end for start, end in chunks for first, last in self.answers)


def questions_of(collection: Path, articles: list[dict]) -> list[Question]:
    ids = {article["_id"] for article in articles}
    texts = {query["_id"]: query["text"] for query in records(collection / "queries.jsonl.gz")}
    return [
        Question(
            texts[row["query-id"]], row["corpus-id"], [(one["start"], one["end"]) for one in row["answers"]]
        )
        for row in records(collection / "answers.jsonl.gz")
        if row["corpus-id"] in ids
    ]


def in_pairs(articles: list[dict], questions: list[Question]) -> Iterator[Question]:
    for article in articles:
        text, own = article["text"], [each for each in questions if each.document == article["_id"]]
        sentences = [match.span() for match in _SENTENCE.finditer(text)]
        asked = [next((each.text for each in own if each.is_answered_by([span])), None) for span in sentences]
        for at in range(len(sentences) - 1):
            start, end = sentences[at][0], sentences[at + 1][1]
            if asked[at] and asked[at + 1] and "\n" not in text[start:end]:
                yield Question(f"{asked[at]} {asked[at + 1]}", article["_id"], [(start, end)])


def blanked(articles: list[dict], questions: list[Question], marks: str) -> tuple[list[dict], list[Question]]:
    """With spaces for some characters, so that offsets hold."""
    texts = {article["_id"]: re.sub(marks, " ", article["text"]) for article in articles}

    def trimmed(text: str, start: int, end: int) -> Span:
        return end - len(text[start:end].lstrip()), start + len(text[start:end].rstrip())

    return [article | {"text": texts[article["_id"]]} for article in articles], [
        each._replace(answers=[trimmed(texts[each.document], *span) for span in each.answers])
        for each in questions
    ]


def chunks_and_tokens(models: Models, articles: list[dict]) -> tuple[dict[str, list[Span]], int]:
    """Each document's chunks, which must hold every character that is not white space, and the tokens in all."""
    chunks, inputs = {}, []
    for article in articles:
        text = article["text"]
        chunks[article["_id"]] = spans = [chunk[:2] for chunk in models.chunk(article["title"], text)]
        inputs += [f"{article['title']} {text[start:end]}" for start, end in spans]
        left_out = np.array([not character.isspace() for character in text])
        for start, end in spans:
            left_out[start:end] = False
        if left_out.any():
            raise SystemExit(f"Character {left_out.argmax()} of {article['_id']} is in no chunk")
    if models.maxsim:
        return chunks, sum(models.maxsim.checkpoint.document_tokenizer.count_inputs(inputs))
    return chunks, sum(len(text.split()) for text in inputs)


def answered(articles: list[dict], questions: list[Question], **settings) -> tuple[np.ndarray, float, int]:
    """For each question, whether it is. Then the share whose answer is in no chunk, and the tokens."""
    with tempfile.TemporaryDirectory() as scratch:
        with gzip.open(Path(scratch, "corpus.jsonl.gz"), "wt", encoding="utf-8") as lines:
            lines.writelines(json.dumps(article) + "\n" for article in articles)
        folder = Path(scratch, "index")
        index = build(folder, Path(scratch), **settings)
        chunks, tokens = chunks_and_tokens(Models(Log(Store(folder)).head().settings), articles)
        found = index.search_many([each.text for each in questions], k=K, per="chunk")
    own = (
        [(hit.start, hit.end) for hit in hits if hit.id == each.document]
        for each, hits in zip(questions, found, strict=True)
    )
    cut = np.mean([not each.is_answered_by(chunks[each.document]) for each in questions])
    return np.array([*map(Question.is_answered_by, questions, own)], float), cut, tokens


def cases(collection: Path, count: int | None) -> dict[str, tuple[list[dict], list[Question]]]:
    articles = records(collection / "corpus.jsonl.gz")
    articles = random.Random(1).sample(articles, count) if count else articles
    questions = questions_of(collection, articles)
    return {
        "As it is": (articles, questions),
        "Two sentences": (articles, [*in_pairs(articles, questions)]),
        "No punctuation": blanked(articles, questions, r"[^\w\s]"),
        "No punctuation or paragraphs": blanked(articles, questions, r"[^\w ]"),
    }


def main(data: Path, mode: str, articles: int | None, chunk_tokens: int) -> None:
    settings = {"model": "none", "chunk_tokens": chunk_tokens} if mode == "bm25" else {}
    if mode == "maxsim":
        from benchmarks.vectors import cached_models

        _kept = cached_models(180, "int8")  # The builds' models share its encoder, and so its cache.
    rows = []
    for name, (texts, questions) in cases(data / "squad-long", articles).items():
        if mode == "maxsim":
            questions = random.Random(1).sample(questions, min(MAXSIM_QUESTIONS, len(questions)))
        results = {
            overlap: answered(texts, questions, overlap=overlap, **settings) for overlap in (0, "auto")
        }
        for overlap, (each, cut, tokens) in results.items():
            change = "{:+.1f} to {:+.1f}".format(*interval(100 * (each - results[0][0]))) if overlap else ""
            rows.append([name, overlap, f"{tokens:,}", f"{cut:.2%}", f"{each.mean():.1%}", change])
    print_table(
        ["Text", "Overlap", "Tokens", "Answer in no chunk", f"In the best {K}", "Change, 95% interval"], rows
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("mode", choices=["bm25", "maxsim"])
    parser.add_argument("--articles", type=int, help="use only so many, chosen at random")
    parser.add_argument("--chunk-tokens", type=int, default=128)
    main(**vars(parser.parse_args()))
