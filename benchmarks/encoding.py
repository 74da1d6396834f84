"""ColBERTv2 on one core against sentence-transformers: encoding documents, and one query from text to hits.

python -m benchmarks.encoding DATA

lateshard runs in int8 and sentence-transformers in fp32. The two take turns, and each time is the quicker of two
passes. Documents are the first 32 chunks of SciFact, of up to 180 tokens, and sentence-transformers runs at the
quickest of the batch sizes 1 to 32. Queries are 30 of SciFact's that fit in 32 tokens, since it cuts longer ones.
"""

import json
import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import lateshard
from benchmarks.common import CACHE, Timing, hardware, print_table, records
from benchmarks.quality import Judged, cached_index
from lateshard.indexing.core.settings import DEFAULT_MODEL, BuildOptions
from lateshard.indexing.models.loaded import Models
from lateshard.indexing.modes.resolve import resolve_settings

CHUNKS = 32
QUERIES = 30
PASSES = 2
BATCH_SIZES = (1, 2, 4, 8, 16, 32)
PEER = "sentence-transformers"
_SWEEP = CACHE / "encoding-batch-sizes.json"


def compare(data: Path, peer_search_seconds: float = 0.0) -> list[Timing]:
    """`peer_search_seconds` is what the peer's engine takes to search SciFact for an encoded query.

    The quality is the mean cosine of the token vectors to those of sentence-transformers.
    """
    import torch
    from sentence_transformers import MultiVectorEncoder

    torch.set_num_threads(1)
    peer, collection = MultiVectorEncoder(DEFAULT_MODEL, device="cpu"), data / "scifact"
    models = Models(resolve_settings(BuildOptions(), None), threads=1, device="cpu")
    return [*_documents(collection, models, peer), *_queries(collection, models, peer, peer_search_seconds)]


def _documents(collection: Path, models: Models, peer: Any) -> list[Timing]:
    passages = [
        chunk.passage(record["title"], record["text"])
        for record in records(collection / "corpus.jsonl.gz")[:CHUNKS]
        for chunk in models.chunk(record["title"], record["text"])
    ][:CHUNKS]
    texts, outputs = [passage.joined for passage in passages], {}

    def ours() -> None:
        outputs["ours"] = list(models.maxsim.encode_documents(passages))

    def theirs(size: int) -> None:
        outputs["theirs"] = peer.encode_document(texts, batch_size=size, convert_to_numpy=True)

    list(models.maxsim.encode_documents(passages[:1]))
    peer.encode_document(texts[:1])
    size = _best_batch_size(theirs)
    our_seconds, their_seconds = _side_by_side([(ours, partial(theirs, size))])
    found = np.concatenate([batch.vectors.numpy() for batch in outputs["ours"]])
    expected = np.concatenate([outputs["theirs"][row] for batch in outputs["ours"] for row in batch.rows])
    task = f"Encoding {CHUNKS} chunks, {sum(batch.tokens for batch in outputs['ours']):,} tokens"
    return [
        Timing(task, "lateshard", "default", _cosine(found, expected), our_seconds),
        Timing(task, PEER, f"batch size {size}", 1.0, their_seconds),
    ]


def _queries(collection: Path, models: Models, peer: Any, search_seconds: float) -> list[Timing]:
    # sentence-transformers cuts a query at 32 tokens, so a longer one would be another task there.
    texts = [text for text in Judged(collection).texts if len(models.maxsim.query_tokens(text)) == 32]
    texts = texts[:: len(texts) // QUERIES][:QUERIES]
    index = lateshard.open(cached_index(collection, 300))
    with _one_core():
        index.search(texts[0])
        expected = np.concatenate(peer.encode_query(texts, convert_to_numpy=True))
        ours, theirs = _side_by_side(
            [(partial(index.search, text), partial(peer.encode_query, text)) for text in texts]
        )
    cosine = _cosine(np.concatenate(models.maxsim.encode_queries(texts)), expected)
    task, searching = "One query from text to hits", f"{1000 * search_seconds:.1f} ms of search"
    return [
        Timing(task, "lateshard", "default", cosine, ours),
        Timing(task, PEER, f"encode_query, and {searching}", 1.0, theirs + search_seconds),
    ]


def _best_batch_size(encode: Callable[[int], None]) -> int:
    sweeps = json.loads(_SWEEP.read_text()) if _SWEEP.exists() else {}
    if hardware() not in sweeps:
        sweeps[hardware()] = [_seconds(partial(encode, size)) for size in BATCH_SIZES]
        _SWEEP.parent.mkdir(parents=True, exist_ok=True)
        _SWEEP.write_text(json.dumps(sweeps))
    return BATCH_SIZES[np.argmin(sweeps[hardware()])]


def _side_by_side(pairs: Sequence[tuple[Callable, Callable]]) -> list[float]:
    """For each side, the mean over pairs of the quickest pass. The sides take turns."""
    seconds = [[[_seconds(run) for run in pair] for pair in pairs] for _ in range(PASSES)]
    return np.min(seconds, axis=0).mean(axis=0).tolist()


def _seconds(run: Callable) -> float:
    started = time.perf_counter()
    run()
    return time.perf_counter() - started


def _cosine(found: np.ndarray, expected: np.ndarray) -> float:
    return float((found * expected).sum(axis=1).mean())


@contextmanager
def _one_core() -> Iterator[None]:
    """An index encodes a query on as many threads as it has cores."""
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {max(cores)})
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)


if __name__ == "__main__":
    rows = [
        [*row[:3], f"{row.quality:.4f}", f"{1000 * row.seconds:,.1f}"] for row in compare(Path(sys.argv[1]))
    ]
    print_table(["Task", "Engine", "Setting", "Cosine", "ms"], rows)
