import os
import time

import pytest

from lateshard.indexing.core.errors import DamagedError, InputError
from lateshard.indexing.storage.backends import TEMPORARY
from lateshard.indexing.storage.commit import begin, commit, is_revoked, unrevoked_writes
from lateshard.indexing.storage.log import Log
from lateshard.indexing.storage.manifest import CodebookRef
from lateshard.indexing.storage.retention import DAY
from lateshard.indexing.storage.store import Store
from lateshard.indexing.upkeep.gc import collect
from lateshard.indexing.upkeep.rollback import rollback
from lateshard.indexing.upkeep.verify import verify
from tests.storage.history import add, add_pages, appending, contents, keys, reopen, replace, shard, sweep


@pytest.fixture
def log(local_url):
    return Log(Store(local_url))


def days_ago(log, days):
    return reopen(log, ahead=-days * DAY)


def age_files(log, days):
    then = time.time() - days * DAY
    for key in keys(log):
        os.utime(log.store.path(key), (then, then))


def test_a_version_is_retained_from_when_it_was_superseded(log):
    for name, days in [("a", 30), ("b", 20), ("c", 6)]:
        replace(days_ago(log, days), name)
    age_files(log, 6)
    before = keys(log)
    plan = collect(log, dry_run=True)
    assert keys(log) == before
    report = collect(log)
    assert report == plan.but(dry_run=False)
    assert (report.version, report.oldest_retained, report.deleted_files) == (3, 2, len(before - keys(log)))
    assert contents(log, 2) == ["b"]
    assert not any("/a/" in key for key in keys(log))
    settled = keys(log)
    assert collect(log).deleted_files == 0 and keys(log) == settled
    assert collect(reopen(log, ahead=1000 * DAY)).oldest_retained == 3
    assert contents(log) == ["c"]


def test_exactly_the_heads_files_and_strangers_are_left(log):
    replace(log, "old")
    write = begin(log)
    codebook = CodebookRef(
        file=log.store.put(write.key("codebook"), b"c"), centroids=1, trained_on=1, distortion=0
    )
    kept = shard(write, "kept").but(deleted=log.store.put(write.key("deleted"), b"d"))
    log.store.write(write.key("staging/0"), b"")
    head = commit(log, write, "build", lambda head: head.but(shards=(kept,), codebooks={"c": codebook}))
    strangers = {"notes.txt", "writes/mine/notes.txt", "builds/notes.txt", "commits/notes.txt"}
    for key in [*strangers, f"{TEMPORARY}left"]:
        log.store.write(key, b"")
    age_files(log, 2)
    sweep(log)
    tip, stored = log.latest()
    expected = {ref.key for ref in [*head.files(), stored.body, *stored.pages]} | strangers
    assert {key for key in keys(log) if not key.startswith(("commits/0", "lateshard"))} == expected
    assert (tip.number, tip.version) == (3, 2)


@pytest.mark.parametrize("alive", [True, False])
def test_a_heartbeat_keeps_a_slow_write_and_its_base(log, alive):
    replace(days_ago(log, 30), "base")
    write = begin(days_ago(log, 20))
    built = shard(write, "built")
    replace(days_ago(log, 10), "later")
    age_files(log, 10)
    if alive:
        write.touch()
    assert collect(log).oldest_retained == (1 if alive else 2)
    assert is_revoked(log, write.folder) != alive
    if alive:
        assert contents(log, 1) == ["base"]
        commit(log, write, "build", appending(built))
        assert contents(log) == ["later", "built"]


def test_a_write_with_no_file_yet_keeps_its_base(log):
    replace(days_ago(log, 30), "base")
    age_files(log, 30)
    write = begin(log)
    replace(log, "later")
    collect(log, retain_seconds=0)
    assert contents(log, 1) == ["base"] and not is_revoked(log, write.folder)


def test_a_resumed_build_keeps_and_commits_an_earlier_ones_files(log):
    interrupted = begin(days_ago(log, 3), resumable=True)
    built = shard(interrupted, "built")
    add(days_ago(log, 3), "a")
    age_files(log, 3)
    resumed = begin(log, resumable=True)
    assert unrevoked_writes(log) == [resumed.folder, interrupted.folder]
    resumed.adopt(built.files["text"].key)
    collect(log)
    commit(log, resumed, "build", appending(built))
    assert resumed.folder not in unrevoked_writes(log)
    sweep(log)
    assert contents(log) == ["a", "built"]


def test_a_gc_whose_clock_is_fast_does_not_block_later_writes(log):
    replace(log, "a")
    replace(log, "b")
    collect(reopen(log, ahead=400 * DAY))
    add(log, "c")
    sweep(log)
    assert contents(log) == ["b", "c"]


def test_gc_deletes_nothing_when_it_cannot_read_a_retained_version(log):
    replace(log, "a")
    add_pages(log)
    log.store.delete(page.key for page in log.latest()[1].pages)
    before = keys(log)
    with pytest.raises(DamagedError):
        sweep(log)
    assert keys(log) == before


@pytest.mark.parametrize("seconds", [-1, float("nan")])
def test_bad_periods_are_refused(log, seconds):
    with pytest.raises(InputError, match="retention"):
        collect(log, retain_seconds=seconds)


def test_rollback_rewinds_no_counter(log):
    add(log, "a")
    commit(log, begin(log), "sync", lambda head: head.but(shards=(), source_read_at=50.0))
    restored = rollback(log, 1)
    assert (restored.version, restored.source_read_at, contents(log)) == (3, 50.0, ["a"])


def test_rollback_repairs_a_damaged_head(log):
    add(log, "a")
    add(log, "b")
    log.store.write(log.tip().body.key, b"damaged")
    rollback(reopen(log), 1)
    assert contents(log) == ["a"] and verify(log).ok
