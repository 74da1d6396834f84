"""Writers collect what the index's retention allows, and nothing that its owner chose to keep."""

import shutil
import time

import pytest

from lateshard.indexing.core.errors import DamagedError
from lateshard.indexing.storage.commit import begin, commit
from lateshard.indexing.storage.log import Log
from lateshard.indexing.storage.retention import DAY
from lateshard.indexing.storage.store import Store
from lateshard.indexing.upkeep import gc
from lateshard.indexing.upkeep.after_write import tidy
from lateshard.indexing.upkeep.gc import collect
from lateshard.indexing.upkeep.verify import verify
from tests.faults import FaultyStore
from tests.fixtures.make_format import INDEXES
from tests.storage.history import add, appending, contents, keys, reopen, replace, shard


def write_on(log, day):
    """One write, so many days from now. Gives the oldest version that is then retained."""
    writer = reopen(log, ahead=day * DAY)
    tidy(writer, replace(writer, f"day-{day}").version, merge=False)
    return log.tip().oldest


def test_daily_writes_keep_a_week_and_a_bounded_number_of_files(log):
    for day in range(40):
        oldest = write_on(log, day)
        assert day - 10 <= oldest - 1 <= max(0, day - 7)
    assert len([key for key in keys(log) if key.startswith("writes/")]) <= 2 * 11
    assert verify(log, all_versions=True).ok


@pytest.mark.parametrize("chosen", [{"retain_seconds": 30 * DAY}, {"grace_seconds": 30 * DAY}])
def test_writers_and_a_plain_gc_follow_the_owners_retention(log, chosen):
    write_on(log, 0)
    collect(log, **chosen)
    assert [write_on(log, day) for day in (1, 10, 29)] == [1, 1, 1]
    assert collect(reopen(log, ahead=30 * DAY)).oldest_retained == 1
    assert write_on(log, 41) == 3


def test_a_short_retention_holds_for_one_run(log):
    write_on(log, 0)
    collect(log, 30 * DAY)
    collect(log, 0, 0)
    assert [write_on(log, day) for day in (1, 20)] == [1, 1]
    collect(log, 7 * DAY, dry_run=True)
    assert write_on(log, 29) == 1
    collect(log, 7 * DAY)
    assert write_on(log, 30) == 3


def test_an_older_index_keeps_everything_until_gc_is_run_once(tmp_path, monkeypatch, caplog):
    log = Log(Store(shutil.copytree(INDEXES[1], tmp_path / "copy")))
    before = keys(log)
    monkeypatch.setattr(gc, "REMINDER_VERSIONS", 1)
    assert write_on(log, 1000) == 1 and keys(log) > before
    assert "Run `lateshard gc` once" in caplog.text
    collect(log, 2000 * DAY)
    assert [write_on(log, day) for day in (1001, 4000)] == [1, 8]


def test_a_build_that_has_been_idle_for_days_can_still_commit(log):
    write_on(log, 0)
    build = begin(log, resumable=True)
    built = shard(build, "built")
    write_on(log, 5)
    commit(log, build, "build", appending(built))
    assert contents(log) == ["day-5", "built"]


def test_upkeep_that_is_not_due_makes_no_call(memory_url):
    log = Log(FaultyStore(memory_url))
    add(log, "a")
    log.store.calls.clear()
    assert tidy(log, 1) == 1 and log.store.calls == []


def test_a_daily_gc_leaves_writers_nothing_to_do(log):
    add(log, "a")
    for day in range(1, 5):
        collect(reopen(log, ahead=day * DAY))
        write_on(log, day + 0.9)
        assert not log.tip().is_gc


def test_a_collection_that_fails_costs_no_write_and_is_not_repeated_by_each(log, caplog):
    add(log, "a")
    body = log.tip().body
    add(log, "b")
    log.store.delete([body.key])
    late = Log(FaultyStore(log.store.url), clock=lambda: time.time() + 3 * DAY)
    assert [tidy(late, add(late, name).version) for name in "cd"] == [3, 4]
    assert late.store.calls.count(("find", "")) == 1
    assert "Version 3 was published" in caplog.text and body.key in caplog.text
    with pytest.raises(DamagedError):
        collect(late)
