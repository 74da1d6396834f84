"""A run that has published says so, whatever fails afterwards, and one that has not gives its own error."""

import json
import signal

import pytest

import lateshard
from lateshard.api import building
from lateshard.flows import documents
from lateshard.indexing.storage import hints
from lateshard.indexing.storage.store import Store
from lateshard.indexing.writing.workspace import Workspace
from lateshard.workers.actor_group import ActorGroup
from tests import indexes
from tests.flows.runs import artifact_of, flow_runs, start, version_of
from tests.workers.processes import family, is_alive, wait_until


def fail(*_arguments, **_options):
    raise lateshard.StoreError("It is out of order.")


def upsert(index, source):
    """In this process, by the path that every write of files takes."""
    return building.run(*building.prepare("upsert", index, [source], {"progress": False}))


@pytest.mark.slow
def test_the_prefect_server_dies_in_a_build(changed, tmp_path, ray_cluster):
    variables = {**ray_cluster.environment, "RAY_ADDRESS": ray_cluster.address}
    with start(
        "hang", tmp_path, "build", *changed, "--json", module="tests.flows.sabotaged", env=variables
    ) as driver:
        wait_until(lambda: (tmp_path / "hanging").exists() or driver.poll() is not None)
        processes = family(driver.pid)
        [server] = [each for each in processes if "lateshard.flows.server" in each.cmdline()]
        server.kill()
        (tmp_path / "go").touch()
        out, err = driver.communicate(timeout=120)
    assert driver.returncode == 0 and json.loads(out)["version"] == version_of(changed[0]) == 2, err
    assert "at version 2" in err and "Prefect's embedded server stopped" in err and "Traceback" not in err
    assert not any(map(is_alive, processes))


@pytest.mark.slow
def test_a_failure_of_prefect_hides_neither_a_version_nor_an_error(changed, client, monkeypatch, caplog):
    from prefect.flow_engine import FlowRunEngine

    index, source = changed
    plain = FlowRunEngine.set_state
    monkeypatch.setattr(
        FlowRunEngine,
        "set_state",
        lambda engine, state, **how: (fail if state.is_final() else plain)(engine, state, **how),
    )
    lateshard.open(index).delete(["d0"])
    assert building.maintain(index, workers=1).version == version_of(index) == 3
    assert "at version 3. This failed afterwards: It is out of order." in caplog.text

    indexes.write_jsonl(source, indexes.corpus(2))
    with pytest.raises(lateshard.CheckError):
        lateshard.sync(index, source, workers=1)


@pytest.mark.slow
def test_a_flow_completes_though_ray_fails_to_stop(changed, client, monkeypatch):
    plain = ActorGroup.close
    monkeypatch.setattr(ActorGroup, "close", lambda actor_group: fail(plain(actor_group)))
    assert documents.sync(str(changed[0]), [str(changed[1])]).version == 2
    [run] = flow_runs(client, changed[0])
    assert run.state.is_completed() and artifact_of(client, run)["published"] == 2


def test_a_store_that_fails_after_the_commit_hides_no_report(changed, monkeypatch):
    def finish(workspace):
        patch.setattr(Store, "read", fail)
        fail()

    with monkeypatch.context() as patch:
        patch.setattr(Workspace, "finish", finish)
        index = lateshard.upsert(*changed)
    assert (index.version, index.report.version, index.report.updated) == (2, 2, 1)
    assert [hit.id for hit in index.search("zebra")] == ["d3"]
    lateshard.open(changed[0]).delete(["d3"])
    assert index.refresh() and not index.search("zebra")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize(("owner", "moment"), [(hints, "point_at"), (Workspace, "finish")])
def test_a_signal_in_or_after_the_commit_is_told_the_version(
    changed, monkeypatch, caplog, owner, moment, number
):
    monkeypatch.setattr(owner, moment, lambda *_: signal.raise_signal(number))
    before = signal.signal(number, lambda *_: None)
    try:
        with pytest.raises(KeyboardInterrupt) as caught:
            upsert(*changed)
    finally:
        signal.signal(number, before)
    assert (
        caught.value.__notes__ == caplog.messages == ["Version 2 was published before the run was stopped."]
    )
    assert version_of(changed[0]) == 2


def test_a_signal_before_the_commit_claims_no_version_of_another_writer(changed, monkeypatch, caplog):
    def overtaken(*_arguments):
        lateshard.open(changed[0]).delete(["d0"])
        raise KeyboardInterrupt

    monkeypatch.setattr("lateshard.indexing.writing.job.Job._commit", overtaken)
    with pytest.raises(KeyboardInterrupt):
        upsert(*changed)
    assert not caplog.messages
