"""Every kind of call on a small and a large index, and how MaxSim search grows. No model runs.

python -m benchmarks.operations DATA

The vectors are `maxsim_inputs`' synthetic ones, with token ids for text. The rows for opening, compacting and
deleting are single runs.
"""

import shutil
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np

import lateshard
from benchmarks import maxsim_inputs
from benchmarks.common import duration, one_thread, print_table, quality, time_queries
from benchmarks.maxsim import SYNTHETIC_DOCUMENTS, measure
from benchmarks.maxsim_inputs import Vectors
from lateshard.indexing.storage.store import Store
from lateshard.indexing.writing import planning
from lateshard.workers.child import environment
from tests.s3 import BUCKET, s3_server

QUERIES = 50
SHARDS = 50


def _words(token_ids: np.ndarray) -> str:
    return " ".join(f"w{token}" for token in token_ids.tolist())


def indexed(folder: Path) -> Path:
    """An index of a folder's vectors, in about 50 shards, whose text is their token ids. It is kept."""
    path, data = folder / "lateshard", Vectors.load(folder)
    if not path.exists():
        with patch.object(planning, "SHARD_CHUNKS", (len(data.offsets) - 1) / (SHARDS - 0.5)):
            index = lateshard.create(folder / "unfinished", model=None)
            with patch("lateshard.indexing.upkeep.after_write.tidy", lambda _log, version, *_, **__: version):
                index.upsert(
                    {**document, "text": _words(document["token_ids"]), "metadata": {"percentile": at % 100}}
                    for at, document in enumerate(data.documents())
                )
        (folder / "unfinished").rename(path)
    return path


def _seconds(call: Callable[[], Any]) -> float:
    started = time.perf_counter()
    call()
    return time.perf_counter() - started


def _searches(index: lateshard.Index, data: Vectors) -> dict[str, float]:
    vectors, token_ids = np.array(data.queries), np.array(data.query_token_ids)
    texts = [_words(data.token_ids[data.offsets[best] :][:8]) for best in data.best[:, 0]]

    def search(at: int, **options: Any) -> Any:
        return index.search(texts[at], vectors=vectors[at], token_ids=token_ids[at], **options)

    calls = {
        "MaxSim": search,
        "With no `token_ids`": lambda at: index.search(vectors=vectors[at]),
        "k = 100": partial(search, k=100),
        "k = 1,000": partial(search, k=1000),
        **{
            f"Filter that keeps {n}%": partial(search, filter={"percentile": {"$lt": n}}) for n in (1, 10, 50)
        },
        "`must` with one word": lambda at: search(at, must=texts[at].split()[0]),
        "Hybrid with BM25": partial(search, mode="hybrid"),
        "`explain`": partial(search, explain=True),
        "Query of 128 vectors": lambda at: index.search(
            vectors=np.concatenate(vectors[at : at + 4]), token_ids=token_ids[at : at + 4].ravel()
        ),
        "`rerank` of 100 ids": lambda at: index.rerank(None, data.best[at].tolist(), vectors=vectors[at]),
        "`get`": lambda at: index.get(str(at)),
    }
    seconds = {name: time_queries(call, range(QUERIES), passes=2)[1] for name, call in calls.items()}
    return seconds | {"`exact`": time_queries(partial(search, exact=True), range(1), passes=1)[1]}


def _queries_a_second(index: lateshard.Index, data: Vectors, threads: int) -> float:
    def run(_: int) -> None:
        for vectors, token_ids in queries:
            index.search(vectors=vectors, token_ids=token_ids)

    queries = list(zip(np.array(data.queries), np.array(data.query_token_ids), strict=True))
    with ThreadPoolExecutor(threads) as pool:
        return (
            threads * len(queries) / min(_seconds(lambda: [*pool.map(run, range(threads))]) for _ in range(5))
        )


def _opening(path: Path, query: np.ndarray) -> dict[str, float]:
    source, url = Store(path), f"s3://{BUCKET}/{path.parent.name}"
    target = Store(url)
    for entry in source.list():
        target.put(entry.key, (path / entry.key).read_bytes())
    with tempfile.TemporaryDirectory() as cache, environment({"LATESHARD_CACHE": cache}):
        places = {"a folder": path, "S3, with no cache": url, "S3, cached": url}
        return {
            f"Open and search once, from {name}": _seconds(
                lambda at=place: lateshard.open(at).search(vectors=query)
            )
            for name, place in places.items()
        }


def column(folder: Path) -> dict[str, str]:
    data = Vectors.load(folder)
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(shutil.copytree(indexed(folder), Path(scratch, folder.name, "index")))
        index = lateshard.open(path)
        found, _ = measure(index, data, passes=1)
        seconds = _searches(index, data) | _opening(path, np.array(data.queries[0]))
        speed_up = _queries_a_second(index, data, 2) / _queries_a_second(index, data, 1)
        exact = [
            [int(hit.id) for hit in index.rerank(None, best.tolist(), 10, vectors=query)]
            for query, best in zip(np.array(data.queries), data.best, strict=True)
        ]

        whole = lateshard.open(shutil.copytree(path, Path(scratch, "whole")))
        seconds["Compact the 50 shards"] = _seconds(whole.compact)
        with patch("lateshard.indexing.upkeep.after_write.tidy", lambda _log, version, *_, **__: version):
            seconds["Delete 10%"] = _seconds(
                lambda: index.delete([str(at) for at in range(0, len(index), 10)])
            )
        apart, together = (measure(each, data)[1] for each in (index, whole))
        counts = index.info()["shards"], whole.info()["shards"]
    return {name: duration(value) for name, value in seconds.items()} | {
        "Recall@10 / best found": str(found),
        "The same with no pruning": str(quality(exact, data.best[:, :10].tolist())),
        "Two threads over one, queries a second": f"{speed_up:.2f}x",
        "Shards with 10% deleted over compacted": "{:.2f}x ({} to {})".format(apart / together, *counts),
    }


def main(data: Path) -> None:
    sizes = (SYNTHETIC_DOCUMENTS // 10, SYNTHETIC_DOCUMENTS)
    with one_thread(), s3_server():
        columns = [column(maxsim_inputs.synthetic(data / "scifact", size)) for size in sizes]
    rows = [[name, *(each[name] for each in columns)] for name in columns[0]]
    print_table(["", *(f"{size:,} documents" for size in sizes)], rows)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
