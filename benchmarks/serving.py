"""What HTTP adds to a search, how the server bears load, and what memory a replica keeps to itself.

    python -m benchmarks.serving INDEX QUERIES

INDEX is a local folder, which is copied and never changed. QUERIES is JSON Lines with a `text` field,
plain or gzipped. Everything listens on loopback. Memory is read from /proc, so this needs Linux.
"""

import argparse
import asyncio
import json
import logging
import re
import secrets
import shutil
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import fsspec
import httpx
import numpy as np
import uvloop
from starlette.responses import Response

import lateshard
from benchmarks.common import hardware, print_table
from lateshard.serving.http.addresses import bind
from lateshard.serving.launch import FULL_PRIORITY
from lateshard.workers.child import environment
from lateshard.workers.cluster import connect
from tests.servers import eventually, ray_server
from tests.workers.processes import family

SEARCH = "/v1/indexes/docs/search"
ALLOWANCE_MS = 2
CLIENTS = (1, 8, 64)
RELOADS = 100


class Connection:
    """A keep-alive client that costs next to nothing, since it shares the cores with the server."""

    def __init__(self, port: int) -> None:
        self._port = port
        self._streams: tuple[asyncio.StreamReader, asyncio.StreamWriter] | None = None

    async def time(self, body: bytes) -> float:
        reader, writer = self._streams = self._streams or await asyncio.open_connection(
            "127.0.0.1", self._port
        )
        head = f"POST {SEARCH} HTTP/1.1\r\nhost: localhost\r\ncontent-type: application/json\r\n"
        started = time.perf_counter()
        writer.write(b"%scontent-length: %d\r\n\r\n%s" % (head.encode(), len(body), body))
        headers = await reader.readuntil(b"\r\n\r\n")
        content = await reader.readexactly(int(re.findall(rb"(?i)content-length: (\d+)", headers)[0]))
        seconds = time.perf_counter() - started
        if not headers.startswith(b"HTTP/1.1 200"):
            raise RuntimeError(f"The server answered {content!r}.")
        if b"connection: close" in headers:
            self.close()
        return seconds

    def close(self) -> None:
        if self._streams:
            self._streams[1].close()
        self._streams = None


@contextmanager
def empty_handler() -> Iterator[dict[str, int]]:
    """A Ray Serve deployment that does nothing, in Serve's fastest settings. Gives its two ports."""
    with bind("127.0.0.1", 0) as first, bind("127.0.0.1", 0) as second:
        ports = {"direct": first.getsockname()[1], "proxy": second.getsockname()[1]}
    settings = {
        **FULL_PRIORITY,
        "RAY_SERVE_THROUGHPUT_OPTIMIZED": "1",
        "RAY_SERVE_DIRECT_INGRESS_MIN_HTTP_PORT": str(ports["direct"]),
        "RAY_SERVE_DIRECT_INGRESS_MAX_HTTP_PORT": str(ports["direct"] + 1),
    }
    with environment(settings), connect("local"):
        from ray import serve

        logging.getLogger("ray.serve").setLevel(logging.ERROR)
        quiet = {"enable_access_log": False, "log_level": "ERROR"}

        @serve.deployment(max_ongoing_requests=128, ray_actor_options={"num_cpus": 0}, logging_config=quiet)
        class Empty:
            def __init__(self) -> None:
                from lateshard.serving.on_ray.replicas import keep_grpc_on_loopback

                keep_grpc_on_loopback()

            async def __call__(self, request: Any) -> Response:
                return Response()

        serve.start(http_options={"host": "127.0.0.1", "port": ports["proxy"]}, logging_config=quiet)
        serve.run(Empty.bind())
        yield ports


def bodies_of(queries: Sequence[str], mode: str) -> list[bytes]:
    return [json.dumps({"query": query, "mode": mode}).encode() for query in queries]


async def overhead(index: lateshard.Index, queries: Sequence[str], ports: dict[str, int]) -> None:
    """Each query goes every way in turn, so that a drift in the machine's speed touches all alike."""
    connections, rows = {name: Connection(port) for name, port in ports.items()}, []
    for mode in index.info()["modes"]:
        times: dict[str, list[float]] = {name: [] for name in ("here", *ports)}
        for query, body in [*zip(queries, bodies_of(queries, mode), strict=True)] * (
            1 if mode == "maxsim" else 3
        ):
            started = time.perf_counter()
            index.search(query, mode=mode)
            times["here"].append(time.perf_counter() - started)
            for name, connection in connections.items():
                times[name].append(await connection.time(body))
        ms = {name: 1000 * np.array(seconds) for name, seconds in times.items()}
        extra = float(np.median(ms["lateshard"] - ms["here"] - ms["direct"]))
        medians = [f"{np.median(ms[name]):.2f}" for name in ("here", "direct", "proxy", "lateshard")]
        rows.append([mode, *medians, f"{extra:+.2f}", "yes" if extra <= ALLOWANCE_MS else "NO"])
    ways = ["In process", "Empty handler, direct port", "Empty handler, proxy", "lateshard over HTTP"]
    print_table(["p50 ms", *ways, "Over in process + direct port", f"Within {ALLOWANCE_MS} ms"], rows)
    for connection in connections.values():
        connection.close()


async def load(port: int, bodies: Sequence[bytes], clients: int, seconds: float) -> list[object]:
    times: list[float] = []

    async def keep_asking(number: int) -> None:
        connection = Connection(port)
        while time.perf_counter() < started + seconds:
            times.append(await connection.time(bodies[(number + len(times)) % len(bodies)]))
        connection.close()

    started = time.perf_counter()
    await asyncio.gather(*map(keep_asking, range(clients)))
    rate = len(times) / (time.perf_counter() - started)
    return [
        clients,
        len(times),
        *(f"{ms:.2f}" for ms in 1000 * np.percentile(times, [50, 99])),
        f"{rate:,.0f}",
    ]


def private_megabytes(server: int) -> str:
    """Anonymous memory. Pages of mapped files are the system's cache, which it shares and takes back."""
    [replica] = [each for each in family(server) if "ServeReplica" in " ".join(each.cmdline())]
    kilobytes = re.findall(r"RssAnon:\s+(\d+)", Path(f"/proc/{replica.pid}/status").read_text())[0]
    return f"{int(kilobytes) / 1000:.1f}"


def reload_now(http: httpx.Client, name: str) -> None:
    """Any write moves the replica to the newest version, without waiting for its next look."""
    http.delete(f"/v1/indexes/{name}/documents/no-such-document").raise_for_status()


def memory_over_reloads(index: lateshard.Index, query: str, http: httpx.Client, server: int) -> None:
    """Each version changes one document's metadata: a new shard and a deletion, and now and then a merge."""
    document, rows = index.get(index.search(query)[0].id), []
    asked = {"query": query, "mode": "bm25"}
    for number in range(RELOADS + 1):
        index.upsert([{"id": document.id, "title": document.title, "text": document.text, "edit": number}])
        published, measured = time.perf_counter(), number % 25 == 0
        if not measured:
            reload_now(http, "docs")
        eventually(
            lambda: http.post(SEARCH, json=asked).raise_for_status().json()["version"] == index.version
        )
        if measured:
            rows.append([number, f"{time.perf_counter() - published:.2f}", private_megabytes(server)])
    print_table(["Reloads", "Seconds until served", "Private MB"], rows)


def memory_by_size(index: lateshard.Index, http: httpx.Client, server: int) -> None:
    """Synthetic documents of 128 vectors and 8 kB of text. An exact search reads every residual."""
    random, rows = np.random.default_rng(1), []
    words = random.normal(size=(2000, 128)).astype(np.float32) / 128**0.5
    for step in range(4):
        tokens = random.integers(len(words), size=(1500, 128))
        vectors = words[tokens] + 0.02 * random.standard_normal((*tokens.shape, 128), np.float32)
        text = "light laptop " * 630
        index.upsert(
            {"id": f"{step}-{at}", "text": text, "vectors": vectors[at], "token_ids": tokens[at]}
            for at in range(len(tokens))
        )
        reload_now(http, "growing")
        for own in vectors[:10, :32]:
            http.post(
                "/v1/indexes/growing/search", json={"vectors": own.tolist(), "exact": True}
            ).raise_for_status()
        info = index.info()
        sizes = [f"{info['bytes'][part] / 1e6:.0f}" for part in ("maxsim", "text")]
        rows.append([f"{info['vectors']:,}", *sizes, private_megabytes(server)])
    print_table(["Synthetic vectors", "MaxSim MB", "Text MB", "Private MB"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("index", type=Path)
    parser.add_argument("queries")
    parser.add_argument("--seconds", type=float, default=3, help="for each mode and number of clients")
    parser.add_argument("--most-queries", type=int, default=100)
    arguments = parser.parse_args()
    with fsspec.open(arguments.queries, "rt", compression="infer", encoding="utf-8") as lines:
        queries = [json.loads(line)["text"] for line in lines][: arguments.most_queries]
    print(f"{hardware()}. One replica; the clients share its cores.\n")

    with tempfile.TemporaryDirectory() as folder:
        paths = [shutil.copytree(arguments.index, Path(folder, "docs")), Path(folder, "growing")]
        index, growing, key = (
            lateshard.open(paths[0]),
            lateshard.create(paths[1], model=None),
            secrets.token_hex(),
        )
        modes = index.info()["modes"]
        for mode in modes:
            index.search(queries[0], mode=mode)
        with ray_server(paths, env={"LATESHARD_WRITE_KEY": key}) as url:
            port = urlsplit(url).port
            with empty_handler() as ports:
                uvloop.run(overhead(index, queries, {"lateshard": port, **ports}))
            rows = []
            for mode in dict.fromkeys([modes[0], "bm25"]):
                run = partial(load, port, bodies_of(queries, mode), seconds=arguments.seconds)
                rows += [[mode, *uvloop.run(run(clients))] for clients in CLIENTS]
            print_table(["Mode", "Clients", "Requests", "p50 ms", "p99 ms", "Requests a second"], rows)
            with httpx.Client(
                base_url=url, headers={"authorization": f"Bearer {key}"}, timeout=120, trust_env=False
            ) as http:
                memory_over_reloads(index, queries[0], http, url.process.pid)
                memory_by_size(growing, http, url.process.pid)


if __name__ == "__main__":
    main()
