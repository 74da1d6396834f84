"""However a run goes wrong, it publishes nothing and says why."""

import os
import signal
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

import lateshard
from lateshard.api import building
from lateshard.flows import stopping
from lateshard.indexing.storage.writes import RUNS
from lateshard.workers.runner import RayRunner
from tests import indexes
from tests.flows.runs import artifact_of, command, flow_runs, start, tasks_of, version_of
from tests.workers.processes import family, is_alive, wait_until


@pytest.fixture
def before_writing(monkeypatch):
    """Call it with what to do on the driver as the Writing stage begins. That may return another function."""

    def arrange(action):
        plain_map = RayRunner.map

        def map_after_action(runner, function, items, **options):
            replacement = action() if options["stage"] == "Encoding shards" else None
            return plain_map(runner, replacement or function, items, **options)

        monkeypatch.setattr(RayRunner, "map", map_after_action)

    return arrange


def cancel_this_run():
    from prefect.context import FlowRunContext
    from prefect.states import Cancelling

    context = FlowRunContext.get()
    context.client.set_flow_run_state(context.flow_run.id, Cancelling())


@pytest.mark.slow
def test_a_task_that_fails(changed, client, before_writing):
    before_writing(lambda: lambda worker, item: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        lateshard.sync(*changed)
    [run] = flow_runs(client, changed[0])
    assert run.state.is_failed() and version_of(changed[0]) == 1
    wait_until(lambda: tasks_of(client, run).get("write") == "Failed")
    assert "publish" not in tasks_of(client, run)


@pytest.mark.slow
@pytest.mark.parametrize("stage_ends", [True, False])
def test_a_cancelled_flow(changed, client, before_writing, monkeypatch, stage_ends):
    def endless(worker, item):
        while not threading.Event().wait(0.1):
            worker.advance(1)

    monkeypatch.setattr(stopping, "SECONDS_BETWEEN_CHECKS", 1e9 if stage_ends else 0)
    before_writing(lambda: cancel_this_run() or (None if stage_ends else endless))
    with pytest.raises(lateshard.LateshardError, match="cancelled on the Prefect server"):
        lateshard.sync(*changed)
    [run] = flow_runs(client, changed[0])
    assert run.state.is_cancelled() and artifact_of(client, run)["outcome"] == "cancelled"
    assert version_of(changed[0]) == 1


@pytest.mark.slow
def test_an_overtaken_run_ends_as_cancelled(changed, client, before_writing):
    index, source = changed

    def later_run():
        indexes.write_jsonl(source, [*indexes.corpus(20), {"id": "new", "text": "newer still"}])
        indexes.run("sync", index, source)

    before_writing(later_run)
    with pytest.raises(lateshard.ConflictError, match="began later"):
        lateshard.sync(index, source)
    [run] = flow_runs(client, index)
    assert run.state.is_cancelled() and "began later" in run.state.message
    assert version_of(index) == 2 and lateshard.open(index).get("d3").text == indexes.sentence(3)


@pytest.mark.slow
@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, -signal.SIGTERM)])
def test_a_signal_ends_the_command_and_all_its_processes(changed, tmp_path, number, status):
    index, source = changed
    files = sorted(path for path in index.rglob("*") if path.is_file())
    arguments = ["hang", tmp_path, "build", index, source, "--json"]
    with start(*arguments, module="tests.flows.sabotaged", start_new_session=True) as driver:
        wait_until(lambda: (tmp_path / "hanging").exists() or driver.poll() is not None)
        processes = family(driver.pid)
        os.killpg(driver.pid, number)  # as a terminal sends it
        out, err = driver.communicate(timeout=120)
    assert (driver.returncode, out) == (status, "") and "Traceback" not in err and "***" not in err, err
    wait_until(lambda: not any(map(is_alive, processes)))
    assert sorted(path for path in index.rglob("*") if path.is_file() and path.parent.name != RUNS) == files
    assert [run.outcome for run in lateshard.open(index).status().runs] == ["interrupted"]


@pytest.mark.slow
@pytest.mark.parametrize("hidden", ["index", "source"])
def test_a_worker_that_cannot_see_a_path_is_refused_first(changed, tmp_path, client, monkeypatch, hidden):
    monkeypatch.chdir(tmp_path)
    paths = dict(zip(["index", "source"], changed, strict=True))
    paths[hidden] = f"/proc/self/cwd/{paths[hidden].name}"  # Each process sees another folder here.
    with pytest.raises(lateshard.ClusterError, match=f"cannot see the {hidden}.* {paths[hidden]}"):
        lateshard.build(*paths.values())
    [run] = flow_runs(client, paths["index"])[-1:]
    assert artifact_of(client, run)["chunks_encoded"] == 0 and version_of(changed[0]) == 1


@pytest.mark.slow
def test_an_unknown_model(changed, named):
    status, out, err = command("build", *changed, "--model", "nobody/no-such-model", env=named)
    assert (status, out) == (1, "") and "Traceback" not in err
    assert err.splitlines()[-1].startswith("Error: Cannot load the model 'nobody/no-such-model'")
    assert version_of(changed[0]) == 1


@pytest.mark.slow
def test_a_sources_credentials_never_reach_prefect(changed, tmp_path, client):
    class Guarded(SimpleHTTPRequestHandler):
        def send_head(self):
            return super().send_head() if self.path.endswith("?key=hunter2") else self.send_error(403)

    index, source = changed
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Guarded, directory=tmp_path)) as web:
        threading.Thread(target=web.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{web.server_port}/corpus.jsonl"
        secret_url = url.replace("//", "//me:hunter2@") + "?key=hunter2"
        assert lateshard.sync(index, secret_url).report.updated == 1
        source.write_text(source.read_text() + "{broken\n")
        with pytest.raises(lateshard.InputError, match="line 21"):
            lateshard.sync(index, secret_url)
        web.shutdown()

    from prefect.client.schemas.filters import LogFilter

    runs = flow_runs(client, index)
    logs = partial(client.read_logs, LogFilter(flow_run_id={"any_": [run.id for run in runs]}))
    wait_until(lambda: any("Finished in state Failed" in log.message for log in logs()))
    assert [run.parameters["sources"] for run in runs] == [[url]] * 2
    stored = [each.model_dump_json() for each in (*runs, *logs())] + [
        artifact_of(client, run) for run in runs
    ]
    assert "hunter2" not in str(stored)


def test_wrong_paths_are_refused_before_anything_starts(changed, tmp_path, monkeypatch):
    monkeypatch.setattr(building, "connect", None)
    index, source = changed
    with pytest.raises(lateshard.StoreError, match=f"Cannot write to {source}/index"):
        lateshard.build(source / "index", source)
    with pytest.raises(lateshard.InputError, match="exists in this process only"):
        lateshard.build("memory://flows", source)
    with pytest.raises(lateshard.InputError, match=r"absent\.jsonl does not exist"):
        lateshard.build(tmp_path / "new", tmp_path / "absent.jsonl")
    with pytest.raises(lateshard.InputError, match="A source is empty"):
        lateshard.sync(index, "")
    with pytest.raises(lateshard.InputError, match="Changing bits takes a rebuild"):
        lateshard.sync(index, source, bits=4)
    with pytest.raises(lateshard.NotFoundError):
        building.maintain(tmp_path / "new")


def test_an_interrupt_that_a_library_disguises_is_still_one():
    passed_on = []
    before = signal.signal(signal.SIGTERM, lambda *_: passed_on.append(True))
    try:
        with pytest.raises(KeyboardInterrupt), stopping.interruptible():
            try:
                signal.raise_signal(signal.SIGTERM)
            except KeyboardInterrupt:
                signal.raise_signal(signal.SIGTERM)
                raise ValueError("disguised") from None
    finally:
        signal.signal(signal.SIGTERM, before)
    assert passed_on == [True]


@pytest.mark.parametrize("work_is_left", [True, False])
def test_a_signal_that_lands_in_a_finaliser_still_stops_the_run(work_is_left):
    class Unlucky:
        def __del__(self):
            signal.raise_signal(signal.SIGTERM)

    passed_on = []
    before = signal.signal(signal.SIGTERM, lambda *_: passed_on.append(True))
    try:
        with pytest.raises(KeyboardInterrupt), stopping.interruptible():
            Unlucky()
            wait_until(lambda: not work_is_left)
    finally:
        signal.signal(signal.SIGTERM, before)
    assert passed_on == [True]
