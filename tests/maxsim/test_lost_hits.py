"""The default search finds what exact search finds, where centroids alone would lose it."""

import numpy as np
import pytest

import lateshard
from lateshard.indexing.modes.maxsim import pruning, rescoring, routing
from lateshard.indexing.writing import codebooks, planning
from tests.maxsim.collections import Collection, collection, indexed, unit
from tests.partitions import search_across

WIDTH = 64
WORDS = 40


@pytest.fixture(autouse=True)
def few_centroids_scored(monkeypatch):
    """As in a large index, where a query with token ids goes through the parents."""
    monkeypatch.setattr(pruning, "CENTROIDS", 4)


@pytest.fixture
def rescored(monkeypatch):
    """How many chunks each round of a search has scored in full, with those before it."""
    counts = []

    def counting(*arguments):
        known, last = rescoring.rescore(*arguments)
        counts.append(len(known[0]))
        return known, last

    monkeypatch.setattr(pruning, "rescore", counting)
    return counts


def records(data, first=0, **metadata):
    pairs = enumerate(zip(data.vectors, data.token_ids, strict=True), first)
    return [
        {"id": str(at), "vectors": own, "token_ids": ids, "metadata": metadata} for at, (own, ids) in pairs
    ]


def with_rare_words(data, token_of=lambda word: 9000 + word):
    """The first documents each get a word of their own. Its query has that word, said another way, and a mask."""
    random = np.random.default_rng(5)
    words, noise = unit(random.normal(size=(2, WORDS, WIDTH)))
    vectors, token_ids = list(data.vectors), list(data.token_ids)
    for at, word in enumerate(words):
        vectors[at], token_ids[at] = np.vstack([vectors[at], word]), np.append(token_ids[at], token_of(at))
    queries = [
        (unit(np.stack([word + 0.5 * noise[at], word + noise[at - 1]])), [token_of(at), 8999])
        for at, word in enumerate(words)
    ]
    return Collection(vectors, token_ids, queries)


def assert_words_found(search, data):
    for at, (vectors, token_ids) in enumerate(data.queries):
        for given in (token_ids, None):
            assert search(vectors=vectors, token_ids=given)[0].id == str(at)


def agreement(index, queries, **options):
    """Recall@10 of exact search's hits, and how often its best is found."""
    found = np.array(
        [
            np.isin(
                *(
                    [hit.id for hit in index.search(vectors=query, exact=each, **options)]
                    for each in (True, False)
                )
            )
            for query in queries
        ]
    )
    return found.mean(), found[:, 0].mean()


@pytest.mark.parametrize("settings", [{"bits": 1}, {"bits": 2}, {"bits": 4}, {"pool": 2}], ids=str)
def test_a_word_that_one_document_has(tmp_path, settings):
    data, index = with_rare_words(collection(1500, WIDTH)), lateshard.create(tmp_path, model=None, **settings)
    index.upsert(records(data))
    if "pool" in settings:  # The word may have been merged with another, so exact search need not find it.
        assert agreement(index, [vectors for vectors, _ in data.queries])[1] == 1
    else:
        assert_words_found(index.search, data)


def test_rare_words_that_are_like_common_ones_with_no_token_ids(tmp_path):
    data, random = collection(1500, WIDTH), np.random.default_rng(1)
    words = unit(
        np.stack([own[0] for own in data.vectors[:WORDS]]) + unit(random.normal(size=(WORDS, WIDTH)))
    )
    for at, word in enumerate(words):
        data.vectors[-1 - at][0] = word
    index = indexed(tmp_path, data, with_tokens=False)
    for at, word in enumerate(words):
        for token_ids in (None, [9000]):
            assert index.search(vectors=word[None], token_ids=token_ids)[0].id == str(1499 - at)


@pytest.mark.parametrize("kind", ["a new token", "a common token in a new sense", "no token ids"])
def test_a_new_word_long_after_it_was_written(tmp_path, kind):
    data = collection(2500, WIDTH)
    data = with_rare_words(data, lambda word: word % 3) if "common" in kind else with_rare_words(data)
    documents = [{**each, "token_ids": None} if kind == "no token ids" else each for each in records(data)]
    index = lateshard.create(tmp_path, model=None)
    index.upsert(documents[1000:])
    centroids = index.info()["centroids"]
    for document in documents[:WORDS]:
        index.upsert([document])
    assert index.info()["centroids"] >= centroids + 0.9 * WORDS
    for first in range(WORDS, 1000, 96):
        index.upsert(documents[first : first + 96])
    assert index.info()["codebooks"] == 1
    for _ in range(2):
        assert_words_found(index.search, data)
        index.compact()


def test_words_that_the_sample_missed_in_one_process_and_across_partitions(tmp_path, monkeypatch):
    monkeypatch.setattr(codebooks, "SAMPLE_VECTORS", 4500)
    monkeypatch.setattr(planning, "SHARD_CHUNKS", 700)
    data = with_rare_words(collection(3000, WIDTH))
    index = indexed(tmp_path, data)
    assert index.info()["shards"] > 3
    assert_words_found(index.search, data)
    assert_words_found(search_across(tmp_path / "index", 2), data)


def test_a_querys_own_token_is_scored_whatever_its_parent(tmp_path, monkeypatch):
    """The word is in too many documents to count as rare, and no parent leads to its centroid."""
    data, word = collection(2000, WIDTH), unit(np.random.default_rng(1).normal(size=(1, WIDTH)))
    index = indexed(tmp_path, data)
    holders = [(np.vstack([data.vectors[at], word]), [*data.token_ids[at], 9000]) for at in range(12)]
    index.upsert(records(Collection(*zip(*holders, strict=True), []), 2000))
    monkeypatch.setattr(routing, "_best_parents", lambda rows, sizes, wanted: np.zeros(len(sizes), bool))
    assert all(int(hit.id) >= 2000 for hit in index.search(vectors=word, token_ids=[9000]))


def test_a_later_write_uses_the_centroid_that_an_earlier_one_added(tmp_path):
    data = with_rare_words(collection(600, WIDTH))
    index = lateshard.create(tmp_path, model=None)
    index.upsert(records(data)[1:])
    trained = index.info()["centroids"]
    for copy in range(5):
        index.upsert([{**records(data)[0], "id": f"copy{copy}"}])
    index.compact()
    assert index.info()["centroids"] == trained + 1
    index.delete([f"copy{copy}" for copy in range(5)])
    index.compact()
    assert index.info()["centroids"] == trained


@pytest.mark.parametrize("share", [0.01, 0.1, 0.5])
def test_a_filter_that_keeps_another_subject(tmp_path, share):
    asked, kept = collection(int(4000 * (1 - share)), WIDTH), collection(int(4000 * share), WIDTH, seed=1)
    kept = kept._replace(token_ids=[ids + 400 for ids in kept.token_ids])
    index = lateshard.create(tmp_path, model=None)
    index.upsert(records(asked, kept=False) + records(kept, len(asked.vectors), kept=True))
    recall, best = agreement(index, asked.queries, filter={"kept": True})
    assert recall >= 0.97 and best == 1


def test_it_looks_further_only_where_centroids_say_little(tmp_path, rescored):
    data, random = collection(3000, WIDTH), np.random.default_rng(0)
    assert min(agreement(indexed(tmp_path / "a", data), data.queries)) >= 0.98
    assert np.median(rescored) < 150

    noise = list(unit(random.normal(size=(3000, 24, WIDTH))))
    index = indexed(tmp_path / "b", Collection(noise, list(random.integers(500, size=(3000, 24))), []))
    recall, best = agreement(index, unit(random.normal(size=(30, 16, WIDTH))))
    assert min(recall, best) >= 0.95 and rescored[-1] > 1000
    assert index.info()["centroids"] < 3000


def test_a_score_is_that_of_exact_search_whatever_else_is_written(tmp_path):
    data = collection(1500, WIDTH)
    index = indexed(tmp_path, data)
    before = [{hit.id: hit.score for hit in index.search(vectors=query)} for query in data.queries]
    index.upsert(records(collection(200, WIDTH, seed=1), 2000))
    index.upsert(
        [{"id": "long", "vectors": 3 * data.vectors[0]}, {"id": "short", "vectors": data.vectors[1] / 3}]
    )
    for _ in range(2):
        for query, scores in zip(data.queries, before, strict=True):
            for options in ({"k": 30}, {"k": 30, "exact": True}, {"filter": {"id": {"$in": [*scores]}}}):
                now = {hit.id: hit.score for hit in index.search(vectors=query, **options)}
                assert {id: now[id] for id in scores} == scores
        index.compact()


@pytest.mark.parametrize("length", [0.8, 1.3])
def test_one_document_of_another_length_leaves_pruning_on(tmp_path, rescored, length):
    data = collection(3000, WIDTH)
    index = indexed(tmp_path, data)
    index.upsert([{"id": "odd", "vectors": length * data.vectors[0], "token_ids": data.token_ids[0]}])
    index.compact()
    assert min(agreement(index, data.queries)) >= 0.98
    assert len(rescored) >= len(data.queries) and np.median(rescored) < 150
    assert len(index._snapshot.opened("maxsim")[0].long) == (length > 1)


def test_documents_of_many_lengths(tmp_path):
    data, lengths = collection(2000, WIDTH), np.random.default_rng(0).uniform(0.5, 2, 2000)
    data = data._replace(vectors=[own * length for own, length in zip(data.vectors, lengths, strict=True)])
    assert min(agreement(indexed(tmp_path, data), data.queries)) >= 0.98


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"vectors": np.eye(8), "token_ids": [1]}, "1 `token_ids` for 8"),
        ({"query": "cat", "token_ids": [1]}, "`token_ids` and no `vectors`"),
        ({"vectors": np.eye(8)[:1], "token_ids": [1.5]}, "whole numbers"),
    ],
)
def test_bad_token_ids_are_refused(tmp_path, given, message):
    index = indexed(tmp_path, Collection([np.eye(8)], [range(8)], []))
    with pytest.raises(lateshard.InputError, match=message):
        index.search(**given)


def test_a_very_long_document_hides_nothing_even_after_it_is_deleted(tmp_path):
    data = collection(3000, WIDTH)
    index = indexed(tmp_path, data)
    other = collection(4, WIDTH, seed=1)
    index.upsert([{"id": "loud", "vectors": 100 * np.vstack(other.vectors)}, *records(other, 3000)])
    index.delete(["loud"])
    assert min(agreement(index, data.queries)) >= 0.98


def test_documents_whose_every_word_is_new(tmp_path):
    """They are as good a match as the rest, and must not lose for having added centroids alone."""
    data = collection(3000, WIDTH)
    index = indexed(tmp_path, data)
    random = np.random.default_rng(2)
    for at, query in enumerate(data.queries):
        fifth = index.search(vectors=query, exact=True)[4].score / len(query)
        vectors = unit(fifth * query + (1 - fifth**2) ** 0.5 * unit(random.normal(size=query.shape)))
        index.upsert([{"id": f"new{at}", "vectors": vectors, "token_ids": 9000 + 32 * at + np.arange(32)}])
    for at, query in enumerate(data.queries):
        exact, found = ({hit.id for hit in index.search(vectors=query, exact=each)} for each in (True, False))
        assert (f"new{at}" in found) == (f"new{at}" in exact)


@pytest.mark.parametrize("edited", [0, 0.05])
def test_many_copies_of_each_document(tmp_path, edited):
    data, random = collection(200, WIDTH), np.random.default_rng(3)
    copies = [unit(own + edited * unit(random.normal(size=own.shape))) for own in data.vectors * 25]
    index = indexed(tmp_path, Collection(copies, data.token_ids * 25, []))
    queries = [*data.queries, *collection(600, WIDTH).queries, *collection(700, WIDTH).queries]
    found, best = (
        np.array([int(index.search(vectors=query, exact=each)[0].id) % 200 for query in queries])
        for each in (False, True)
    )
    assert np.mean(found == best) >= 0.98


def test_added_centroids_count_as_drift(tmp_path):
    index = indexed(tmp_path, collection(1500, WIDTH))
    other = collection(150, WIDTH, seed=1)
    index.upsert(records(other._replace(token_ids=[ids + 400 for ids in other.token_ids]), 2000))
    drift = index.info()["drift"]
    index.compact()
    assert index.info()["drift"] == pytest.approx(drift) and drift > 1.1
