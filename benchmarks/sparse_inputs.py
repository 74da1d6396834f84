"""Passages and queries for the sparse benchmarks, as text and as splade-tiny's vectors, which are cached.

A set is the first so many of the passages in `real_text.py`.
"""

import shutil
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from zlib import crc32

import numpy as np
from scipy import sparse

import lateshard
from benchmarks import real_text
from benchmarks.common import CACHE, records
from lateshard.api.index import Index
from lateshard.indexing.chunking.chunker import Passage
from lateshard.indexing.core.ragged import offsets_of
from lateshard.indexing.core.settings import BuildOptions
from lateshard.indexing.models.loaded import Models
from lateshard.indexing.models.splade import SpladeEncoder
from lateshard.indexing.modes.resolve import resolve_settings
from lateshard.indexing.modes.sparse import postings

FOLDER = CACHE / "sparse"
SMALL, LARGE = 100_000, 1_000_000
BATCH = 50_000
TERMS = 30_522
LONGEST = 500
"""Characters of a passage that are encoded, which keeps it within the model's limit."""


@cache
def _encoder() -> SpladeEncoder:
    """As an index runs it by default on a CPU."""
    options = BuildOptions(model="none", splade_model=str(real_text.SMALL_MODEL))
    return Models(resolve_settings(options, None), device="cpu").splade


def _cached(path: Path, make: Callable[[], sparse.csr_array]) -> sparse.csr_array:
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        sparse.save_npz(path, make(), compressed=False)
    return sparse.load_npz(path)


def _matrix(weights: np.ndarray, terms: np.ndarray, offsets: np.ndarray) -> sparse.csr_array:
    return sparse.csr_array(
        (weights, terms.astype(np.int32), offsets.astype(np.int32)), (len(offsets) - 1, TERMS)
    )


def query_vectors(data: Path) -> sparse.csr_array:
    def encode() -> sparse.csr_array:
        terms, weights = zip(
            *map(_encoder().encode_query, real_text.real_texts(data)["queries"]), strict=True
        )
        return _matrix(np.concatenate(weights), np.concatenate(terms), offsets_of([*map(len, terms)]))

    return _cached(FOLDER / "queries.npz", encode)


def folder_of(data: Path, size: int) -> Path:
    """A folder with a set's `passages.npz`."""

    def encode(first: int) -> sparse.csr_array:
        texts = texts_of(data, size)[first : first + BATCH]
        rows = _encoder().encode_documents([Passage("", text[:LONGEST]) for text in texts])
        return _matrix(rows["weights"], rows["terms"], rows.offsets)

    path = FOLDER / str(size) / "passages.npz"
    if not path.exists():
        parts = [
            _cached(real_text.FOLDER / f"splade-{at}.npz", partial(encode, at))
            for at in range(0, size, BATCH)
        ]
        _cached(path, lambda: sparse.vstack(parts, format="csr"))
    return path.parent


@cache
def texts_of(data: Path, size: int) -> list[str]:
    return [record["text"] for record in records(real_text.corpus(data))[:size]]


def _best_with_ties(scores: np.ndarray, k: int) -> np.ndarray:
    best = np.flatnonzero(scores >= max(np.partition(scores, -k)[-k] * (1 - 1e-6), 1e-30))
    return best[np.argsort(-scores[best], kind="stable")]


def true_hits(data: Path, size: int, k: int = 10) -> list[list[int]]:
    """Each query's top k by unquantised weights, best first, and whatever ties with the last."""
    path = folder_of(data, size) / f"best-{k}.npz"
    if not path.exists():
        by_term = sparse.load_npz(path.with_name("passages.npz")).tocsc()
        scores = (by_term[:, query.indices] @ query.data for query in sparse.csr_matrix(query_vectors(data)))
        np.savez(path, *(_best_with_ties(each, k) for each in scores))
    with np.load(path) as stored:
        return [best.tolist() for best in stored.values()]


def as_dicts(rows: sparse.csr_array) -> list[dict[int, float]]:
    bounds = zip(rows.indptr, rows.indptr[1:], strict=False)
    return [dict(zip(rows.indices[a:b].tolist(), rows.data[a:b].tolist(), strict=True)) for a, b in bounds]


def searches(data: Path, index: Index, k: int = 10) -> dict[str, tuple[Callable, list]]:
    """For each mode, a search with default settings, and the queries for it."""
    return {
        "SPLADE": (lambda vector: index.search(sparse=vector, k=k), as_dicts(query_vectors(data))),
        "BM25": (lambda text: index.search(text, mode="bm25", k=k), real_text.real_texts(data)["queries"]),
    }


def index_of(data: Path, size: int) -> Index:
    """A set's texts and vectors, compacted. It is built again when the code that writes postings changes."""
    path = folder_of(data, size) / f"index-{crc32(Path(postings.__file__).read_bytes()):08x}"
    if not path.exists():
        for stale in path.parent.glob("index-*"):
            shutil.rmtree(stale)
        index, texts = lateshard.create(path.with_suffix(".part"), model=None), texts_of(data, size)
        vectors = sparse.load_npz(path.with_name("passages.npz"))
        for first in range(0, size, postings.WINDOW):
            rows = enumerate(as_dicts(vectors[first : first + postings.WINDOW]), first)
            index.upsert([{"id": str(number), "text": texts[number], "sparse": row} for number, row in rows])
        index.compact()
        path.with_suffix(".part").rename(path)
    return lateshard.open(path)
