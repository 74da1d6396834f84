import numpy as np
import pytest

import lateshard
from tests.maxsim.collections import Collection, collection, indexed, maxsim, recall, unit


@pytest.mark.parametrize("dimensions", [48, 96, 128, 384])
def test_recall_holds_at_any_width(tmp_path, dimensions):
    data = collection(1300, dimensions)
    index = indexed(tmp_path, data, bits=4)
    assert recall(index, data) >= max(0.95, recall(index, data, exact=True) - 0.02)


@pytest.mark.parametrize("kind", ["crowded", "large ids", "no ids", "scaled"])
def test_recall_holds_for_unusual_vectors(tmp_path, kind):
    data = collection(1300, 64, crowding=6.0 * (kind == "crowded"))
    if kind == "large ids":
        data = data._replace(token_ids=[tokens * 1000 + 70_000 for tokens in data.token_ids])
    if kind == "scaled":
        data = data._replace(vectors=[vectors * 1e5 for vectors in data.vectors])
    assert recall(indexed(tmp_path, data, bits=4, with_tokens=kind != "no ids"), data) >= 0.95


def test_vectors_with_no_structure_still_find_themselves(tmp_path):
    random = np.random.default_rng(0)
    vectors = list(unit(random.normal(size=(2000, 24, 64))))
    index = indexed(tmp_path, Collection(vectors, list(random.integers(500, size=(2000, 24))), []))
    assert [index.search(vectors=vectors[at], k=1)[0].id for at in range(20)] == [str(at) for at in range(20)]


def test_a_few_long_vectors_are_found_after_compaction_too(tmp_path):
    data = collection(1500, 32)
    index = indexed(tmp_path, data)
    index.upsert(
        {"id": str(at), "vectors": 2 * data.vectors[at], "token_ids": data.token_ids[at]} for at in range(12)
    )
    for _ in range(2):
        for query in data.queries[:8]:
            assert index.search(vectors=query) == index.search(vectors=query, exact=True)
        index.compact()


def test_the_widest_lone_vector_is_found(tmp_path):
    vector = unit(np.random.default_rng(0).normal(size=(1, 2048)))
    [hit] = indexed(tmp_path, Collection([vector], [[1]], []), bits=4).search(vectors=vector)
    assert hit.score == pytest.approx(1, abs=0.01)


def test_a_mode_that_scores_all_alike_has_no_say_in_hybrid_search(tmp_path):
    data, index = collection(45, 32), lateshard.create(tmp_path / "index", model=None)
    index.upsert({"id": str(at), "text": "laptop", "vectors": each} for at, each in enumerate(data.vectors))
    for query in data.queries:
        hybrid, alone = (index.search("laptop", vectors=query, mode=mode) for mode in ("hybrid", "maxsim"))
        assert [hit.id for hit in hybrid] == [hit.id for hit in alone]


def test_padding_never_wins_a_maximum(tmp_path):
    query = unit(np.ones((3, 32)))
    documents = [-query[:1], unit(np.random.default_rng(0).normal(size=(40, 32)))]
    index = indexed(tmp_path, Collection(documents, [[1], range(40)], []), bits=4)
    hits = index.search(vectors=query)
    assert [hit.id for hit in hits] == ["1", "0"]
    assert hits[1].score == pytest.approx(-3, abs=0.05)
    assert hits[1].normalized_score == 0


def test_large_and_small_k(tmp_path):
    data = collection(800, 32)
    index = indexed(tmp_path, data)
    hits = index.search(vectors=data.queries[0], k=500)
    assert len({hit.id for hit in hits}) == 500
    assert [hit.score for hit in hits] == sorted((hit.score for hit in hits), reverse=True)
    index.delete([str(number) for number in range(10, 800)])
    assert len(index.search(vectors=data.queries[0], k=1000)) == 10
    with pytest.raises(lateshard.InputError, match="k"):
        index.search(vectors=data.queries[0], k=0)


@pytest.mark.parametrize("every", [2, 20, 300])
def test_a_filter_loses_no_hit(tmp_path, every):
    data = collection(3000, 32)
    index = indexed(tmp_path, data, bits=4, metadata=lambda number: {"kept": number % every == 0})
    shares = []
    for query in data.queries:
        pruned, exact = (
            index.search(vectors=query, filter={"kept": True}, exact=exact) for exact in (False, True)
        )
        assert len(pruned) == 10
        assert all(int(hit.id) % every == 0 for hit in pruned)
        shares.append(len({hit.id for hit in pruned} & {hit.id for hit in exact}) / 10)
    assert np.mean(shares) >= 0.97


def test_shards_under_different_codebooks_compare(tmp_path):
    first, second = collection(60, 64), collection(900, 64, crowding=1.0, seed=1)
    index = indexed(tmp_path, first, bits=4)
    index.upsert({"id": str(60 + at), "vectors": vectors} for at, vectors in enumerate(second.vectors))
    assert index.info()["codebooks"] == 2
    query = np.concatenate([first.queries[0][:16], second.queries[0][:16]])
    expected = maxsim(query, first.vectors + second.vectors)
    hits = index.search(vectors=query, k=960)
    np.testing.assert_allclose([hit.score for hit in hits], [expected[int(hit.id)] for hit in hits], atol=0.5)


def test_each_of_the_three_inputs_is_optional(tmp_path):
    index = lateshard.create(tmp_path / "index", model=None)
    matrix = np.eye(8, dtype=np.float32)
    index.upsert(
        [
            {"id": "v", "vectors": matrix.tolist()},
            {"id": "s", "sparse": {17: 0.8}},
            {"id": "t", "text": "cat"},
        ]
    )
    assert [hit.id for hit in index.search(vectors=matrix)] == ["v"]
    assert [(hit.id, hit.score) for hit in index.search(sparse={17: 1.2})] == [
        ("s", pytest.approx(0.96, abs=1e-3))
    ]
    assert [hit.id for hit in index.search("cats")] == ["t"]
    assert {hit.id for hit in index.search("cat", vectors=matrix, sparse={17: 1}, mode="hybrid")} == {
        "v",
        "s",
        "t",
    }


@pytest.mark.parametrize(
    ("record", "message"),
    [
        ({"vectors": np.ones((2, 9))}, "9 dimensions"),
        ({"vectors": np.ones(8)}, "shape"),
        ({"vectors": [[1.0], [1.0, 2.0]]}, "matrix of numbers"),
        ({"vectors": np.full((2, 8), np.nan)}, "NaN"),
        ({"vectors": np.ones((2, 8)), "token_ids": [1]}, "1 `token_ids` for 2"),
        ({"vectors": np.ones((1, 8)), "token_ids": [-5]}, "whole numbers"),
        ({"sparse": [1, 2]}, "does not map"),
        ({"sparse": {3: -1.0}}, "weight"),
    ],
)
def test_bad_vectors_are_refused_and_change_nothing(tmp_path, record, message):
    index = lateshard.create(tmp_path / "index", model=None)
    version = index.upsert([{"id": "a", "vectors": np.eye(8)}]).version
    with pytest.raises(lateshard.InputError, match=message):
        index.upsert([{"id": "fine", "vectors": np.eye(8)}, {"id": "b", **record}])
    assert lateshard.open(tmp_path / "index").version == version
    with pytest.raises(lateshard.InputError, match="dimensions"):
        index.search(vectors=np.ones((2, 9)))


def test_own_vectors_never_mix_with_a_models(tmp_path, model):
    index = lateshard.create(tmp_path / "index", model=model)
    with pytest.raises(lateshard.InputError, match="must not mix"):
        index.upsert([{"id": "a", "vectors": np.eye(32)}])
