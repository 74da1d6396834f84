"""The whole path on one machine: a collection's files, a two-node Ray cluster, an S3 server, and HTTP search.

python -m benchmarks.cluster COLLECTION [flags of `lateshard build`]
"""

import os
import subprocess
import sys
import time
from pathlib import Path

import httpx

from benchmarks.common import hardware, ndcg, records
from tests.clusters import Cluster, local_cluster
from tests.s3 import BUCKET, s3_server

INDEX = f"s3://{BUCKET}/docs"


def build(collection: Path, cluster: Cluster, flags: list[str]) -> None:
    command = [sys.executable, "-m", "lateshard", "build", INDEX, str(collection / "corpus.jsonl.gz"), *flags]
    started = time.perf_counter()
    subprocess.run(
        [*command, "--ray-address", cluster.address], env=os.environ | cluster.environment, check=True
    )
    print(f"Built in {time.perf_counter() - started:.0f} s on {hardware()}", flush=True)


def search(collection: Path, cluster: Cluster) -> None:
    from tests.servers import ray_server

    run = {}
    with (
        ray_server([INDEX], "--ray-address", cluster.address, env=cluster.environment) as url,
        httpx.Client(base_url=url, timeout=120) as client,
    ):
        for query in records(collection / "queries.jsonl.gz"):
            answer = client.post("/v1/indexes/docs/search", json={"query": query["text"]}).raise_for_status()
            run[query["_id"]] = [hit["id"] for hit in answer.json()["hits"]]
    print(f"nDCG@10 over HTTP: {ndcg(collection, run):.4f} on {len(run)} queries", flush=True)


if __name__ == "__main__":
    with s3_server(), local_cluster(nodes=2, cpus_per_node=1) as nodes:
        build(Path(sys.argv[1]), nodes, sys.argv[2:])
        search(Path(sys.argv[1]), nodes)
