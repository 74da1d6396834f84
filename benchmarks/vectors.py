"""ColBERTv2's vectors for a collection, through a disk cache, because encoding takes most of an hour.

python -m benchmarks.vectors COLLECTION CHUNK_TOKENS [int8]    fills the cache for a build with these chunks
"""

import hashlib
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import torch

from benchmarks.common import CACHE, records
from lateshard.indexing.chunking.chunker import Passage
from lateshard.indexing.chunking.sections import Span
from lateshard.indexing.core.precision import Precision
from lateshard.indexing.core.ragged import offsets_of
from lateshard.indexing.core.settings import DEFAULT_MODEL, BuildOptions
from lateshard.indexing.models.loaded import Models
from lateshard.indexing.models.maxsim import MaxSimEncoder
from lateshard.indexing.modes.resolve import resolve_settings

PRECISIONS: dict[str, Precision] = {"fp32": "fp32", "int8": "auto"}
"""The setting that gives each on a CPU."""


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


def chunking(chunk_tokens: int) -> dict[str, int]:
    """The settings of the chunks that the comparisons use."""
    return {"chunk_tokens": chunk_tokens, "overlap": chunk_tokens // 6}


def cached_models(chunk_tokens: int, precision: str = "fp32") -> Models:
    settings = resolve_settings(BuildOptions(**chunking(chunk_tokens)), None)
    models = Models(settings, device="cpu", precision=PRECISIONS[precision])
    _with_cache(models.maxsim, CACHE / "vectors" / named(DEFAULT_MODEL.replace("/", "--"), precision))
    return models


def encoded_chunks(models: Models, collection: Path) -> Iterator[tuple[int, Span, np.ndarray]]:
    """Each chunk's document by number, its span and its vectors."""
    for number, record in enumerate(records(collection / "corpus.jsonl.gz")):
        title, text = record["title"], record["text"]
        for start, end, *_ in models.chunk(title, text):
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
