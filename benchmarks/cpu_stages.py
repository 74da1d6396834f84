"""The work that stays on the CPU in a GPU build, in tokens for each CPU-second.

    python -m benchmarks.cpu_stages CORPUS

It reads, stages, chunks, tokenises, batches, counts BM25 terms and writes shards, with the engine's own
functions and with no word seen before. Placeholders stand in for the forward pass and for compression.
"""

import argparse
import os
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from benchmarks.common import ONE_THREAD, hardware, print_table
from lateshard.indexing.core.ragged import Ragged
from lateshard.indexing.core.settings import DEFAULT_MODEL, BuildOptions
from lateshard.indexing.models.loaded import Models
from lateshard.indexing.modes.encoding import Encoding
from lateshard.indexing.modes.maxsim.codes import Codes
from lateshard.indexing.modes.resolve import resolve_settings
from lateshard.indexing.shards.rows import Origin, Rows, with_origin
from lateshard.indexing.shards.writer import write_shard
from lateshard.indexing.sources import staging
from lateshard.indexing.sources.splits import find_splits
from lateshard.indexing.storage.commit import begin
from lateshard.indexing.storage.log import Log
from lateshard.indexing.storage.store import Store
from lateshard.indexing.writing.chunked import chunk, encode
from lateshard.indexing.writing.context import Context
from lateshard.indexing.writing.planning import piece_tokens
from lateshard.indexing.writing.workspace import Workspace


class Placeholder:
    """Gives codes of the real size, so that gathering, inverting and writing them is counted."""

    def __init__(self, dim: int, bits: int) -> None:
        self._bytes = dim * bits // 8

    def compress(self, _vectors: Any, token_ids: Any, offsets: np.ndarray) -> Codes:
        columns = {
            "centroids": token_ids.numpy().astype(np.int32),
            "scales": np.ones(len(token_ids), np.uint16),
            "residuals": np.ones((len(token_ids), self._bytes), np.uint8),
        }
        return Codes(Ragged(offsets, columns), np.ones(len(offsets) - 1, np.float32))


def build(corpus: str, models: Models, folder: str) -> tuple[int, Counter[str]]:
    """How many tokens the model was given, and each stage's CPU-seconds."""
    seconds: Counter[str] = Counter()

    @contextmanager
    def timed(stage: str) -> Iterator[None]:
        started = time.process_time()
        yield
        seconds[stage] += time.process_time() - started

    settings, write, encoding = models.settings, begin(Log(Store(folder)), resumable=True), Encoding(models)
    context = Context(Workspace(write), settings, 0)
    compressor = Placeholder(models.maxsim.dim, settings.bits)
    with timed("read and stage"):
        staged = [
            staging.stage_split(split, order, settings.source, write.store, write.key("scratch"), 1)
            for order, split in enumerate(find_splits([corpus], settings.source))
        ]
        documents = with_origin(
            staging.load_bucket(write.store, [spill for split in staged for spill in split.spills], 0).table,
            Origin.SOURCE,
        )
        tokens = piece_tokens(int(staging.estimate_tokens(documents).sum()), context)
        pieces = list(staging.cut(documents, tokens))
    for piece in pieces:
        with timed("chunk"):
            [chunked] = chunk(models, piece, [None] * len(piece), context.catalog())
        with timed("tokenise, batch and count BM25 terms"):
            rows = Rows.concat(list(encode(chunked, context.catalog(), encoding, lambda: compressor, None)))
        with timed("write"):
            write_shard(write, rows, "placeholder", settings.bits)
    return encoding.tokens, seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("corpus", help="such as SciFact's corpus.jsonl")
    parser.add_argument("--model", default=DEFAULT_MODEL)
    arguments = parser.parse_args()
    os.environ.update(ONE_THREAD)
    import torch

    models = Models(resolve_settings(BuildOptions(model=arguments.model), None), threads=1, device="cpu")
    models.maxsim.backend = lambda ids, mask: torch.zeros(*ids.shape, 1)
    models.chunk("", "")  # Loads the tokenizer.
    with tempfile.TemporaryDirectory() as folder:
        tokens, seconds = build(arguments.corpus, models, folder)
    seconds["all"] = seconds.total()
    print(f"{hardware()}. {tokens:,} tokens for {arguments.model}.\n")
    rows = [(stage, f"{spent:.2f}", f"{tokens / spent:,.0f}") for stage, spent in seconds.items()]
    print_table(["Stage", "CPU-seconds", "Tokens a CPU-second"], rows)


if __name__ == "__main__":
    main()
