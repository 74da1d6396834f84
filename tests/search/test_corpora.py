"""Corpora and ids of the kinds that break search engines."""

import math

import pytest

import lateshard
from tests.checkpoints import DOCUMENT_LENGTH
from tests.indexes import built, corpus, run, sentence, write_jsonl

MODES = ["maxsim", "splade", "bm25", "hybrid"]
IDS = ["007", "7", "a/b c", "文書", str(2**63 + 1), "https://example.org/" + "p" * 280]


@pytest.fixture
def models(model, splade_model):
    return {"model": model, "splade_model": splade_model}


@pytest.mark.parametrize("count", [0, 1, 3, 12])
def test_tiny_corpora_build_and_take_an_upsert(tmp_path, models, count):
    documents = corpus(count)
    index = built(tmp_path, documents, **models)
    for mode in MODES:
        hits = index.search(sentence(0), mode=mode)
        assert [hit.id for hit in hits[:1]] == ["d0"][:count]
    index.upsert([{"id": "new", "text": "zebra quilt"}])
    assert [index.search("zebra quilt", mode=mode)[0].id for mode in MODES] == ["new"] * 4


def test_thousands_of_copies_and_one_other(tmp_path, models):
    copies = [{"id": f"copy{number}", "text": "the cat is in the document"} for number in range(5000)]
    index = built(tmp_path, [*copies, {"id": "other", "text": sentence(1)}], **models)
    for mode in MODES:
        assert index.search(sentence(1), mode=mode)[0].id == "other"
        ten = index.search("the cat", mode=mode)
        assert all(math.isfinite(hit.score) for hit in ten)
        assert len({hit.id for hit in ten}) == 10
        assert ten == lateshard.open(tmp_path / "index").search("the cat", mode=mode)
        assert [hit.id for hit in index.search("the cat", 30, mode=mode)[:10]] == [hit.id for hit in ten]


def test_rows_without_text_are_skipped_and_reported(tmp_path, model):
    texts = {"a": "apple", "empty": "", "b": "banana", "blank": " \t\n", "null": None, "c": "cherry"}
    index = built(tmp_path, [{"id": id, "text": text} for id, text in texts.items()], model=model)
    assert index.report.skipped_ids == ("empty", "blank", "null")
    assert index.report.added + index.report.skipped == len(texts)
    assert [index.search(word)[0].id for word in ("apple", "banana", "cherry")] == ["a", "b", "c"]


def test_awkward_ids_stay_distinct(tmp_path, model):
    documents = [{"id": id, "text": sentence(number)} for number, id in enumerate(IDS)]
    documents[4]["id"] = 2**63 + 1
    index = built(tmp_path, documents, model=model)
    for number, id in enumerate(IDS):
        assert index.search(sentence(number))[0].id == id
        assert index.get(id).text == sentence(number)
    for number, id in enumerate(IDS):
        assert index.delete([id]).deleted == 1
        assert [other for other in IDS if index.get(other)] == IDS[number + 1 :]


def test_the_last_row_of_an_id_wins_across_files(tmp_path, model):
    first = write_jsonl(tmp_path / "a.jsonl", [{"id": "x", "text": "apple"}, {"id": "y", "text": "dog"}])
    second = write_jsonl(tmp_path / "b.jsonl", [{"id": "x", "text": "banana"}])
    report = run("build", tmp_path / "index", first, second, model=model)
    assert (report.added, report.skipped, report.duplicate_ids) == (2, 1, ("x",))
    index = lateshard.open(tmp_path / "index")
    assert [hit.text for hit in index.search("apple") if hit.id == "x"] == ["banana"]


def test_odd_characters_come_back_as_given(tmp_path, models):
    odd = "tab\there\r\nline\u2028next 😀 lone \ud83d end "
    texts = {"odd": odd * 12 + "zebra", "plain": "the dog"}
    documents = [
        {"id": id, "text": text, "title": text[:30], "note": text[:40]} for id, text in texts.items()
    ]
    index = built(tmp_path, documents, **models)
    assert index.get("odd") == lateshard.Document(
        "odd", texts["odd"], texts["odd"][:30], {"note": texts["odd"][:40]}
    )
    for mode in MODES:
        hits = index.search("zebra\t😀 \ud83d\u2028here", 50, mode=mode, per="chunk", explain=True)
        assert len(hits) > 3
        assert all(texts[hit.id][hit.start : hit.end] == hit.text for hit in hits)
        assert index.search("the dog", mode=mode)[0].id == "plain"


@pytest.mark.parametrize("kind", ["5 MB", "no spaces"])
def test_the_last_word_of_a_huge_document_is_found(tmp_path, model, kind):
    # Few tokens to a character keep this quick.
    body = (
        ("document" + " " * 30 + "number.\n\n" + " " * 60) * 47_000 if kind == "5 MB" else "ab-cd," * 17_000
    )
    index = built(
        tmp_path, [{"id": "huge", "text": body + "zebra"}, *corpus(5)], model=model, chunk_tokens=120
    )
    for mode in ("maxsim", "bm25"):
        hit = index.search("zebra", mode=mode)[0]
        assert (hit.id, hit.text[-5:], hit.end) == ("huge", "zebra", len(body) + 5)
    assert len(index.search("document", k=6)) == 6


def test_texts_round_the_models_limit_lose_no_token(tmp_path, model):
    room = DOCUMENT_LENGTH - 3
    documents = [{"id": str(size), "text": "cat " * (size - 1) + "dog"} for size in range(room - 3, room + 6)]
    index = built(tmp_path, documents, model=model)
    hits = index.search("dog", 20, explain=True)
    assert len(hits) == len(documents)
    for hit in hits:
        [dog] = [part for part in hit.explanation if part.term == "dog"]
        assert (dog.match, dog.end) == ("dog", len(index.get(hit.id).text))


@pytest.mark.parametrize("last", ["apple", "banana"])
def test_the_last_word_of_a_long_query_counts(tmp_path, models, last):
    index = built(tmp_path, [{"id": word, "text": f"the {word}"} for word in ("apple", "banana")], **models)
    assert [index.search("the " * 59 + last, mode=mode)[0].id for mode in MODES] == [last] * 4


def test_the_build_says_when_the_model_cannot_read_the_text(tmp_path, model):
    index = built(tmp_path, [{"id": "a", "text": "梅雨前線は停滞性の前線。"}], model=model)
    [warning] = index.report.warnings
    assert "% of the tokens are unknown" in warning
    assert "JaColBERT" in warning
    assert index.search("前線", mode="bm25")[0].id == "a"
