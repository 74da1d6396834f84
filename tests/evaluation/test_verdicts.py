"""What the terminal and the report say of which mode to choose."""

import re

import pytest
from typer.testing import CliRunner

import lateshard
from lateshard.cli.main import app
from tests import indexes

WORDS = ["apple", "banana", "cherry", "laptop", "light", "cat", "dog", "index", "search", "number"]


@pytest.fixture(scope="module")
def index(tmp_path_factory, model):
    folder = tmp_path_factory.mktemp("verdicts") / "index"
    records = [
        {"id": word, "text": f"{word} {first}{first}"}
        for word, first in zip(WORDS, "bcdfghjklm", strict=True)
    ]
    lateshard.create(folder, model=model).upsert(records)
    return folder


def outputs(index, folder, texts, judged=True):
    queries = [{"id": f"q{word}", "text": text} for word, text in zip(WORDS, texts, strict=True)]
    (folder / "qrels").write_text("".join(f"q{word} 0 {word} 1\n" for word in WORDS))
    command = ["eval", index, "--queries", indexes.write_jsonl(folder / "queries.jsonl", queries)]
    command += ["--mode", "maxsim", "--mode", "bm25", "--report", folder / "report.html"]
    command += ["--qrels", folder / "qrels"] * judged
    printed = CliRunner().invoke(app, list(map(str, command)), catch_exceptions=False).stdout
    print(printed)
    return " ".join(printed.split()), (folder / "report.html").read_text(encoding="utf-8")


def test_a_tie_has_no_winner(index, tmp_path):
    for output in outputs(index, tmp_path, WORDS):
        assert "No winner" in output and "1.000 to 1.000" in output and "+0.000 (+0.000 to +0.000)" in output
        assert not re.search(r"\bbest\b(?! found| hit)", output)


def test_a_real_difference_has_one(index, tmp_path):
    """A longer word is another term to BM25, and has the same first piece for the model."""
    for output in outputs(index, tmp_path, [f"{word}zz" for word in WORDS]):
        assert "maxsim has the highest nDCG@10" in output and "No winner" not in output


def test_agreement_is_no_ranking(index, tmp_path):
    for output in outputs(index, tmp_path, WORDS, judged=False):
        assert "not a ranking of the modes" in output and "1.000 to 1.000" in output
        assert "against" not in output and "winner" not in output
