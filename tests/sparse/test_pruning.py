"""Default SPLADE searches on indexes that are large enough to be pruned, against SciPy."""

from functools import cache

import numpy as np
import pytest

from lateshard.indexing.core.ragged import Ragged, offsets_of
from lateshard.indexing.modes.sparse.pruning import likely_best
from lateshard.indexing.modes.sparse.strongest import candidates
from lateshard.indexing.modes.sparse.table import all_slots
from lateshard.indexing.modes.sparse.weights import merge_repeats, quantise
from tests.sparse.vectors import (
    STEP,
    best_of,
    correlated_rows,
    index_of,
    matrix_of,
    product,
    random_rows,
    rows_from,
    selected,
)

CHUNKS = 70_000


@pytest.fixture(autouse=True)
def pruned_however_small(monkeypatch):
    """These indexes are so small that exact search would be quicker."""
    monkeypatch.setattr("lateshard.indexing.modes.sparse.scorer.LEAST_WORK", -1e9)


def topical_rows(rng, count, longest, vocabulary):
    """Half of a row's terms belong to its topic. Rows come in topic order, so shards are unalike."""
    rows = random_rows(rng, count, longest, vocabulary)
    topics = np.repeat(np.sort(rng.integers(0, 60, count)), rows.lengths)
    terms = (rows["terms"] + 97 * topics * (rng.random(len(topics)) < 0.5)) % vocabulary
    return merge_repeats(rows.offsets, terms, rows["weights"])


@cache
def corpus(vocabulary, shards, power=1):
    rows = topical_rows(np.random.default_rng(shards), CHUNKS, 40, vocabulary)
    rows["weights"][:] **= power
    rows = quantise(rows, STEP)
    return index_of(rows, shards), (matrix_of(rows) * STEP).tocsc()


def scores_of(matrix, query):
    return (matrix[:, query["terms"]] @ query["weights"]).astype(np.float32)


@pytest.mark.parametrize(
    ("vocabulary", "shards", "power", "count", "share"),
    [
        (5003, 1, 1, 10, 1),
        (5003, 1, 1, 1, 1),
        (5003, 1, 1, 30, 0.9),
        (5003, 1, 1, 10, 0.3),
        (199_999, 9, 1, 10, 1),
        (5003, 3, 0, 10, 0.9),
        (5003, 3, 3, 10, 1),
    ],
)
def test_recall_and_scores(vocabulary, shards, power, count, share):
    rng = np.random.default_rng(count)
    (index, matrix), allowed = corpus(vocabulary, shards, power), rng.random(CHUNKS) < share
    mask, recalls, settled = None if share == 1 else allowed, [], 0
    for _ in range(150):
        query = topical_rows(rng, 1, 60, vocabulary)
        expected, scorer = scores_of(matrix, query) * allowed, index.scorer(query["terms"], query["weights"])
        found, scores = scorer.top(count, selected(mask), False)
        wanted = np.sort(expected[expected > 0])[::-1][:count]
        assert len(set(found.tolist())) == len(wanted)
        np.testing.assert_allclose(scores, expected[found], rtol=1e-6)
        recalls += list(scores >= wanted[-1:] * (1 - 1e-6))
        address = 0 if mask is None else mask.ctypes.data
        settled += likely_best(
            scorer.windows.table, scorer.terms, scorer.weights, max(count, 10), address, 0
        )[2]
    assert np.mean(recalls) >= 0.99
    assert settled > 30, "Few searches were pruned, so the recall says little"


@pytest.mark.parametrize(("topics", "others"), [(10, 0), (10, 30), (40, 30)])
def test_terms_that_rise_and_fall_together(topics, others):
    rng = np.random.default_rng(topics)
    rows = quantise(correlated_rows(rng, 60_000, topics, others), STEP)
    index, matrix, recalls = index_of(rows), (matrix_of(rows) * STEP).tocsc(), []
    for _ in range(150):
        query = correlated_rows(rng, 1, topics, others // 3)
        _, scores = index.scorer(query["terms"], query["weights"]).top(10, None, False)
        recalls += list(scores >= np.partition(scores_of(matrix, query), -10)[-10] * (1 - 1e-6))
    assert np.mean(recalls) >= 0.99


def test_a_query_with_little_work_is_not_pruned():
    rng, (index, _) = np.random.default_rng(0), corpus(5003, 1, 1)
    for _ in range(20):
        query = topical_rows(rng, 1, 60, 5003)
        scorer = index.scorer(query["terms"], query["weights"])
        assert not len(likely_best(scorer.windows.table, scorer.terms, scorer.weights, 10, 0, 1e6)[0])


def test_a_selective_filter_is_searched_exactly():
    rng = np.random.default_rng(0)
    index, matrix = corpus(5003, 1, 1)
    for share in (0, 0.0001, 0.02):
        query, allowed = topical_rows(rng, 1, 60, 5003), rng.random(CHUNKS) < share
        found, _ = index.scorer(query["terms"], query["weights"]).top(10, selected(allowed), False)
        assert found.tolist() == best_of(scores_of(matrix, query) * allowed, 10).tolist()


def test_with_no_cutoff_partial_scores_are_near_the_whole():
    rng = np.random.default_rng(1)
    index, matrix = corpus(5003, 3, 1)
    for _ in range(20):
        query = topical_rows(rng, 1, 12, 5003)
        scorer, expected = index.scorer(query["terms"], query["weights"]), scores_of(matrix, query)
        table, gains = scorer.windows.table, matrix[:, query["terms"]].max(0).toarray() * query["weights"]
        slots, cutoffs = all_slots(table, scorer.terms), np.zeros(len(gains))
        found, partial = candidates(table, slots, scorer.weights, gains * 1.001, cutoffs, 0, 200, False)
        chunks = (found >> 16) * CHUNKS // 3 + (found & 0xFFFF)
        rounding = gains.sum() / 200 * len(gains)
        assert (np.diff(partial) <= 0).all()
        assert (expected[chunks] <= partial[:-1] + rounding).all()
        assert np.delete(expected, chunks).max() <= partial[-1] + rounding


def with_strong_filler(rng, planted):
    """Chunks with one of 20 terms at a fair weight, then some others."""
    filler = {"terms": rng.integers(0, 20, CHUNKS).astype(np.uint64), "weights": rng.random(CHUNKS)}
    return quantise(
        Ragged.concat([Ragged(offsets_of(np.ones(CHUNKS, int)), filler), rows_from(planted)]), STEP
    )


@pytest.mark.parametrize(
    "planted",
    [
        [dict.fromkeys(range(20), 0.06)] * 4,  # No posting is strong, and the sum is.
        [{3: 1e6}],  # Beside this weight, all others round to nothing.
        [{term: 1.5} for term in range(20)] * 500,  # More ties than there is room for.
    ],
)
def test_chunks_that_the_strongest_postings_miss(planted):
    rows = with_strong_filler(np.random.default_rng(2), planted)
    query = {"terms": np.arange(20), "weights": np.ones(20)}
    found, _ = index_of(rows, 2).scorer(query["terms"], query["weights"]).top(10, None, False)
    assert found.tolist() == best_of(product(matrix_of(rows), query), 10).tolist()


def test_queries_that_match_few_chunks_or_none():
    index = index_of(with_strong_filler(np.random.default_rng(3), [{25: 1.0}, {25: 2.0}]))
    assert index.scorer([25, 22, 2**64 - 1], [1, 1, 1]).top(10, None, False)[0].tolist() == [
        CHUNKS + 1,
        CHUNKS,
    ]
    for terms, weights in [([], []), ([22], [1]), ([1], [0]), ([1], [1e-300])]:
        assert not index.scorer(terms, weights).top(10, None, False)[1].any()
