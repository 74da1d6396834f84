"""The Prefect deployments and the Serve config, run by Prefect's and Ray's own commands."""

import os
import socket
import subprocess
import sys
from contextlib import suppress

import httpx
import pytest
import yaml

import lateshard
from lateshard.workers.child import environment
from tests import indexes
from tests.clusters import local_cluster, prefect_server
from tests.infra.test_files import INFRA, load
from tests.workers.processes import wait_until

pytestmark = pytest.mark.slow

KEY = "a key for this test"


@pytest.fixture(scope="module")
def cluster():
    with environment({"LATESHARD_API_KEY": KEY}), local_cluster(1, 2) as started:
        yield started


def test_prefect_deploys_the_flows_and_its_worker_runs_one(tmp_path, cluster):
    from prefect.client.orchestration import get_client
    from prefect.client.schemas.actions import WorkPoolCreate
    from prefect.workers.process import ProcessWorker

    records = indexes.corpus(10)
    indexes.built(tmp_path, records, model="none")
    source = indexes.write_jsonl(tmp_path / "corpus.jsonl", [*records, {"id": "new", "text": "a zebra"}])

    with prefect_server() as server, get_client(sync_client=True) as client:
        variables = {**os.environ, **server, **cluster.environment, "RAY_ADDRESS": cluster.address}
        variables |= {"LATESHARD_INDEX": str(tmp_path / "index"), "LATESHARD_SOURCE": str(source)}
        variables["PREFECT_HOME"] = str(tmp_path / "prefect")

        def prefect(*arguments):
            command = [sys.executable, "-m", "prefect", *map(str, arguments)]
            done = subprocess.run(command, env=variables, cwd=tmp_path, capture_output=True, text=True)
            assert done.returncode == 0, done.stdout + done.stderr
            return done.stdout + done.stderr

        template = ProcessWorker.get_default_base_job_template()
        pool = WorkPoolCreate(name="lateshard", type="process", base_job_template=template)
        client.create_work_pool(pool, overwrite=True)
        prefect("--no-prompt", "deploy", "--all", "--prefect-file", INFRA / "prefect.yaml")
        names = ["lateshard-sync/hourly", "lateshard-maintain/nightly", "lateshard-rebuild/on-request"]
        deployments = [client.read_deployment_by_name(name) for name in names]
        try:
            assert [len(deployment.schedules) for deployment in deployments] == [1, 1, 0]
            for deployment in deployments:
                client.pause_deployment(deployment.id)  # The clock may strike the hour during this test.
            run = client.create_flow_run_from_deployment(deployments[0].id)
            said = prefect("worker", "start", "--pool", "lateshard", "--run-once")
            assert client.read_flow_run(run.id).state.is_completed(), said
        finally:
            for deployment in deployments:
                client.delete_deployment(deployment.id)
    assert [hit.id for hit in lateshard.open(tmp_path / "index").search("zebra")] == ["new"]


def test_ray_serve_runs_the_config(tmp_path, cluster):
    indexes.built(tmp_path, [*indexes.corpus(10), {"id": "new", "text": "a zebra"}], model="none")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    config = load("serve.yaml")
    config["http_options"]["port"] = port
    config["applications"][0]["args"]["indexes"] = [str(tmp_path / "index")]
    (tmp_path / "serve.yaml").write_text(yaml.safe_dump(config))

    command = [sys.executable, "-c", "from ray.serve.scripts import cli; cli()", "run", "serve.yaml"]
    command += ["--address", cluster.address, "--non-blocking"]
    subprocess.run(command, env=os.environ | cluster.environment, cwd=tmp_path, check=True)

    with httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=120) as web:

        def is_ready():
            with suppress(httpx.TransportError):
                return web.get("/readyz").is_success

        wait_until(is_ready)
        route, query = "/v1/indexes/index/search", {"query": "zebra"}
        assert web.post(route, json=query).status_code == 401
        answer = web.post(route, json=query, headers={"Authorization": f"Bearer {KEY}"})
    assert [hit["id"] for hit in answer.json()["hits"]] == ["new"]
