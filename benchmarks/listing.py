"""Counting, facets, exporting, deleting and erasing, on a million short documents of ten tenants, with no model.

python -m benchmarks.listing

Calls over HTTP go to `lateshard serve` through the Python client, with a key or with one tenant's token. Reads are
medians, and each write takes a tenant of its own.
"""

import json
import os
import secrets
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from itertools import count, cycle
from typing import Any

import lateshard
from benchmarks.common import hardware, one_thread, print_table
from lateshard.serving.http.api_keys import WRITE_KEY, ApiKeys
from lateshard.serving.tokens import TOKEN_SECRET
from tests.indexes import sentence
from tests.servers import ray_server

DOCUMENTS, TENANTS, TOPICS = 1_000_000, 10, 200
ONE = {"tenant": "t0"}
SECRET = secrets.token_hex(32)


def seconds(work: Callable[[], object], runs: int = 1) -> float:
    def once() -> float:
        began = time.perf_counter()
        work()
        return time.perf_counter() - began

    return statistics.median(once() for _ in range(runs))


def reads(index: Any, own: Any = ONE) -> dict[str, str]:
    """`own` is the filter for one tenant, which a token has no need of."""
    queries = cycle(sentence(seed, 3) for seed in range(101))
    calls = {
        "Count one tenant": lambda: index.count(own),
        f"Facets of {TOPICS} values": lambda: index.facets("topic"),
        "BM25 search in one tenant": lambda: index.search(next(queries), filter=own),
    }
    rates = {"Export, documents a second": f"{len(index) / seconds(lambda: index.export(os.devnull)):,.0f}"}
    return {name: f"{1000 * seconds(call, 101):.1f} ms" for name, call in calls.items()} | rates


def writes(index: Any, tenants: Any) -> dict[str, str]:
    def next_tenant() -> dict[str, str]:
        return {"tenant": f"t{next(tenants)}"}

    calls = {
        "Delete a tenant": lambda: index.delete(filter=next_tenant()),
        "Erase one document": lambda: index.erase([str(next(tenants))]),
        "Relabel a tenant": lambda: index.update_metadata(filter=next_tenant(), set={"seen": True}),
    }
    return {name: f"{seconds(call):.2f} s" for name, call in calls.items()}


def commands(folder: str) -> dict[str, str]:
    def timed(*arguments: str) -> float:
        command = [sys.executable, "-m", "lateshard", arguments[0], folder, *arguments[1:]]
        return seconds(partial(subprocess.run, command, stdout=subprocess.DEVNULL, check=True))

    return {
        "Count one tenant": f"{timed('count', '--filter', json.dumps(ONE)):.1f} s",
        f"Facets of {TOPICS} values": f"{timed('facets', 'topic'):.1f} s",
        "Export, documents a second": f"{DOCUMENTS / timed('export'):,.0f}",
    }


def print_token_checks() -> None:
    keys = ApiKeys.of("key", None, SECRET)
    new = [f"Bearer {lateshard.token('docs', ONE, secret=SECRET)}".encode() for _ in range(2001)]
    for name, headers in {
        "A key": cycle([b"Bearer key"]),
        "A new token": iter(new),
        "Again": iter(new),
    }.items():
        print(f"{name}: {1e6 * seconds(lambda: keys.grant(next(headers)), len(new)):.0f} µs")  # noqa: B023


def main(folder: str) -> None:
    print_token_checks()
    index, texts = lateshard.create(folder, model=None), [sentence(seed, 30) for seed in range(1000)]
    index.upsert(
        {
            "id": str(at),
            "text": texts[at % 1000],
            "tenant": f"t{at % TENANTS}",
            "topic": f"topic {at // 7 % TOPICS}",
        }
        for at in range(DOCUMENTS)
    )
    tenants, token = count(1), lateshard.token("docs", ONE, secret=SECRET)
    columns = {"Python": reads(index), "Command": commands(folder)}
    with ray_server(folder, env={WRITE_KEY: "key", TOKEN_SECRET: SECRET}) as url:
        with_key = lateshard.connect(url, write_key="key")
        columns["HTTP"] = reads(with_key)
        columns["HTTP, with a token"] = reads(lateshard.connect(url, api_key=token), None)
        columns["HTTP"] |= writes(with_key, tenants)
    columns["Python"] |= writes(index, tenants)
    print_table(
        ["", *columns],
        [[row, *(each.get(row, "") for each in columns.values())] for row in columns["Python"]],
    )


if __name__ == "__main__":
    print(hardware())
    with one_thread(), tempfile.TemporaryDirectory() as scratch:
        main(f"{scratch}/docs")
