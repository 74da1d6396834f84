"""Random sparse vectors, indexes of them, and SciPy's answers."""

from itertools import pairwise

import numpy as np
from scipy import sparse

from lateshard.indexing.core.ragged import Ragged, offsets_of
from lateshard.indexing.modes.scorer import Selection
from lateshard.indexing.modes.sparse.postings import invert
from lateshard.indexing.modes.sparse.splade_index import SpladeIndex
from lateshard.indexing.modes.sparse.weights import SPLADE_STEP, merge_repeats
from lateshard.indexing.storage.arrays import pack, unpack

STEP = SPLADE_STEP
VOCABULARY = 200_000


def rows_from(vectors):
    terms = np.array([term for vector in vectors for term in vector], np.uint64)
    weights = np.array([weight for vector in vectors for weight in vector.values()], np.float64)
    return Ragged(offsets_of([len(vector) for vector in vectors]), {"terms": terms, "weights": weights})


def random_rows(rng, count, longest, vocabulary=VOCABULARY):
    """A few terms are in most rows and most terms in few, as in text. Some rows are empty."""
    offsets = offsets_of(rng.integers(0, longest, count))
    terms = (vocabulary ** rng.random(offsets[-1])).astype(np.int64) * 7919 % vocabulary
    return Ragged(offsets, {"terms": terms, "weights": rng.exponential(0.5, offsets[-1])})


def correlated_rows(rng, count, topics, others=0):
    """Each row has the 20 terms of one topic, whose weights rise and fall together, and some unrelated terms."""
    own = 20 * rng.integers(topics, size=(count, 1)) + np.arange(20)
    weights = rng.lognormal(-1, 0.4, (count, 1)) * rng.uniform(0.6, 1.4, own.shape)
    terms = np.hstack([own, (30_000 ** rng.random((count, others))).astype(np.int64) * 7919 % 30_000])
    weights = np.hstack([weights, rng.exponential(0.4, (count, others))])
    return merge_repeats(np.arange(count + 1) * (20 + others), terms.ravel(), weights.ravel())


def matrix_of(rows):
    parts = (rows["weights"].astype(float), rows["terms"].astype(np.int64), rows.offsets)
    return sparse.csr_array(parts, shape=(len(rows), VOCABULARY))


def index_of(rows, shards=1, step=STEP):
    base = np.linspace(0, len(rows), shards + 1).astype(np.int64)
    return SpladeIndex(
        [unpack(pack(invert(rows.take(np.arange(*span))))) for span in pairwise(base)], base, step
    )


def product(matrix, query):
    return matrix @ np.bincount(query["terms"], query["weights"], VOCABULARY)


def best_of(scores, count):
    order = np.argsort(-scores, kind="stable")[:count]
    return order[scores[order] > 0]


def selected(mask):
    return None if mask is None else Selection(mask)
