"""What reaches a flow, and what reaches Prefect's server."""

import json
import logging
from datetime import UTC, datetime
from functools import wraps

import pytest

import lateshard
from lateshard.flows import documents, inputs, schedule, scheduled_run
from lateshard.flows.session import PrefectServer
from lateshard.flows.shown import shown
from lateshard.indexing.core.settings import BuildOptions
from lateshard.indexing.writing.report import Report
from lateshard.indexing.writing.request import Gate
from tests import indexes
from tests.flows.runs import flow_runs, long_paths
from tests.servers import eventually

SERVER_BYTES = 512 << 10


def test_a_flow_that_is_called_directly_shows_no_credentials_and_fits_the_server():
    sources = [
        f"https://me:hunter2@host/a/folder/of/documents/number-{n}.jsonl?key=hunter2" for n in range(10_000)
    ]
    gate = Gate(queries="https://hunter2@host/queries.jsonl", qrels="ftp://me:hunter2@host/qrels.tsv")
    stored = documents.sync.serialize_parameters(
        {"index": "ftp://me:hunter2@host/i", "sources": sources, "gate": gate}
    )
    assert "hunter2" not in str(stored) and len(json.dumps(stored)) < SERVER_BYTES / 10
    with pytest.raises(lateshard.InputError, match="short form"):
        inputs.make_request("sync", "index", stored["sources"], BuildOptions(), Gate())


@pytest.mark.slow
def test_more_source_paths_than_the_server_holds(tmp_path, client):
    sources = long_paths(tmp_path, indexes.corpus(200))
    assert len(json.dumps(sources)) > SERVER_BYTES
    assert lateshard.build(tmp_path / "index", sources, model=None, workers=1).report.added == 200
    [run] = flow_runs(client, tmp_path / "index")
    assert run.state.is_completed() and "more" in run.parameters["sources"][-1]


@pytest.mark.slow
def test_a_run_whose_sources_only_a_successor_has_is_left_to_it(tmp_path, client, monkeypatch):
    from prefect.states import Scheduled

    first, second = (schedule._Deployment(PrefectServer("", client=client), "sync", print) for _ in range(2))
    for deployment, name in ((first, "old"), (second, "new")):
        sources = [f"/corpus/{number}.jsonl" for number in range(10_000)] + [name]
        deployment.apply({"index": str(tmp_path), "sources": sources}, "0 0 1 1 *", "UTC")
    client.create_flow_run_from_deployment(second._id, state=Scheduled(scheduled_time=datetime.now(UTC)))
    assert first._next_run() is None
    run = second._next_run()
    assert run.parameters["sources"] == shown({"sources": sources})["sources"]

    given = []
    monkeypatch.setattr(
        documents.sync, "fn", wraps(documents.sync.fn)(lambda **got: given.append(got["sources"]) or Report())
    )
    monkeypatch.setattr(logging.getLogger("lateshard"), "handlers", [])
    scheduled_run.served_flow("sync", sources, print).fn(**run.parameters)
    assert given == [sources]


@pytest.mark.slow
@pytest.mark.parametrize("by_schedule", [True, False])
def test_a_write_within_the_users_flow_is_scheduled_if_that_flow_is(client, by_schedule):
    from prefect import flow
    from prefect.flow_engine import run_flow

    @flow
    def inner():
        return inputs.make_request("sync", "index", ["corpus"], BuildOptions(), Gate()).scheduled

    @flow
    def outer():
        return inner()

    every_second = {"cron": "* * * * * *"} if by_schedule else {}
    deployment = outer.to_deployment(f"scheduled-{by_schedule}", **every_second).apply()
    try:
        if not by_schedule:
            client.create_flow_run_from_deployment(deployment)
        run, *_ = eventually(lambda: client.get_scheduled_flow_runs_for_deployments([deployment]))
        assert run_flow(outer, flow_run=client.read_flow_run(run.id)) is by_schedule
    finally:
        client.delete_deployment(deployment)
