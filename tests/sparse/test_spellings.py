"""BM25 finds a word however it is marked or joined, and puts the query's own spelling first."""

import pytest

import lateshard
from lateshard.indexing.modes.sparse import analysis


def index_of(folder, *texts, language="english"):
    index = lateshard.create(folder, model=None, language=language)
    index.upsert({"id": text, "text": text} for text in texts)
    return index


def found(index, query, **options):
    return [hit.id for hit in index.search(query, **options)]


@pytest.mark.parametrize(
    ("language", "one", "other"),
    [
        ("english", "café", "cafe"),
        ("french", "Cœur", "coeur"),
        ("none", "Łódź", "LODZ"),
        ("none", "Việt", "viet"),
        ("turkish", "İzmir", "izmir"),
        ("none", "ısparta", "ISPARTA"),
        ("none", "οδός", "ΟΔΟΣ"),
        ("none", "ёлка", "елка"),
        ("none", "كِتَاب", "كتاب"),
        ("none", "שָׁלוֹם", "שלום"),
    ],
)
def test_marks_fold_and_the_exact_spelling_comes_first(tmp_path, language, one, other):
    index = index_of(tmp_path, one, other, "filler", language=language)
    for query, second in [(one, other), (other, one)]:
        assert found(index, query) == found(index, query, must=query) == [query, second]


@pytest.mark.parametrize(("one", "other"), [("ガ", "カ"), ("мой", "мои"), ("कुल", "कल"), ("ป่า", "ป้า")])
def test_marks_that_make_another_word_stay(tmp_path, one, other):
    assert found(index_of(tmp_path, one, other, language="none"), one, must=one) == [one]


@pytest.mark.parametrize(
    ("typed", "typeset"), [("don't", "don’t"), ("ERR-4012", "ERR–4012"), ('"a b"', "“a b”")]
)
def test_typographic_variants_are_one(tmp_path, typed, typeset):
    index = index_of(tmp_path, typed, typeset)
    for query in (typed, typeset):
        first, second = index.search(query, must=query)
        assert first.score == second.score


@pytest.mark.parametrize(
    ("query", "ranked"),
    [
        ("invoice totals", ["invoice totals", "loadInvoiceTotals"]),
        ("loadInvoiceTotals", ["loadInvoiceTotals", "invoice totals"]),
        ("http server", ["HTTPServer"]),
        ("url", ["getURLById"]),
        ("IT サポート 連絡先", ["IT部のサポート連絡先はこちら", "HR部のサポート連絡先です"]),
        ("C++", ["C++ guide", "C++17 guide", "C guide"]),
        ("IT support", ["Contact IT support by phone today", "Contact HR support"]),
    ],
)
def test_joined_words_and_acronyms(tmp_path, query, ranked):
    assert found(index_of(tmp_path, *reversed(ranked), "filler"), query) == ranked


def test_capitals_throughout_mark_no_acronym(tmp_path):
    index = index_of(tmp_path, "USE OF WAVES", "OF MICE")
    assert found(index, "THE USE OF WAVES") == found(index, "the use of waves") == ["USE OF WAVES"]


def test_postings_with_no_looser_spellings_still_answer(tmp_path, monkeypatch):
    """As those of format 1."""
    with monkeypatch.context() as patch:
        patch.setattr(analysis, "unmarked", lambda text: text)
        patch.setattr(analysis, "analyzer_for", analysis.Analyzer)
        index = index_of(tmp_path, "un café")
    assert found(index, "café", must="café") == ["un café"] and not found(index, "cafe")
