"""Builds through real Ray and Prefect."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import lateshard
from lateshard.indexing.storage.log import Log
from lateshard.indexing.storage.store import Store
from lateshard.indexing.upkeep.verify import verify
from tests import indexes
from tests.flows.runs import answers, artifact_of, command, flow_runs, succeeded, tasks_of, version_of
from tests.workers.processes import wait_until

PROGRESS = re.compile(r"[A-Z][a-z ]+: (done in \d+:\d\d:\d\d|\d[\w ,./:]*)")


def test_the_command_needs_no_settings(tmp_path, model):
    records = indexes.corpus(30)
    indexes.write_jsonl(tmp_path / "corpus.jsonl", records)
    status, out, err = command("build", "index", "corpus.jsonl", "--model", model, "--json", cwd=tmp_path)
    assert status == 0, err
    assert json.loads(out).items() >= {"version": 1, "added": 30, "chunks_encoded": 30}.items()
    assert err and all(map(PROGRESS.fullmatch, err.splitlines())), err
    assert lateshard.open(tmp_path / "index").search(records[7]["text"], k=1)[0].id == "d7"


def test_a_bad_row_is_named_and_the_last_version_stays_whole(changed, client):
    index, source = changed
    with source.open("a") as file:
        file.write('{"id": "broken", "text": \n')
    with pytest.raises(lateshard.InputError, match=f"{source}, line 21"):
        lateshard.build(index, source)
    assert version_of(index) == 1 and verify(Log(Store(index))).ok
    assert lateshard.open(index).get("d3").text == indexes.sentence(3)
    [run] = flow_runs(client, index)
    assert run.state.is_failed() and artifact_of(client, run)["outcome"] == "failed"


def test_a_build_resumes_after_a_killed_worker_and_a_killed_driver(tmp_path, model, reference, named, client):
    source, expected = reference
    index, calls = tmp_path / "index", tmp_path / "calls"
    calls.mkdir()
    arguments = ["build", index, source, "--model", model, "--workers", 1]
    status, _, err = command("deaths", calls, *arguments, env=named, module="tests.flows.sabotaged")
    assert status == -signal.SIGKILL and "A worker died on item 2" in err, err
    assert len({call.read_text() for call in calls.iterdir()}) == 2
    with pytest.raises(lateshard.NotFoundError):
        lateshard.open(index)

    resumed = lateshard.build(index, source, model=model, workers=1)
    assert resumed.report.shards_reused == 3 < resumed.info()["shards"]
    assert (resumed.report.version, resumed.report.added, resumed.report.chunks_encoded) == (1, 1000, 0)
    assert_same_answers(resumed, expected)


@pytest.mark.slow
def test_two_workers_on_two_nodes_write_to_s3_and_the_server_shows_it(
    s3_url, model, reference, named, client
):
    """The test above holds one worker to the same reference."""
    source, expected = reference
    Store(s3_url).write("corpus.jsonl", source.read_bytes())
    index = f"{s3_url}/index"
    report = succeeded("build", index, f"{s3_url}/*.jsonl", "--model", model, "--workers", 2, env=named)
    assert report["chunks_encoded"] == expected.report.chunks_encoded
    assert_same_answers(lateshard.open(index), expected)

    [run] = flow_runs(client, index)
    facts = artifact_of(client, run)
    assert run.state.is_completed() and facts["score_agreement"] == report["checks"]["score_agreement"]
    assert facts.items() >= {"outcome": "succeeded", "index": index, "version": 1, "added": 1000}.items()
    stages = dict.fromkeys(["settings", "stage", "plan", "sample", "train", "write", "publish"], "Completed")
    wait_until(lambda: tasks_of(client, run).items() >= stages.items())


@pytest.mark.slow
def test_a_read_only_install_with_no_compiler(tmp_path, model):
    install = tmp_path / "install"
    shutil.copytree(Path(lateshard.__file__).parent, install / "lateshard", ignore=lambda *_: ["__pycache__"])
    for folder, _, _ in os.walk(install):
        Path(folder, "__pycache__").touch()  # Root ignores permissions, but cannot make a folder of a file.
        os.chmod(folder, 0o555)
    before = sorted(install.rglob("*"))
    variables = {"PYTHONPATH": str(install), "PATH": str(tmp_path), "XDG_CACHE_HOME": str(tmp_path / "cache")}
    where = [sys.executable, "-c", "import lateshard.flows as flows; print(flows.__file__)"]
    assert subprocess.check_output(where, env=os.environ | variables, cwd=tmp_path).startswith(bytes(install))

    records = indexes.corpus(30)
    source = indexes.write_jsonl(tmp_path / "corpus.jsonl", records)
    succeeded("build", "index", source, "--model", model, env=variables, cwd=tmp_path)
    found = succeeded("search", "index", records[7]["text"], env=variables, cwd=tmp_path)
    assert found["hits"][0]["id"] == "d7"
    assert sorted(install.rglob("*")) == before


@pytest.mark.slow
def test_from_a_running_event_loop(changed, ray_cluster):
    """As in a notebook, and with the embedded server."""
    cell = (
        "import asyncio, sys, lateshard\n"
        "async def cell():\n"
        "    print(lateshard.build(*sys.argv[1:], progress=False).report.updated)\n"
        "asyncio.run(cell())"
    )
    variables = {**os.environ, **ray_cluster.environment, "RAY_ADDRESS": ray_cluster.address}
    done = subprocess.run(
        [sys.executable, "-c", cell, *changed], env=variables, capture_output=True, text=True
    )
    assert (done.returncode, done.stdout, done.stderr) == (0, "1\n", "")


@pytest.mark.slow
def test_inside_the_users_own_flow(changed, client):
    import asyncio

    from prefect import flow, task

    @task
    def follow():
        return lateshard.sync(*changed).report.unchanged

    @flow
    async def nightly():
        return lateshard.build(*changed).report.updated, follow()

    assert asyncio.run(nightly()) == (1, 20)
    runs = flow_runs(client, changed[0])
    assert [artifact_of(client, run)["outcome"] for run in runs if run.parent_task_run_id] == [
        "succeeded"
    ] * 2


def assert_same_answers(index, expected):
    got, wanted = answers(index), answers(expected)
    assert [hit[:3] for hit in got] == [hit[:3] for hit in wanted]
    assert [hit[3] for hit in got] == pytest.approx([hit[3] for hit in wanted], abs=1e-4)
    assert index.info()["shards"] == expected.info()["shards"]
