import os
import signal
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

import pytest
from typer.testing import CliRunner

import lateshard
from lateshard.cli.main import app
from lateshard.flows import schedule
from lateshard.flows.session import PrefectServer
from tests import indexes
from tests.flows.runs import flow_runs, long_paths, start, version_of
from tests.workers.processes import family, is_alive, listening_addresses, wait_until

EVERY_SECOND = "* * * * * *"


@contextmanager
def scheduled(*arguments, env):
    with start("schedule", *arguments, "--cron", EVERY_SECOND, env=env) as process:
        try:
            yield process
        finally:
            process.kill()


def read_until(process, *words):
    lines = []
    for line in process.stderr:
        lines.append(line)
        if any(word in line for word in words):
            return "".join(lines)
    raise AssertionError(f"The schedule ended early: {''.join(lines)}")


def run_process(schedule_process):
    [found] = [
        each
        for each in family(schedule_process.pid)[0].children()
        if "--multiprocessing-fork" in each.cmdline()
    ]
    return found


def next_ending(process):
    return read_until(process, "completed:", "failed:", "cancelled:", "crashed:")


@pytest.mark.slow
def test_a_schedule_fires_publishes_a_change_and_outlives_a_failure(changed, named, client):
    def states():
        return {run.state_name for run in flow_runs(client, index)}

    index, source = changed
    edited = source.read_text()
    with scheduled("sync", index, source, "--timezone", "Asia/Tokyo", env=named) as process:
        name = read_until(process, "Serving").split("Serving ")[1].split()[0]
        assert "completed: version 2, updated 1, unchanged 19" in next_ending(process)
        source.write_text(edited + "{broken\n")
        assert [hit.id for hit in lateshard.open(index).search("zebra")] == ["d3"]

        # The next run may have read the source already, on a machine that is very unfair to this process.
        while "failed:" not in (said := next_ending(process)):
            assert "completed: version 2" in said
        assert f"{source}, line 21" in said and "missed run" in said and "Traceback" not in said

        source.write_text(edited)  # so that a run lasts long enough to be killed
        read_until(process, "completed:")
        read_until(process, "started")
        run_process(process).kill()
        assert "crashed:" in next_ending(process)

        name_of_last = read_until(process, "started").split()[-2]
        wait_until(lambda: "Running" in states())
        processes = family(process.pid)
        process.send_signal(signal.SIGTERM)
        out, err = process.communicate(timeout=120)
    assert out == "" and err.endswith("Stopped.\n") and "Traceback" not in err
    wait_until(lambda: not any(map(is_alive, processes)))
    deployment = client.read_deployment_by_name(name)
    assert deployment.paused and deployment.schedules[0].schedule.timezone == "Asia/Tokyo"
    assert {"Completed", "Failed"} <= states() and "Running" not in states()
    assert [run.state_name for run in flow_runs(client, index) if run.name == name_of_last] == ["Cancelled"]


@pytest.mark.slow
def test_a_schedule_of_many_paths_and_two_text_fields_leaves_a_rollback_alone(tmp_path, named):
    index, records = (
        tmp_path / "index",
        [{"id": f"d{n}", "a": indexes.sentence(n), "b": "more"} for n in range(200)],
    )
    sources = long_paths(tmp_path, records)
    indexes.run("build", index, *sources, model="none", text_field=["a", "b"])

    def edit(word):
        draft = indexes.write_jsonl(tmp_path / "draft", [{**records[-1], "b": word}])
        draft.replace(sources[-1])

    edit("spoilt")
    indexes.run("sync", index, *sources)
    lateshard.open(index).rollback(1)
    fields = ["--text-field", "a", "--text-field", "b"]
    with scheduled("sync", index, *sources, *fields, "--workers", 1, env=named) as process:
        said = next_ending(process)
        assert "failed: This scheduled run published nothing" in said and "d199" in said, said
        assert version_of(index) == 3
        edit("zebra")
        assert "version 4, updated 1, unchanged 199" in read_until(process, "completed:")
        process.terminate()
        process.communicate(timeout=120)
    assert [hit.id for hit in lateshard.open(index).search("zebra")] == ["d199"]


@pytest.mark.slow
def test_with_no_server_named_it_starts_one_on_loopback(changed):
    with scheduled("maintain", changed[0], env={}) as process:
        said = next_ending(process)
        assert "a local Prefect server" in said and "completed: version 1" in said, said
        processes = family(process.pid)
        server = [each for each in processes if is_alive(each) and "--schedules" in each.cmdline()]
        assert [address.is_loopback for address in listening_addresses(server)] == [True]
        process.send_signal(signal.SIGINT)
        _, err = process.communicate(timeout=120)
    assert process.returncode == 0 and "Traceback" not in err, err
    wait_until(lambda: not any(map(is_alive, processes)))


@pytest.mark.slow
def test_a_run_outlives_the_commands_own_server(changed, ray_cluster):
    variables = {**ray_cluster.environment, "RAY_ADDRESS": ray_cluster.address}
    with scheduled("sync", *changed, env=variables) as process:
        read_until(process, "started")
        processes = family(process.pid)
        [server] = [each for each in processes if "--schedules" in each.cmdline()]
        server.kill()
        assert "completed: version 2" in next_ending(process)
        _, err = process.communicate(timeout=120)
    assert process.returncode == 1 and "embedded server stopped" in err and "Traceback" not in err, err
    wait_until(lambda: not any(map(is_alive, processes)))


@pytest.mark.slow
@pytest.mark.parametrize("accident", ["cancelled", "ctrl-c", "command killed"])
def test_a_run_in_progress_is_stopped(changed, named, client, accident):
    from prefect.states import Cancelling

    index, source = changed
    arguments = ["schedule", "rebuild", index, source, "--cron", "0 0 1 1 *"]
    with start(*arguments, env=named, start_new_session=True) as process:
        try:
            name = read_until(process, "Serving").split("Serving ")[1].split()[0]
            run = client.create_flow_run_from_deployment(client.read_deployment_by_name(name).id)
            read_until(process, "started")
            processes = family(process.pid)
            if accident == "cancelled":
                client.set_flow_run_state(run.id, Cancelling())
                assert "cancelled:" in next_ending(process)
                process.terminate()
            else:
                os.killpg(process.pid, signal.SIGINT) if accident == "ctrl-c" else process.kill()
            _, err = process.communicate(timeout=120)
        finally:
            process.kill()
    wait_until(lambda: not any(map(is_alive, processes)))
    assert "Traceback" not in err and "crashed" not in err and version_of(index) == 1, err
    assert client.read_flow_run(run.id).state_name == (
        "Crashed" if accident == "command killed" else "Cancelled"
    )


@pytest.mark.slow
def test_one_run_stands_for_all_that_were_missed_and_a_successor_keeps_its_schedule(tmp_path, client):
    from prefect.states import Pending, Scheduled

    said = []
    first, second = (
        schedule._Deployment(PrefectServer("", client=client), "maintain", said.append) for _ in range(2)
    )
    for deployment in (first, second):
        name = deployment.apply({"index": str(tmp_path)}, "0 0 1 1 *", "UTC")
    first.pause()
    deployment = client.read_deployment_by_name(name)
    assert not deployment.paused

    def missed(hours, by_schedule=True):
        state = Scheduled(scheduled_time=datetime.now(UTC) - timedelta(hours=hours))
        tags = [schedule.SCHEDULER_TAG] if by_schedule else []
        return client.create_flow_run_from_deployment(deployment.id, state=state, tags=tags).id

    by_hand, *earlier, last = missed(9, by_schedule=False), missed(3), missed(2), missed(1)

    def claim(deployment):
        """As Prefect's runner does."""
        if run := deployment._next_run():
            client.set_flow_run_state(run.id, Pending())
        return run

    assert [claim(first).id, claim(second).id, claim(second)] == [by_hand, last, None]
    assert [client.read_flow_run(run).state_name for run in earlier] == ["Skipped"] * 2
    assert said == ["Skipped 2 missed runs."]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("sync index corpus.jsonl --cron nightly", "'nightly' is no cron expression"),
        ("sync index corpus.jsonl --cron '0 0 31 2 *'", "a day that never comes"),
        ("sync index corpus.jsonl --timezone Mars/Olympus", "is no time zone"),
        ("sync absent corpus.jsonl", "absent"),
        ("maintain absent", "absent"),
        ("rebuild index absent.jsonl", "absent.jsonl does not exist"),
        ("rebuild corpus.jsonl index", "The index comes before the source"),
        ("rebuild memory://index corpus.jsonl", "exists in this process only"),
        ("sync index", "at least one source"),
        ("sync index corpus.jsonl --bits 4", "sync takes no --bits"),
        ("maintain index --no-splade", "maintain takes no --splade"),
        ("maintain index corpus.jsonl", "Leave the sources out"),
        ("sync index http://hunter2@127.0.0.1/corpus.jsonl", "holds credentials"),
    ],
)
def test_bad_input_is_refused_before_a_server_starts(tmp_path, monkeypatch, arguments, message):
    indexes.built(tmp_path, indexes.corpus(3), model="none")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(schedule, "prefect_session", None)
    cron = "" if "--cron" in arguments else "--cron '0 2 * * *'"
    error = CliRunner().invoke(app, f"schedule {cron} {arguments}").exception
    assert isinstance(error, lateshard.InputError) and message in str(error) and "hunter2" not in str(error)
