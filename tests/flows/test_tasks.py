"""The flows as a Prefect user meets them: plain arguments, and tasks that are tried again."""

import pytest

import lateshard
from lateshard.flows import documents, run, upkeep
from tests.flows.runs import artifact_of, flow_runs

pytestmark = pytest.mark.slow


def test_settings_may_be_plain_dicts(changed, client):
    index, source = map(str, changed)
    placement = {"workers": 1, "progress": False}
    report = documents.sync(index, [source], {"id_field": "id"}, {"dry_run": True}, placement)
    assert (report.dry_run, report.updated, report.version) == (True, 1, 1)
    assert upkeep.maintain(index, retain_days=30, placement=placement).version == 1
    assert artifact_of(client, flow_runs(client, index)[-1])["compaction.version"] == 1


@pytest.mark.parametrize(
    ("stage", "error", "failures", "tries"),
    [
        ("write", lateshard.StoreError, 2, 3),
        ("write", lateshard.StoreError, 9, 3),
        ("publish", lateshard.StoreError, 1, 1),
        ("stage", lateshard.InputError, 1, 1),
        ("plan", lateshard.CheckError, 1, 1),
    ],
)
def test_only_a_failure_of_the_store_before_the_commit_is_tried_again(
    server, monkeypatch, caplog, stage, error, failures, tries
):
    from prefect import flow

    monkeypatch.setattr(run, "RETRY_DELAYS", [0, 0])
    calls = []

    def flaky():
        calls.append(stage)
        if len(calls) <= failures:
            raise error("It is out of order.")
        return "done"

    @flow
    def staged():
        try:
            return run.as_task(stage, flaky)
        except error:
            return "failed"

    assert (staged(), len(calls)) == ("done" if tries > failures else "failed", tries)
    assert caplog.messages.count("It is out of order. Trying that stage again.") == tries - 1
