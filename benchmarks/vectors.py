"""ColBERTv2's vectors for a collection, through a disk cache, because encoding takes most of an hour.

python -m benchmarks.vectors COLLECTION CHUNK_TOKENS [int8]    fills the cache for a build with these chunks
"""

import hashlib
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from benchmarks.common import CACHE, records
from lateshard.indexing.corpus.chunking import Passage, Span
from lateshard.indexing.encoders.maxsim import MaxSimEncoder
from lateshard.indexing.encoders.models import Models
from lateshard.indexing.encoders.precision import Precision
from lateshard.indexing.encoders.resolve import resolve_settings
from lateshard.indexing.ragged import offsets_of
from lateshard.indexing.settings import DEFAULT_MODEL, BuildOptions

CUT_AT = 300
PRECISIONS: dict[str, Precision] = {"fp32": "fp32", "int8": "auto"}
"""The setting that gives each on a CPU."""


class Vectors(NamedTuple):
    """Each document as one run of vectors, and each query as 32."""

    vectors: np.ndarray
    token_ids: np.ndarray
    offsets: np.ndarray
    queries: np.ndarray
    best: np.ndarray
    """For each query, the 100 best documents by exhaustive, uncompressed MaxSim."""


def named(stem: str, precision: str) -> str:
    return stem if precision == "fp32" else f"{stem}-{precision}"


def _with_cache(encoder: MaxSimEncoder, folder: Path) -> None:
    """Put the disk cache in front of an encoder's forward pass."""
    forward: Callable = encoder.backend
    folder.mkdir(parents=True, exist_ok=True)

    def cached(ids: np.ndarray, mask: np.ndarray) -> torch.Tensor:
        output = torch.zeros(*ids.shape, encoder.dim)
        for row, length in enumerate(mask.sum(axis=1)):
            one = np.s_[row : row + 1, :length]
            path = folder / f"{hashlib.sha1(ids[one].astype(np.int32).tobytes()).hexdigest()}.npy"
            if not path.exists():
                np.save(path.with_suffix(".part.npy"), forward(ids[one], mask[one])[0].numpy())
                path.with_suffix(".part.npy").rename(path)
            output[one] = torch.from_numpy(np.load(path))
        return output

    encoder.backend = cached


def cached_models(chunk_tokens: int, precision: str = "fp32") -> Models:
    settings = resolve_settings(BuildOptions(chunk_tokens=chunk_tokens), None)
    models = Models(settings, device="cpu", precision=PRECISIONS[precision])
    _with_cache(models.maxsim, CACHE / "vectors" / named(DEFAULT_MODEL.replace("/", "--"), precision))
    return models


def best_by_maxsim(queries: np.ndarray, vectors: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    scores = [np.maximum.reduceat(query @ vectors.T, offsets[:-1], axis=1).sum(axis=0) for query in queries]
    return np.argsort(-np.array(scores), axis=1)[:, :100]


def cut_documents(collection: Path) -> Vectors:
    """The input that published comparisons use: documents cut at 300 tokens, and queries at 32."""
    path = CACHE / f"{collection.name}-cut.npz"
    if not path.exists():
        from sentence_transformers import MultiVectorEncoder

        reference, encoder = MultiVectorEncoder(DEFAULT_MODEL), cached_models(CUT_AT).maxsim
        skipped = encoder.checkpoint.pin.config["skiplists"]["document"]
        vectors, token_ids = [], []
        for record in records(collection / "corpus.jsonl.gz"):
            if text := f"{record['title']} {record['text']}".strip():
                marked = reference.prompts["document"] + text
                ids = np.array([reference.tokenizer(marked, truncation=True, max_length=CUT_AT)["input_ids"]])
                kept = ~np.isin(ids[0], skipped)
                vectors.append(encoder.backend(ids, np.ones_like(ids))[0].numpy()[kept])
                token_ids.append(ids[0, kept])
        texts = [record["text"] for record in records(collection / "queries.jsonl.gz")]
        queries = np.stack([np.asarray(query) for query in reference.encode_query(texts)])
        joined, offsets = np.concatenate(vectors), offsets_of([len(ids) for ids in token_ids])
        best = best_by_maxsim(queries, joined, offsets)
        np.savez(path, joined, np.concatenate(token_ids), offsets, queries, best)
    return Vectors(*np.load(path).values())


def encoded_chunks(models: Models, collection: Path) -> Iterator[tuple[int, Span, np.ndarray]]:
    """Each chunk's document by number, its span and its vectors."""
    for number, record in enumerate(records(collection / "corpus.jsonl.gz")):
        title, text = record["title"], record["text"]
        for start, end in models.chunk(title, text):
            [batch] = models.maxsim.encode_documents([Passage(title, text[start:end])])
            yield number, (start, end), batch.vectors.numpy()


def chunk_scores(
    models: Models, collection: Path, queries: list[np.ndarray]
) -> Iterator[tuple[int, Span, np.ndarray]]:
    """The same, with its uncompressed MaxSim score for each query in place of its vectors."""
    joined, starts = np.concatenate(queries).T, offsets_of([len(query) for query in queries])[:-1]
    for number, span, vectors in encoded_chunks(models, collection):
        yield number, span, np.add.reduceat((vectors @ joined).max(axis=0), starts)


if __name__ == "__main__":
    for _ in encoded_chunks(cached_models(int(sys.argv[2]), *sys.argv[3:]), Path(sys.argv[1])):
        pass
