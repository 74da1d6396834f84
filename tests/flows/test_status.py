"""An index's store says how its recent runs ended."""

import re
import time

import pytest

import lateshard
from lateshard.flows.outcome import Outcome
from lateshard.indexing.storage import runs
from lateshard.indexing.storage.log import Log
from lateshard.indexing.storage.store import Store
from lateshard.indexing.storage.writes import HEARTBEAT_SECONDS
from tests import indexes
from tests.servers import asgi_server
from tests.serving.served import client as http_client


def fail(error):
    def run():
        raise error

    return run


def endings(index):
    return [(run.operation, run.outcome) for run in lateshard.open(index).status().runs]


def test_good_refused_and_failed_runs_are_listed_with_their_causes(changed, client, tmp_path):
    index, source = changed
    lateshard.sync(index, source, progress=False)
    began = time.time()
    lateshard.sync(index, source, progress=False)
    ended = time.time()
    lateshard.sync(index, source, progress=False, dry_run=True)
    with pytest.raises(lateshard.CheckError, match=r"raise `max_deleted` or add force=True\."):
        lateshard.sync(index, indexes.write_jsonl(source, indexes.corpus(2)), progress=False)
    with pytest.raises(lateshard.InputError):
        lateshard.build(index, tmp_path / "absent.jsonl")
    lateshard.maintain(index, progress=False)

    status = lateshard.open(index).status()
    outcomes = ["succeeded", "failed", "refused", "succeeded", "succeeded"]
    assert endings(index) == [*zip(["maintain", "build", "sync", "sync", "sync"], outcomes, strict=True)]
    _, failed, refused, idle, first = status.runs
    assert "absent.jsonl" in failed.cause and "18 of 20" in refused.cause and "--force" in refused.cause
    assert (first.version, first.counts["updated"], idle.version) == (2, 1, None)
    assert began <= status.last_sync <= ended and status.age_seconds < time.time() - began

    with asgi_server(index) as url, lateshard.connect(url) as remote, http_client(url) as http:
        assert remote.status().runs == status.runs
        [shown] = re.findall(
            r"^lateshard_last_sync_timestamp_seconds\S+ (.*)", http.get("/metrics").text, re.M
        )
        assert float(shown) == pytest.approx(status.last_sync, abs=1e-3)


def test_a_run_shows_while_it_lasts_and_is_lost_once_it_has_gone_silent(changed):
    index, _ = changed

    def look():
        later = Log(Store(index), clock=lambda: time.time() + 3 * HEARTBEAT_SECONDS)
        assert endings(index) == [("sync", "running")] and runs.status(later).runs[0].outcome == "lost"
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        Outcome(index, "sync").of(look)
    assert endings(index) == [("sync", "interrupted")]


def test_only_the_latest_runs_are_kept_and_an_erasure_drops_their_causes(changed, monkeypatch):
    index, _ = changed
    monkeypatch.setattr(runs, "KEPT_RUNS", 20)
    for number in range(23):
        with pytest.raises(ValueError):
            Outcome(index, "sync").of(fail(ValueError(f"row {number}")))
    assert [run.cause for run in lateshard.open(index).status().runs] == [
        f"ValueError: row {at}" for at in range(22, 2, -1)
    ]
    assert len(Store(index).children(runs.RUNS)) == 20
    lateshard.open(index).erase(["d1"])
    assert {(run.outcome, run.cause) for run in lateshard.open(index).status().runs} == {("failed", None)}


def test_a_folder_that_is_no_index_gets_no_file(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(lateshard.InputError):
        lateshard.build(tmp_path, tmp_path / "notes.txt", model=None)
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]
