"""A large build of real text, the whole way: Prefect, a two-node Ray cluster, S3, a killed worker, partitions, a sync.

python -m benchmarks.real_build DATA

The corpus is that of `real_text.py`, and the model gives splade-tiny's token vectors. Everything runs on this machine,
so the nodes, the S3 server and the clients share its cores. Memory is the anonymous memory of the processes, sampled
each second from /proc, so this needs Linux. A copy of the index is left in the cache.
"""

import asyncio
import gzip
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import httpx
import numpy as np

import lateshard
from benchmarks import real_text
from benchmarks.common import hardware, print_table, records
from benchmarks.real_text import real_texts
from benchmarks.serving import SEARCH, bodies_of, load
from lateshard.indexing.storage.store import Store
from lateshard.workers.processes import psutil
from tests.clusters import local_cluster, prefect_server
from tests.flows.runs import flow_runs
from tests.s3 import BUCKET, s3_server
from tests.servers import eventually, ray_server
from tests.workers.processes import family

INDEX = f"s3://{BUCKET}/docs"
COPY = real_text.FOLDER / "index"
SHARDS_BEFORE_THE_KILL = 8
RARE_WORDS = 400
EXACT_SEARCHES = 25
LOAD_SECONDS = 8


def _memory() -> dict[Any, tuple[str, int]]:
    """For each process that this one has started, its kind and its bytes."""
    found = {}
    for process in family(os.getpid())[1:]:
        with suppress(psutil.Error, OSError, IndexError):
            command, status = " ".join(process.cmdline()), Path(f"/proc/{process.pid}/status").read_text()
            kind = (
                "worker"
                if command.startswith("ray::Actor")
                else "driver"
                if " -m lateshard " in command
                else "other"
            )
            found[process] = kind, 1024 * int(re.findall(r"RssAnon:\s+(\d+)", status)[0])
    return found


def write(arguments: list[object], environment: dict[str, str], kill: bool) -> None:
    from prefect import get_client
    from prefect.client.schemas.filters import FlowRunFilter

    command = [sys.executable, "-m", "lateshard", *map(str, arguments), "--json"]
    started, peaks = time.perf_counter(), dict[str, tuple[int, float]]()
    with subprocess.Popen(command, env=os.environ | environment) as driver:
        while driver.poll() is None:
            time.sleep(1)
            memory = _memory()
            for kind, size in [*memory.values(), ("all", sum(size for _, size in memory.values()))]:
                peaks[kind] = max(peaks.get(kind, (0, 0.0)), (size, time.perf_counter() - started))
            if (
                kill
                and sum(each.key.endswith(".maxsim") for each in Store(INDEX).list())
                >= SHARDS_BEFORE_THE_KILL
            ):
                next(process for process, (kind, _) in memory.items() if kind == "worker").kill()
                kill = print(f"Killed a worker after {time.perf_counter() - started:.0f} s")
    if driver.returncode:
        raise RuntimeError(f"The {arguments[0]} failed.")
    whole = time.perf_counter() - started
    with get_client(sync_client=True) as client:
        run = FlowRunFilter(id={"any_": [flow_runs(client, INDEX)[-1].id]})
        tasks = sorted(client.read_task_runs(flow_run_filter=run), key=lambda task: task.start_time)
    stages = [[task.name.rpartition("-")[0], f"{task.total_run_time.total_seconds():.0f}"] for task in tasks]
    print_table([arguments[0], "Seconds"], [*stages, ["The whole command", f"{whole:.0f}"]])
    print(
        "Peak MB:", {kind: f"{size >> 20} after {at:.0f} s" for kind, (size, at) in peaks.items()}, flush=True
    )


def rare_words(documents: list[dict]) -> list[tuple[str, str]]:
    """Words that one document has, and its id."""
    holders: dict[str, str | None] = {}
    for document in documents:
        for word in set(re.findall(r"\b[a-z]{4,}\b", document["text"].lower())):
            holders[word] = None if word in holders else document["id"]
    rare = sorted((word, id) for word, id in holders.items() if id)
    return [rare[at] for at in np.random.default_rng(0).permutation(len(rare))[:RARE_WORDS]]


def print_lost_hits(http: httpx.Client, words: list[tuple[str, str]], queries: list[str]) -> None:
    def hits(query: str, **options: object) -> list[dict]:
        return (
            http.post(SEARCH, json={"query": query, "mode": "maxsim", **options})
            .raise_for_status()
            .json()["hits"]
        )

    for name, texts in [("rare words", [word for word, _ in words]), ("real queries", queries)]:
        pairs = [
            [[hit["id"] for hit in hits(text, exact=each)] for each in (True, False)]
            for text in texts[:EXACT_SEARCHES]
        ]
        found = np.array([np.isin(*pair) for pair in pairs])
        print(
            f"{len(found)} {name} against `exact`: recall {found.mean():.3f}, best found {found[:, 0].mean():.3f}"
        )
    # A word's one document deserves a place if it outscores the last hit.
    outcomes = Counter[str]()
    for word, id in words:
        found, [own] = hits(word), hits(word, filter={"id": id})
        is_lost = own["score"] > found[-1]["score"]
        outcomes[
            "found" if id in [hit["id"] for hit in found] else "lost" if is_lost else "scores too low"
        ] += 1
    print(f"The documents of {len(words)} rare words: {dict(outcomes)}", flush=True)


def changed(documents: list[dict], path: Path) -> Path:
    """A third of 1% each is edited, removed and added."""
    edited = [each | {"text": f"{each['text']} Revised."} for each in documents[::300]]
    added = [{"id": f"new {each['id']}", "text": f"Again: {each['text']}"} for each in documents[2::300]]
    with gzip.open(path, "wt", compresslevel=1) as file:
        for each in [*edited, *added, *(each for at, each in enumerate(documents) if at % 300 > 1)]:
            print(json.dumps(each), file=file)
    return path


def main(data: Path, environment: dict[str, str], address: str, scratch: Path) -> None:
    corpus, on_cluster = real_text.corpus(data), ["--ray-address", address]
    write(
        ["build", INDEX, corpus, "--model", f"tokens:{real_text.SMALL_MODEL}", *on_cluster], environment, True
    )
    index = lateshard.open(INDEX)
    print(index.info(), flush=True)
    shutil.rmtree(COPY, ignore_errors=True)
    index.backup(COPY)

    documents, queries = records(corpus), real_texts(data)["queries"]
    queries = [queries[at] for at in np.random.default_rng(0).permutation(len(queries))]
    source, words = changed(documents, scratch / "changed.jsonl.gz"), rare_words(documents)
    del documents
    # The replicas reserve no CPUs, so that the sync's workers find room beside them.
    with (
        ray_server([INDEX], *on_cluster, "--partitions", 2, "--cpus", 0, env=environment) as url,
        httpx.Client(base_url=url, timeout=120) as http,
    ):
        print_lost_hits(http, words, queries)
        rows = [
            [
                mode,
                *asyncio.run(load(urlsplit(url).port or 0, bodies_of(queries, mode), clients, LOAD_SECONDS)),
            ]
            for mode in ("maxsim", "bm25")
            for clients in (1, 8)
        ]
        print_table(["Mode", "Clients", "Requests", "p50 ms", "p99 ms", "A second"], rows)
        write(["sync", INDEX, source, *on_cluster], environment, False)
        index.refresh()
        eventually(lambda: http.post(SEARCH, json={"query": "a"}).json()["version"] == index.version)
        print(f"Version {index.version} is served.", index.info(), flush=True)


if __name__ == "__main__":
    print(hardware())
    with (
        tempfile.TemporaryDirectory() as folder,
        s3_server(),
        prefect_server() as prefect,
        local_cluster(nodes=2, cpus_per_node=1) as cluster,
    ):
        variables = {**prefect, **cluster.environment, "LATESHARD_CACHE": f"{folder}/cache"}
        main(Path(sys.argv[1]), variables, cluster.address, Path(folder))
