"""Token vectors for the MaxSim comparisons: real ones from ColBERTv2, and synthetic ones made from those.

The real ones are encoded in int8, with their token ids, for each document's first chunk of up to 300 tokens. Queries
have 32. Each of the 140,000 synthetic documents joins three random runs of 24 of SciFact's vectors, with noise of
norm 0.25.
"""

from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.common import CACHE, records

CHUNK_TOKENS = 300
QUERY_TOKENS = 32
RUN = 24
RUNS_EACH = 3
NOISE = 0.25
SYNTHETIC_QUERIES = 100
_DOCUMENTS_AT_ONCE = 500


class Queries(NamedTuple):
    vectors: np.ndarray
    token_ids: np.ndarray


class Vectors(NamedTuple):
    """Each document as one run of vectors, and each query as 32. The peers read the same files."""

    vectors: np.ndarray
    token_ids: np.ndarray
    offsets: np.ndarray
    queries: np.ndarray
    query_token_ids: np.ndarray
    best: np.ndarray
    """For each query, the 100 best documents by exhaustive, uncompressed MaxSim."""

    @staticmethod
    def load(folder: Path) -> "Vectors":
        return Vectors(*(np.load(folder / f"{name}.npy", mmap_mode="r") for name in Vectors._fields))

    def documents(self) -> Iterator[dict]:
        for number, (start, end) in enumerate(pairwise(self.offsets)):
            yield {
                "id": str(number),
                "vectors": self.vectors[start:end],
                "token_ids": self.token_ids[start:end],
            }


def best_by_maxsim(queries: list[np.ndarray], vectors: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    scores = np.empty((len(queries), len(offsets) - 1), np.float32)
    for first in range(0, len(offsets) - 1, _DOCUMENTS_AT_ONCE):
        bounds = offsets[first : first + _DOCUMENTS_AT_ONCE + 1]
        block = np.ascontiguousarray(vectors[bounds[0] : bounds[-1]].T, np.float32)
        for row, query in zip(scores, queries, strict=True):
            peaks = np.maximum.reduceat(query @ block, bounds[:-1] - bounds[0], axis=1)
            row[first : first + len(bounds) - 1] = peaks.sum(axis=0)
    return np.argsort(-scores, axis=1)[:, :100]


def _save(folder: Path, vectors: np.ndarray, token_ids: np.ndarray, lengths: list, queries: Queries) -> None:
    offsets = np.cumsum([0, *lengths])
    best = best_by_maxsim(list(queries.vectors), vectors, offsets)
    data = Vectors(vectors, token_ids, offsets, *queries, best)
    folder.mkdir(parents=True, exist_ok=True)
    for name, array in data._asdict().items():
        np.save(folder / f"{name}.npy", array)


def colbert() -> Any:
    """As an index runs it by default on a CPU."""
    from benchmarks.vectors import cached_models

    return cached_models(CHUNK_TOKENS, "int8")


def first_chunks(models: Any, collection: Path) -> list:
    """A passage for each document that has text."""

    return [
        chunk.passage(record["title"], record["text"])
        for record in records(collection / "corpus.jsonl.gz")
        for chunk in models.chunk(record["title"], record["text"])[:1]
    ]


def encode_queries(models: Any, texts: list[str]) -> Queries:
    """Each loses its last words until it has 32 tokens, so that all engines take them as one array."""
    encoder, fitting = models.maxsim, []
    for words in map(str.split, texts):
        while len(encoder.query_token_ids(" ".join(words))) > QUERY_TOKENS:
            words.pop()
        fitting.append(" ".join(words))
    return Queries(
        np.stack(encoder.encode_queries(fitting)), np.stack([*map(encoder.query_token_ids, fitting)])
    )


def real(collection: Path) -> Path:
    """The folder of a collection's vectors: each document's first chunk, and its own queries."""
    folder = CACHE / "maxsim" / collection.name
    if (folder / "best.npy").exists():
        return folder
    models = colbert()
    batches = [next(models.maxsim.encode_documents([each])) for each in first_chunks(models, collection)]
    queries = encode_queries(models, [record["text"] for record in records(collection / "queries.jsonl.gz")])
    vectors = np.concatenate([batch.vectors.numpy() for batch in batches])
    token_ids = np.concatenate([batch.token_ids.numpy() for batch in batches])
    _save(folder, vectors, token_ids, [len(batch.vectors) for batch in batches], queries)
    return folder


def synthetic(collection: Path, documents: int) -> Path:
    """Each document joins three random runs of the collection's vectors, with noise. The queries are real."""
    folder = CACHE / "maxsim" / f"synthetic-{documents}"
    if (folder / "best.npy").exists():
        return folder
    source, random = Vectors.load(real(collection)), np.random.default_rng(1)
    starts = random.integers(0, len(source.vectors) - RUN, documents * RUNS_EACH)
    places = (starts[:, None] + np.arange(RUN)).ravel()
    dimensions = source.vectors.shape[1]
    vectors = np.empty((len(places), dimensions), np.float16)
    for first in range(0, len(places), 1 << 16):
        block = source.vectors[places[first : first + (1 << 16)]]
        block += random.standard_normal(block.shape, np.float32) * (NOISE / dimensions**0.5)
        vectors[first : first + len(block)] = block / np.linalg.norm(block, axis=1, keepdims=True)
    some = np.arange(SYNTHETIC_QUERIES) * (len(source.queries) // SYNTHETIC_QUERIES)
    queries = Queries(source.queries[some], source.query_token_ids[some])
    _save(folder, vectors, source.token_ids[places], [RUN * RUNS_EACH] * documents, queries)
    return folder
