"""Passages and queries for the sparse benchmarks, as text and as SPLADE vectors. Vectors are cached.

The real passages are the sentences of the English collections. A set of any size starts with all of them, or
none, and the rest is synthetic: each such passage is made from two real sentences, drawn at random.

There are 75,734 real sentences, so the million holds about 13 near copies of each. A synthetic vector is the greater
of one sentence's vector and half of another's, with each weight multiplied by 0.8 to 1.2. A synthetic text is one
sentence and the first half of another. splade-tiny gives 107 terms a passage in the small set, 170 in the million,
and 41 a query.
"""

import re
import shutil
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import NamedTuple
from unittest import mock
from zlib import crc32

import numpy as np
from scipy import sparse

import lateshard
from benchmarks.common import CACHE, records
from lateshard.api.index import Index
from lateshard.indexing.modes.sparse import postings
from lateshard.indexing.upkeep import merge_policy

COLLECTIONS = ("cranfield", "scifact", "vaswani", "squad-long")
QUERIES_EACH = 300
FOLDER = CACHE / "sparse"
SMALL, LARGE = 100_000, 1_000_000
BATCH = 50_000
SHARDS = 50


@cache
def real_texts(data: Path) -> dict[str, list[str]]:
    """Every distinct sentence of the English collections, and some queries from each collection."""
    passages, queries = [], []
    for name in COLLECTIONS:
        for document in records(data / name / "corpus.jsonl.gz"):
            passages += re.split(r"(?<=[.?!])\s+", document["text"])
        asked = [query["text"] for query in records(data / name / "queries.jsonl.gz")]
        queries += asked[:: max(1, len(asked) // QUERIES_EACH)][:QUERIES_EACH]
    sentences = [text for text in dict.fromkeys(passages) if len(text.split()) >= 3]
    return {"passages": sentences, "queries": queries}


def real_vectors(data: Path, name: str) -> sparse.csr_array:
    """`name` is "passages" or "queries"."""
    path = FOLDER / f"{name}.npz"
    if not path.exists():
        from sentence_transformers import SparseEncoder

        model = SparseEncoder(str(CACHE / "splade-tiny"), device="cpu")
        vectors = model.encode(real_texts(data)[name], batch_size=1, show_progress_bar=True).coalesce()
        matrix = sparse.csr_array((vectors.values().numpy(), vectors.indices().numpy()), shape=vectors.shape)
        FOLDER.mkdir(parents=True, exist_ok=True)
        sparse.save_npz(path, matrix, compressed=False)
    return sparse.load_npz(path)


def folder_of(data: Path, size: int) -> Path:
    """A folder with a set's `passages.npz`. A synthetic vector is the greater of one real vector and half of
    another, with each weight then multiplied by 0.8 to 1.2."""
    path = FOLDER / str(size) / "passages.npz"
    if not path.exists():
        real, random = real_vectors(data, "passages"), np.random.default_rng(1)
        parts = [real] if size == SMALL else []
        pairs = random.integers(real.shape[0], size=(size - sum(part.shape[0] for part in parts), 2))
        for first in range(0, len(pairs), BATCH):
            whole, half = pairs[first : first + BATCH].T
            parts.append(real[whole].maximum(real[half] * np.float32(0.5)))
            parts[-1].data *= random.uniform(0.8, 1.2, parts[-1].nnz).astype(np.float32)
        passages = sparse.vstack(parts, format="csr")
        passages.indices, passages.indptr = sparse.safely_cast_index_arrays(passages, np.int32)
        path.parent.mkdir(parents=True, exist_ok=True)
        sparse.save_npz(path, passages, compressed=False)
    return path.parent


def texts_of(data: Path, size: int) -> list[str]:
    """A synthetic text is one real sentence and the first half of another."""
    real = real_texts(data)["passages"]
    kept = real if size == SMALL else []
    pairs = np.random.default_rng(1).integers(len(real), size=(size - len(kept), 2))
    halves = [" ".join(words[: len(words) // 2]) for words in map(str.split, real)]
    return kept + [f"{real[whole]} {halves[half]}" for whole, half in pairs.tolist()]


def _best_with_ties(scores: np.ndarray) -> np.ndarray:
    best = np.flatnonzero(scores >= np.partition(scores, -10)[-10] * (1 - 1e-6))
    return best[np.argsort(-scores[best], kind="stable")]


def true_hits(data: Path, size: int) -> list[list[int]]:
    """Each query's top 10 by unquantised weights, best first, and whatever ties with the tenth."""
    path = folder_of(data, size) / "best.npz"
    if not path.exists():
        by_term = sparse.load_npz(path.with_name("passages.npz")).tocsc()
        queries = sparse.csr_matrix(real_vectors(data, "queries"))
        scores = (by_term[:, query.indices] @ query.data for query in queries)
        np.savez(path, *map(_best_with_ties, scores))
    with np.load(path) as stored:
        return [best.tolist() for best in stored.values()]


def as_dicts(rows: sparse.csr_array) -> list[dict[int, float]]:
    bounds = zip(rows.indptr, rows.indptr[1:], strict=False)
    return [dict(zip(rows.indices[a:b].tolist(), rows.data[a:b].tolist(), strict=True)) for a, b in bounds]


def searches(data: Path, index: Index) -> dict[str, tuple[Callable, list]]:
    """For each mode, a search for the top 10 with default settings, and the queries for it."""
    return {
        "SPLADE": (lambda vector: index.search(sparse=vector, k=10), as_dicts(real_vectors(data, "queries"))),
        "BM25": (lambda text: index.search(text, mode="bm25", k=10), real_texts(data)["queries"]),
    }


class Layouts(NamedTuple):
    """Versions of one index of a set's texts and vectors."""

    built: Index
    """Fifty shards."""
    compacted: Index
    deleted: Index
    """Fifty shards, with a tenth of the rows deleted."""


def layouts_of(data: Path, size: int) -> Layouts:
    """The index is built again when the code that writes postings changes."""
    path = folder_of(data, size) / f"index-{crc32(Path(postings.__file__).read_bytes()):08x}"
    if not path.exists():
        for stale in path.parent.glob("index-*"):
            shutil.rmtree(stale)
        _build(data, size, path.with_suffix(".part"))
        path.with_suffix(".part").rename(path)
    last = lateshard.open(path).version
    return Layouts(*(lateshard.open(path, version=last - back) for back in (3, 2, 0)))


def _build(data: Path, size: int, path: Path) -> None:
    index, texts = lateshard.create(path, model=None), texts_of(data, size)
    vectors = sparse.load_npz(path.with_name("passages.npz"))
    # Upserts merge small shards unasked. A build does not.
    with mock.patch.object(merge_policy, "FAN_IN", size):
        for first in range(0, size, size // SHARDS):
            rows = enumerate(as_dicts(vectors[first : first + size // SHARDS]), first)
            index.upsert([{"id": str(number), "text": texts[number], "sparse": row} for number, row in rows])
        built = index.version
        index.compact()
        index.rollback(built)
        index.delete(np.random.default_rng(1).choice(size, size // 10, replace=False).tolist())
