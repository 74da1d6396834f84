import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from lateshard.indexing.core.errors import InputError
from lateshard.indexing.modes.sparse.analysis import Analyzer

ENGLISH = Analyzer("english")
PARTS = [
    *"aB1 -._+#'\n\ud800猫東京のｶﾞﬁßİ①😀\u0301\u00ad\u200bーก한",
    "the",
    "Running",
    "ERR-4012",
    "v1.2",
    "  ",
]


def found(text, analyzer=ENGLISH):
    return [(name, text[start:end]) for _, name, start, end in analyzer.spans(text)]


def test_spans_point_into_the_text_as_given():
    assert found("Running, ERR-4012.") == [
        ("run", "Running"),
        ("err-4012", "ERR-4012"),
        ("err", "ERR"),
        ("4012", "4012"),
    ]
    assert found("😀ﬁles\ud800 Cafe\u0301 ｶﾞｽ") == [
        ("file", "ﬁles"),
        ("café", "Cafe\u0301"),
        ("cafe", "Cafe\u0301"),
        ("ガ", "ｶﾞ"),
        ("ガス", "ｶﾞｽ"),
        ("ス", "ｽ"),
    ]


@pytest.mark.parametrize(
    ("language", "text", "names"),
    [
        ("none", "Running STRAßE", ["running", "strasse"]),
        ("german", "Katzen", ["katz"]),
        ("english", "well-known C++ v1.2", ["well", "known", "c++", "c", "v1.2", "v1", "2"]),
        ("japanese", "GPUsで東京。", ["gpus", "で", "で東", "東", "東京", "京"]),
    ],
)
def test_terms(language, text, names):
    assert [name for name, _ in found(text, Analyzer(language))] == names


def test_an_unknown_language_is_refused():
    with pytest.raises(InputError, match=r"'klingon'.*english.*japanese"):
        Analyzer("klingon")


@pytest.mark.parametrize(
    ("term", "holding", "lacking"),
    [
        ("run", ["RUN!", "ｒｕｎ", "dry-run", "runを実行"], ["running", "runs", "rerun"]),
        ("the", ["The end"], ["then"]),
        (
            "ERR-4012",
            ["(err-4012).", "エラーERR-4012が"],
            ["ERR-40123", "ERR 4012", "XERR-4012", "ERR-4012-b"],
        ),
        ("v1.2", ["in v1.2."], ["v1.2.3", "v1.20", "v1x2"]),
        ("C++", ["c++, too"], ["c", "abc++"]),
        ("東京", ["東京都", "to東京"], ["京東", "東 京"]),
        ("new york", ["New\n York"], ["york new", "new yorker"]),
        ("(.*", ["a (.* b"], ["anything"]),
    ],
)
def test_holds(term, holding, lacking):
    assert [text for text in holding + lacking if ENGLISH.holds(text, term)] == holding


def test_a_blank_required_term_is_refused():
    with pytest.raises(InputError, match="blank"):
        ENGLISH.holds("text", " ")


def test_counts_spans_and_required_terms_agree_on_random_text():
    rng = random.Random(0)
    texts = ["".join(rng.choices(PARTS, k=rng.randrange(12))) for _ in range(1500)]
    rows, held = ENGLISH.count(texts), 0
    for at, text in enumerate(texts):
        span = slice(*rows.offsets[at : at + 2])
        counted = dict(zip(rows["terms"][span].tolist(), rows["weights"][span].tolist(), strict=True))
        assert counted == Counter(term for term, *_ in ENGLISH.spans(text)), ascii(text)
        term = text[rng.randrange(6) :][: rng.randint(1, 9)]
        if ENGLISH.required(term) and ENGLISH.holds(text, term):
            held += 1
            assert set(ENGLISH.required(term)[0]) <= set(counted), ascii((text, term))
    assert held > 300


@pytest.mark.parametrize("filler", ["x", "_", "a.", "猫", "\u0301\u0323"])
def test_a_long_text_with_no_space(filler):
    text = filler * 50_000 + ",needle"
    assert ENGLISH.query_terms("needle")[0] in ENGLISH.count([text])["terms"].tolist()
    assert found(text)[-1] == ("needl", "needle")
    assert ENGLISH.holds(text, "needle")
    assert not ENGLISH.holds(text, "v1.2")


def test_threads_share_an_analyzer():
    texts = [f"running{number}ations walked" for number in range(500)]
    with ThreadPoolExecutor(4) as pool:
        shared = list(pool.map(Analyzer("english").query_terms, texts))
    np.testing.assert_equal(shared, list(map(ENGLISH.query_terms, texts)))
