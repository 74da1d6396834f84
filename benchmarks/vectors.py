"""ColBERTv2's vectors for a collection, through a disk cache, because encoding takes most of an hour.

python -m benchmarks.vectors COLLECTION CHUNK_TOKENS    fills the cache for a build with these chunks
"""

import hashlib
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from benchmarks.common import CACHE, records
from lateshard.indexing.corpus.chunking import Passage
from lateshard.indexing.encoders.maxsim import MaxSimEncoder
from lateshard.indexing.encoders.models import Models
from lateshard.indexing.encoders.resolve import resolve_settings
from lateshard.indexing.ragged import offsets_of
from lateshard.indexing.settings import DEFAULT_MODEL, BuildOptions

CUT_AT = 300
_FOLDER = CACHE / "vectors" / DEFAULT_MODEL.replace("/", "--")


class Vectors(NamedTuple):
    """Each document as one run of vectors, and each query as 32."""

    vectors: np.ndarray
    token_ids: np.ndarray
    offsets: np.ndarray
    queries: np.ndarray
    best: np.ndarray
    """For each query, the 100 best documents by exhaustive, uncompressed MaxSim."""


def with_cache(encoder: MaxSimEncoder) -> None:
    """Put the disk cache in front of an encoder's forward pass."""
    forward: Callable = encoder.backend
    _FOLDER.mkdir(parents=True, exist_ok=True)

    def cached(ids: np.ndarray, mask: np.ndarray) -> torch.Tensor:
        output = torch.zeros(*ids.shape, encoder.dim)
        for row, length in enumerate(mask.sum(axis=1)):
            one = np.s_[row : row + 1, :length]
            path = _FOLDER / f"{hashlib.sha1(ids[one].astype(np.int32).tobytes()).hexdigest()}.npy"
            if not path.exists():
                np.save(path.with_suffix(".part.npy"), forward(ids[one], mask[one])[0].numpy())
                path.with_suffix(".part.npy").rename(path)
            output[one] = torch.from_numpy(np.load(path))
        return output

    encoder.backend = cached


def cached_models(chunk_tokens: int) -> Models:
    models = Models(resolve_settings(BuildOptions(chunk_tokens=chunk_tokens), None))
    with_cache(models.maxsim)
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


def fill_cache(collection: Path, chunk_tokens: int) -> None:
    models = cached_models(chunk_tokens)
    for record in records(collection / "corpus.jsonl.gz"):
        title, text = record["title"], record["text"]
        passages = [Passage(title, text[start:end]) for start, end in models.chunk(title, text)]
        for _ in models.maxsim.encode_documents(passages):
            pass


if __name__ == "__main__":
    fill_cache(Path(sys.argv[1]), int(sys.argv[2]))
