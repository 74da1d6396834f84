"""What a small write costs as an index grows, and how fast a sync finds nothing to do.

    python -m benchmarks.updates [DOCUMENTS...]

Documents are synthetic: 60 words and 24 token vectors of 128 dimensions. They bring their own vectors, so the
times hold everything but a model's forward pass. The index is on the local disk, under the benchmarks' cache.

Writes are synced, and run on one thread. The means include automatic compaction.
"""

import os

from benchmarks.common import CACHE, ONE_THREAD, hardware, print_table

os.environ.update(ONE_THREAD)

import json
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import lateshard
from lateshard.indexing.core.runner import InProcess
from lateshard.indexing.core.settings import BuildOptions
from lateshard.indexing.storage.log import Log
from lateshard.indexing.storage.store import Store
from lateshard.indexing.writing.job import Job
from lateshard.indexing.writing.request import Request

SIZES = (10_000, 100_000)
WRITES = 64
"""Enough for automatic compaction to run several times."""
VOCABULARY, WORDS, VECTORS, DIMENSIONS = 20_000, 60, 24, 128


class Corpus:
    def __init__(self) -> None:
        self._random = np.random.default_rng(1)
        self._meanings = self._random.standard_normal((VOCABULARY, DIMENSIONS), np.float32) / DIMENSIONS**0.5

    def documents(self, ids: range) -> list[dict[str, Any]]:
        tokens = (VOCABULARY ** self._random.random((len(ids), WORDS))).astype(int) - 1  # Zipf's law
        vectors = self._random.standard_normal((len(ids), VECTORS, DIMENSIONS), np.float32)
        vectors *= 0.5 / DIMENSIONS**0.5
        for row, own in zip(vectors, tokens, strict=True):
            row += self._meanings[own[:VECTORS]]
        return [
            {
                "id": str(id),
                "text": " ".join(f"w{token}" for token in tokens[row].tolist()),
                "metadata": {"year": 2000 + id % 25},
                "vectors": vectors[row],
                "token_ids": tokens[row, :VECTORS],
            }
            for row, id in enumerate(ids)
        ]


def size_of(folder: Path) -> int:
    return sum(entry.size for entry in Store(folder).list())


def measure(folder: Path, write: Callable[[Any], Any], items: list[Any]) -> list[str]:
    write(items[0])  # Opens and verifies the files that every later write shares.
    size, seconds, began = size_of(folder), [], time.process_time()
    for item in items[1:]:
        started = time.perf_counter()
        write(item)
        seconds.append(time.perf_counter() - started)
    cpu = (time.process_time() - began) / len(seconds)
    times = [f"{1000 * value:.1f}" for value in (np.median(seconds), np.mean(seconds), max(seconds), cpu)]
    return [*times, f"{(size_of(folder) - size) / len(seconds) / 1000:.1f}"]


def small_writes(folder: Path, corpus: Corpus, documents: list[dict[str, Any]]) -> dict[str, list[str]]:
    index, count = lateshard.create(folder, model=None), len(documents)
    index.upsert(documents)
    spread = range(0, count, count // (WRITES + 1))
    new, edited = corpus.documents(range(count, count + WRITES + 1)), corpus.documents(spread)
    return {
        "upsert, new id": measure(folder, lambda document: index.upsert([document]), new),
        "upsert, held id": measure(folder, lambda document: index.upsert([document]), edited),
        "delete": measure(folder, lambda id: index.delete([str(id + 1)]), list(spread)),
    }


def idle_sync(folder: Path, documents: list[dict[str, Any]]) -> list[str]:
    """A sync reads only ids and hashes from the index, so this one needs no vectors."""
    source, index = folder / "source.jsonl", str(folder / "synced")
    with source.open("w") as file:
        for document in documents:
            print(json.dumps({name: document[name] for name in ("id", "text", "metadata")}), file=file)
    request = Request(
        operation="build", index=index, sources=(str(source),), options=BuildOptions(model="none")
    )
    Job(Log(Store(index)), request).run(InProcess())

    started, began = time.perf_counter(), time.process_time()
    report = Job(Log(Store(index)), request.but(operation="sync", options=BuildOptions())).run(InProcess())
    seconds, cpu = time.perf_counter() - started, time.process_time() - began
    if (report.version, report.unchanged) != (1, len(documents)):
        raise RuntimeError(f"The sync found something to do: {report}")
    return [f"{len(documents) / seconds:,.0f}", f"{len(documents) / cpu:,.0f}"]


def main(sizes: list[int]) -> None:
    CACHE.mkdir(parents=True, exist_ok=True)
    writes, syncs = [], []
    for size in sizes:
        corpus = Corpus()
        documents = corpus.documents(range(size))
        with tempfile.TemporaryDirectory(dir=CACHE) as folder:
            rows = small_writes(Path(folder, "index"), corpus, documents)
            writes += [[name, f"{size:,}", *row] for name, row in rows.items()]
            syncs.append([f"{size:,}", *idle_sync(Path(folder), documents)])
    print(f"{hardware()}; one thread; synthetic documents\n")
    header = ["Write", "Documents", "Median ms", "Mean ms", "Longest ms", "Mean CPU ms", "Mean kB written"]
    print_table(header, sorted(writes, key=lambda row: row[0]))
    print_table(["Sync with nothing to do: documents", "A second", "A CPU second"], syncs)


if __name__ == "__main__":
    main([int(size) for size in sys.argv[1:]] or list(SIZES))
