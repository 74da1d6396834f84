from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from lateshard.indexing.core.errors import InputError
from lateshard.indexing.modes.sparse.postings import invert, rows_of
from lateshard.indexing.modes.sparse.splade_index import SpladeIndex
from lateshard.indexing.modes.sparse.weights import choose_step, quantise
from lateshard.indexing.storage.arrays import pack, unpack
from tests.sparse.vectors import (
    STEP,
    VOCABULARY,
    best_of,
    index_of,
    matrix_of,
    product,
    random_rows,
    rows_from,
    selected,
)


@pytest.mark.parametrize(
    ("chunks", "longest", "shards", "vocabulary"),
    [
        (1, 90, 3, VOCABULARY),
        (129, 90, 1, 200),
        (1000, 900, 3, 3000),
        (5000, 90, 7, VOCABULARY),
        (70_000, 16, 1, VOCABULARY),
    ],
)
def test_the_best_equal_a_scipy_product(chunks, longest, shards, vocabulary):
    rng = np.random.default_rng(chunks)
    rows = quantise(random_rows(rng, chunks, longest, vocabulary), STEP)
    index, matrix = index_of(rows, shards), matrix_of(rows) * STEP
    for _ in range(120):
        query = random_rows(rng, 1, rng.choice([3, 40, 400]), vocabulary)
        count, share = rng.choice([1, 10, 500]), rng.choice([0, 0.001, 0.05, 0.9, 1, 1])
        allowed = rng.random(chunks) < share
        expected = product(matrix, query).astype(np.float32)
        scorer = index.scorer(query["terms"], query["weights"])
        found, scores = scorer.top(count, None if share == 1 else selected(allowed), True)
        assert found.tolist() == best_of(expected * allowed, count).tolist()
        assert scores.tolist() == scorer.score(found).tolist()
        anywhere = rng.integers(0, chunks, 20)
        np.testing.assert_allclose(scorer.score(anywhere), expected[anywhere], rtol=1e-6)


@pytest.mark.parametrize("scale", [1e-9, 1, 1e9])
def test_recall_against_unquantised_weights(scale):
    rng = np.random.default_rng(1)
    rows = random_rows(rng, 3000, 90)
    rows["weights"][:] *= scale
    step = choose_step(rows["weights"])
    index, matrix, shared = index_of(quantise(rows, step), step=step), matrix_of(rows), 0
    for _ in range(100):
        query = rows.take(rng.choice(np.flatnonzero(rows.lengths > 20), 1))
        found, _ = index.scorer(query["terms"], query["weights"]).top(10, None, False)
        shared += len(np.intersect1d(found, best_of(product(matrix, query), 10)))
    assert shared >= 997


def test_a_query_of_more_terms_than_the_bounds_can_hold():
    rng = np.random.default_rng(2)
    rows = quantise(random_rows(rng, 2000, 90), STEP)
    for size in (15_000, 40_000):
        query = {"terms": rng.choice(rows["terms"], size).astype(np.int64), "weights": rng.random(size)}
        found, _ = index_of(rows).scorer(query["terms"], query["weights"]).top(10, None, False)
        assert found.tolist() == best_of(product(matrix_of(rows), query), 10).tolist()


@pytest.mark.parametrize("vocabulary", [300, VOCABULARY])
@pytest.mark.parametrize("chunks", [0, 1, 300, 66_000])
def test_rows_come_back_as_they_went_in(chunks, vocabulary):
    rng = np.random.default_rng(chunks)
    rows = quantise(random_rows(rng, chunks, 8, vocabulary), STEP)
    asked = rng.permutation(chunks)[: chunks // 2 + 1]
    back, expected = rows_of(unpack(pack(invert(rows))), asked), rows.take(asked)
    np.testing.assert_equal((back.offsets, back.columns), (expected.offsets, expected.columns))


def test_extreme_weights_and_ids_are_kept():
    rows = quantise(rows_from([{1: 3e9, 2**64 - 1: 1.0}, {1: 70.0}, {1: 1e-12}, {1: 0.0}, {0: 1.0}]), STEP)
    index = index_of(rows)
    found, scores = index.scorer([1], [1.0]).top(10, None, False)
    assert (found.tolist(), scores.tolist()) == ([0, 1, 2], [3e9, 70.0, STEP])
    assert index.scorer([2**64 - 1, 2**63], [2.0, 1.0]).top(10, None, False)[1].tolist() == [2.0]


def test_ties_go_to_the_earlier_chunk():
    index = index_of(quantise(rows_from([{1: 1.0}] * 5000 + [{1: 1.0, 2: 0.001}]), STEP), shards=3)
    assert index.scorer([1, 2], [1, 1]).top(4, None, False)[0].tolist() == [5000, 0, 1, 2]


def test_only_chunks_that_share_a_term_are_hits():
    shard = invert(quantise(rows_from([{1: 1.0}] * 100 + [{2: 1.0}] * 100), STEP))
    index = SpladeIndex(
        [None, shard, invert(quantise(rows_from([{}]), STEP))], np.array([0, 5, 205, 206]), STEP
    )
    assert index.scorer([1, 2], [0, 1]).top(1000, None, True)[0].tolist() == list(range(105, 205))
    assert index.scorer([2], [1]).score([205, 105, 0]).tolist() == [0, 1, 0]
    assert len(index.scorer([], []).top(10, None, False)[0]) == 0
    assert len(SpladeIndex([], np.array([0]), STEP).scorer([1], [1]).top(10, None, False)[0]) == 0


def test_contributions_add_up():
    scorer = index_of(quantise(rows_from([{1: 0.5, 2: 2.0, 3: 1.0}]), STEP)).scorer(
        [1, 2, 4, 1], [1, 2, 3, 1]
    )
    assert scorer.contributions(0) == [(2, 4.0), (1, 1.0)]
    assert scorer.score([0]).tolist() == [5.0]


@pytest.mark.parametrize("weight", [-1.0, np.nan, np.inf, 1e30])
def test_a_bad_weight_is_refused(weight):
    with pytest.raises(InputError, match="finite"):
        quantise(rows_from([{1: weight}]), STEP)
    with pytest.raises(InputError, match="finite"):
        SpladeIndex([], np.array([0]), STEP).scorer([1], [weight])


def test_a_weight_beyond_the_scale_is_refused_not_clipped():
    with pytest.raises(InputError, match="Scale it down"):
        quantise(rows_from([{1: 1e9}]), choose_step(np.array([1e-9])))


def test_threads_share_an_index():
    rng = np.random.default_rng(3)
    index = index_of(quantise(random_rows(rng, 5000, 60), STEP), shards=2)
    queries = [random_rows(rng, 1, 40) for _ in range(50)]
    scorers = [index.scorer(query["terms"], query["weights"]) for query in queries] * 8

    def search(scorer):
        return scorer.top(10, None, False)[0].tolist()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(search, scorers)) == list(map(search, scorers))
