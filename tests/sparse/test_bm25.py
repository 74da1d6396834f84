import math
import pickle
from itertools import pairwise

import numpy as np
import pytest

import lateshard
from lateshard.indexing.modes.scorer import Selection
from lateshard.indexing.modes.sparse.analysis import Analyzer, term_hash
from lateshard.indexing.modes.sparse.bm25_index import Bm25Index
from lateshard.indexing.modes.sparse.census import WholeCensus
from lateshard.indexing.modes.sparse.postings import invert, rows_of
from lateshard.indexing.storage.arrays import pack, unpack
from tests.sparse.vectors import selected

ENGLISH = Analyzer("english")


def index_of(texts, shards=1, live=None):
    base = np.linspace(0, len(texts), shards + 1).astype(np.int64)
    arrays = [unpack(pack(invert(ENGLISH.count(texts[first:end])))) for first, end in pairwise(base)]
    return Bm25Index(arrays, base, live, ENGLISH)


def random_text(rng, longest):
    return " ".join(f"w{int(word)}" for word in 3000 ** rng.random(rng.integers(1, longest)))


def corpus(rng):
    """Shards differ widely in their average length, which the stored bounds depend on."""
    return [random_text(rng, longest) for longest in (5, 200, 20, 60) for _ in range(250)]


def textbook_scores(texts, query):
    chunks = [text.split() for text in texts]
    lengths = np.array([len(chunk) for chunk in chunks])
    scores = np.zeros(len(chunks))
    for word in query.split():
        counts = np.array([chunk.count(word) for chunk in chunks])
        having = np.count_nonzero(counts)
        idf = math.log(1 + (len(chunks) - having + 0.5) / (having + 0.5))
        scores += idf * counts / (counts + 1.5 * (0.25 + 0.75 * lengths / lengths.mean()))
    return scores


def search(texts, query):
    return index_of(texts).scorer(query).top(10, None, False)[0].tolist()


@pytest.mark.parametrize("shards", [1, 4])
@pytest.mark.parametrize("kept", [1, 0.6])
def test_scores_after_deletes_equal_a_fresh_build_and_the_formula(shards, kept):
    rng = np.random.default_rng(shards)
    texts = corpus(rng)
    live = rng.random(len(texts)) < np.repeat([kept**4, 1, kept, kept], 250)
    survivors = np.flatnonzero(live)
    remaining = [texts[at] for at in survivors]
    index, fresh = index_of(texts, shards, live), index_of(remaining)
    for _ in range(40):
        query = random_text(rng, 8)
        scorer = index.scorer(query)
        found, scores = scorer.top(10, selected(live), False)
        fresh_found, fresh_scores = fresh.scorer(query).top(10, None, False)
        assert (found.tolist(), scores.tolist()) == (survivors[fresh_found].tolist(), fresh_scores.tolist())
        expected = textbook_scores(remaining, query)
        np.testing.assert_allclose(scores, np.sort(expected[expected > 0])[::-1][:10], rtol=1e-6)
        np.testing.assert_allclose(scorer.score(survivors), expected, rtol=1e-6)
        for chunk, score in zip(found[:2], scores, strict=False):
            assert sum(part for _, part in scorer.contributions(chunk)) == pytest.approx(score, rel=1e-6)
            assert score <= scorer.ceiling


def test_a_long_query_over_many_shards_with_deletes():
    rng = np.random.default_rng(5)
    texts, query = corpus(rng)[::4], " ".join(f"w{word}" for word in [*range(700), 3, 3])
    live = rng.random(len(texts)) < 0.8
    expected = textbook_scores([text for text, kept in zip(texts, live, strict=True) if kept], query)
    _, scores = index_of(texts, 20, live).scorer(query).top(10, selected(live), False)
    np.testing.assert_allclose(scores, np.sort(expected)[::-1][:10], rtol=1e-6)


def test_partitions_score_as_the_whole_does():
    texts, query = corpus(np.random.default_rng(0)), "w1 w7 w7 w300 unknown"
    parts = [index_of(texts[:250]), index_of([]), index_of(texts[250:], 2)]
    windows = pickle.loads(
        pickle.dumps([window for part in parts for window in part.censuses(set()).values()])
    )
    statistics = WholeCensus(windows, ENGLISH).statistics(query)
    scores = np.concatenate([part.scorer(query, statistics).top(10, None, False)[1] for part in parts])
    assert sorted(scores, reverse=True)[:10] == index_of(texts).scorer(query).top(10, None, False)[1].tolist()


def test_rewriting_a_shard_changes_nothing():
    texts = ["the cat", "", "dog " * 70_000, "東京 ERR-4012", "the"]
    order = np.array([4, 2, 1, 3])
    rewritten = invert(rows_of(invert(ENGLISH.count(texts)), order))
    np.testing.assert_equal(rewritten, invert(ENGLISH.count([texts[at] for at in order])))
    assert rewritten["0.weights"].max() == 70_000


def test_an_index_with_everything_deleted_has_no_hits():
    live = np.zeros(2, bool)
    assert len(index_of(["cat", "dog"], live=live).scorer("cat").top(5, selected(live), False)[0]) == 0


def test_stop_words_count_only_when_a_query_has_nothing_else():
    texts = ["to be or not to be", "the running cats"]
    assert search(texts, "To be, or not?") == [0]
    assert search(texts, "to run") == [1]
    assert search(texts, "") == search(texts, "?! \ud800") == []


def test_an_identifier_matches_best_whole_and_also_in_parts():
    texts = ["err 4012", "failed with ERR-4012", "ERR-4013"]
    assert search(texts, "ｅｒｒ－４０１２") == [1, 0, 2]
    assert sorted(search(texts, "4012")) == [0, 1]


def test_japanese_matches_by_one_character_or_several():
    texts = ["東京の猫はかわいい", "京都の犬"]
    assert search(texts, "猫") == search(texts, "か") == [0]
    assert search(texts, "京都")[0] == 1


def test_holders_are_the_chunks_with_every_part():
    texts = ["the ERR-4012", "the err", "the 4012", "else"] * 50 + ["rare"]
    index = index_of(texts, 2)
    for term in ("ERR-4012", "the", "rare", "missing"):
        assert index.holders(term).tolist() == [term in text for text in texts]
    assert index.holders("©") is None
    assert [term for term, _ in index.scorer("rare the").contributions(200)] == [term_hash("rare")]


def test_statistics_among_some_chunks_are_their_own_counts(tmp_path):
    """Shards of odd sizes, so that their bits start anywhere in a byte, with common terms and rare ones."""
    chooser, index = np.random.default_rng(0), lateshard.create(tmp_path / "index", model=None)
    words = [f"w{chr(97 + at)}x" for at in range(12)]
    held = chooser.random((1500, len(words))) < 0.6 ** np.arange(len(words))
    for rows in np.split(np.arange(len(held)), [3, 336, 1001]):
        index.upsert(
            {"id": at, "text": " ".join(np.array(words)[held[at]]), "at": at} for at in rows.tolist()
        )
    snapshot = index._snapshot
    order = [document.metadata["at"] for document in index.documents()]
    for share in (0.02, 0.5, 1):
        mask = chooser.random(len(held)) < share
        own = held[order][mask]
        for place, word in enumerate(words):
            found = snapshot.words.statistics_among(word, Selection(mask))
            assert found == (len(own), own.sum(), [own[:, place].sum()])
