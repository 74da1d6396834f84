"""What the way that an index was written costs its searches, and what partitions add over HTTP.

python -m benchmarks.layouts DATA INDEX

INDEX is a local folder straight from a build, with a model. It is copied and never changed. The three versions are
the build's, that after 1,000 upserts of one passage each, and that after a compaction. Queries are encoded beforehand,
and a time is the mean in the quickest of three passes, which take turns. Over HTTP, each query goes to both servers in
turn, and the figure is the median of its differences.
"""

import os
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import numpy as np
import uvloop

import lateshard
from benchmarks.common import duration, hardware, one_thread, print_table, time_queries
from benchmarks.real_text import real_texts
from benchmarks.serving import Connection, bodies_of
from lateshard.indexing.models.loaded import Models
from tests.servers import ray_server

UPSERTS = 1000
QUERIES = 200


def _encoded(models: Models, mode: str, text: str) -> dict[str, Any]:
    if mode == "maxsim":
        return {"vectors": models.maxsim.encode_query(text), "token_ids": models.maxsim.query_token_ids(text)}
    if mode == "splade":
        return {
            "sparse": dict(zip(*(each.tolist() for each in models.splade.encode_query(text)), strict=True))
        }
    return {"query": text, "mode": mode}


def print_versions(path: Path, passages: list[str], queries: list[str]) -> None:
    index, rows = lateshard.open(path), []
    versions = [index.version]
    for number, text in enumerate(passages):
        index.upsert([{"id": f"upserted {number}", "text": text}])
    versions += [index.version, index.compact().version]
    opened, models = (
        [lateshard.open(path, version=each) for each in versions],
        Models(index._snapshot.manifest.settings),
    )
    for mode in index.info()["modes"]:
        asked = [_encoded(models, mode, text) for text in queries]
        turns = [
            [time_queries(lambda query, own=own: own.search(**query), asked, 1)[1] for own in opened]
            for _ in range(3)
        ]
        *others, least = np.min(turns, axis=0)
        rows.append([mode, duration(least), *(f"{seconds / least:.2f}x" for seconds in others)])
    rows.append(["Shards", *(opened[at].info()["shards"] for at in (2, 0, 1))])
    print_table(["Mode", "Compacted", "Straight from the build", f"{UPSERTS:,} upserts later"], rows)


async def print_partitions(ports: list[int], modes: list[str], queries: list[str]) -> None:
    connections, rows = [*map(Connection, ports)], []
    for mode in [*modes, "hybrid"]:
        times = [[await each.time(body) for each in connections] for body in 2 * bodies_of(queries, mode)]
        whole, parted = np.array(times[len(queries) :]).T
        rows.append([mode, *(duration(np.median(each)) for each in (whole, parted, parted - whole))])
    print_table(["p50 over HTTP", "No partitions", "Two", "Difference"], rows)
    for connection in connections:
        connection.close()


def main(data: Path, original: Path) -> None:
    texts = real_texts(data)
    queries = texts["queries"][:: len(texts["queries"]) // QUERIES][:QUERIES]
    with tempfile.TemporaryDirectory(dir=original.parent) as folder:
        path = shutil.copytree(original, Path(folder, "docs"), copy_function=os.link)
        with ray_server([path]) as whole, ray_server([path], "--partitions", 2) as parted:
            ports = [urlsplit(url).port or 0 for url in (whole, parted)]
            uvloop.run(print_partitions(ports, lateshard.open(path).info()["modes"], queries))
        with one_thread():
            print_versions(path, [f"Once more: {text}" for text in texts["passages"][-UPSERTS:]], queries)


if __name__ == "__main__":
    print(f"{hardware()}\n")
    main(Path(sys.argv[1]), Path(sys.argv[2]))
