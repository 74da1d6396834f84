"""Backing up an index that is in use, and restoring it under its readers."""

import contextlib
import json
import stat
import subprocess
import sys
import time
import uuid
from pathlib import Path

import pytest
from typer.testing import CliRunner

import lateshard
from lateshard.cli.main import app
from lateshard.indexing.core.errors import DamagedError, InputError, NotFoundError, StoreError
from lateshard.indexing.storage import hints
from lateshard.indexing.storage.commit_files import HINT, commit_key
from lateshard.indexing.storage.log import Log
from lateshard.indexing.storage.store import Store
from lateshard.indexing.upkeep.backup import back_up
from lateshard.indexing.upkeep.gc import collect
from lateshard.indexing.upkeep.restore import restore
from lateshard.indexing.upkeep.verify import verify
from tests.faults import FaultyStore, every_fault
from tests.fixtures.make_format import INDEXES
from tests.storage.history import add, add_pages, contents, keys, reopen, replace, sweep
from tests.writing.site import own_documents


@pytest.fixture
def copy(tmp_path):
    return Log(Store(tmp_path / "backup"))


def is_whole(log):
    return verify(reopen(log), all_versions=True).ok


def files(log):
    return {key: log.store.read(key) for key in keys(log)}


def test_a_backup_is_the_index_and_a_second_copies_only_what_is_new(url, copy):
    log = Log(Store(url))
    add(log, "a")
    replace(log, "b")
    assert back_up(log, copy.store).version == 2 and contents(copy, 1) == ["a"]
    add(log, "c")
    assert back_up(log, copy.store).copied_files == 3
    collect(reopen(log, ahead=60), 0, 0)
    assert back_up(log, copy.store).copied_files == 1
    hints.flush(60)
    assert files(copy) == files(log) and is_whole(copy)


def test_a_backup_follows_an_index_that_is_written_and_collected_meanwhile(log, copy):
    replace(log, "a")
    slow = Log(FaultyStore(log.store.url))
    slow.store.once("read", lambda: (replace(log, "b"), sweep(log)), prefix="writes/")
    assert back_up(slow, copy.store).version == 2
    assert contents(copy) == ["b"] and is_whole(copy)


def test_an_interrupted_backup_leaves_a_whole_version_and_a_rerun_finishes_it(log):
    replace(log, "a")
    earlier = Log(Store(f"memory://{uuid.uuid4().hex}"))
    back_up(log, earlier.store)
    replace(log, "b")
    replace(log, "c")
    sweep(log)

    def fresh_url():
        target = Store(f"memory://{uuid.uuid4().hex}")
        back_up(earlier, target)
        return target.url

    for target in every_fault(fresh_url, crash=True):
        with contextlib.suppress(StoreError):
            back_up(log, target)
        copy = Log(Store(target.url))
        assert contents(copy) in (["a"], ["c"]), target
        back_up(log, copy.store)
        assert files(copy) == files(log), target


def test_damage_is_not_copied_over_a_good_backup(log, copy):
    add(log, "a")
    back_up(log, copy.store)
    key = add(log, "b").files()[-1].key
    log.store.write(key, b"damaged")
    with pytest.raises(DamagedError, match=key):
        back_up(log, copy.store)
    assert contents(copy) == ["a"] and is_whole(copy)


def test_a_second_backup_replaces_what_has_been_damaged_in_the_first(log, copy):
    for name in "ab":
        add(log, name)
    back_up(log, copy.store)
    harmed = keys(copy) - {HINT, commit_key(2)}
    for key in harmed:
        copy.store.write(key, copy.store.read(key)[::-1])
    assert back_up(log, copy.store).copied_files == len(harmed)
    assert contents(copy) == ["a", "b"] and is_whole(copy)


def test_an_open_reader_follows_a_lost_index_that_comes_back_older(log, copy):
    add(log, "a")
    back_up(log, copy.store)
    add(log, "b")
    reader = reopen(log)
    assert reader.head().version == 2
    log.store.delete(keys(log))
    time.sleep(0.02)  # A file's time is coarser than the clock.
    restore(reopen(log), copy.store)
    assert reader.head().version == 1
    add(reader, "c")
    assert contents(log) == ["a", "c"]


def test_nothing_else_is_overwritten(log, copy, tmp_path):
    add(log, "a")
    back_up(log, copy.store)
    add(log, "b")
    other, notes = Log(Store(tmp_path / "other")), Log(Store(tmp_path / "notes"))
    add(other, "x")
    notes.store.write("notes.txt", b"mine")
    inside = Log(Store(f"{log.store.url}/inside"))
    before = [files(each) for each in (log, copy, other, notes)]
    for source, target in [(copy, log), (log, other), (log, notes), (log, log), (log, inside)]:
        with pytest.raises(InputError):
            back_up(source, target.store)
    for target in (other, notes):
        with pytest.raises(InputError):
            restore(target, copy.store)
    with pytest.raises(NotFoundError):
        restore(log, notes.store)
    assert [files(each) for each in (log, copy, other, notes)] == before


@pytest.mark.parametrize("number", INDEXES)
def test_a_lost_index_comes_back_with_its_history(url, copy, number):
    back_up(Log(Store(INDEXES[number])), copy.store)
    assert restore(Log(Store(url)), copy.store).problems == ()
    assert lateshard.open(url).versions() == lateshard.open(INDEXES[number]).versions()


def test_a_restore_is_a_new_version_that_readers_move_to_and_that_can_be_undone(local_url, copy):
    documents = own_documents(600)
    index = lateshard.create(local_url, model=None)
    index.upsert(documents)
    index.delete(["v1"])
    question = {"vectors": documents[0]["vectors"]}
    old = list(index.search(**question))
    back_up(Log(Store(local_url)), copy.store)
    index.delete(["v0"])
    index.compact()
    index.gc(0, 0)

    report = restore(Log(Store(local_url)), copy.store)
    assert (report.version, report.restored, report.problems) == (6, 3, ())
    assert index.search(**question)[0].id != "v0"
    assert index.refresh() and list(index.search(**question)) == old
    assert index.rollback(5) == 7 and len(index) == 598
    index.rollback(6)
    index.gc(0, 0)
    assert index.verify().ok and list(lateshard.open(local_url).search(**question)) == old


@pytest.mark.parametrize("harm", ["remove", "cut"])
def test_every_file_can_be_repaired_and_later_writes_stay(log, copy, harm):
    add(log, "a")
    add_pages(log)
    back_up(log, copy.store)
    add(log, "later")
    whole = files(log)
    for harmed in [*([key] for key in keys(copy) - {HINT}), keys(copy) - {HINT}]:
        for key in harmed:
            log.store.delete([key]) if harm == "remove" else log.store.write(key, whole[key][:-1])
        report = restore(reopen(log), copy.store, damaged_only=True)
        assert (report.version, report.repaired_files, report.problems) == (3, len(harmed), ())
        assert files(log) == whole


def test_a_damaged_newest_record_is_replaced_or_else_the_remedy_is_named(log, copy):
    add(log, "a")
    back_up(log, copy.store)
    for key in (commit_key(1), HINT):
        log.store.write(key, b"damaged")
    assert restore(reopen(log), copy.store).version == 1 and is_whole(log)
    add(reopen(log), "b")
    log.store.write(commit_key(2), b"damaged")
    with pytest.raises(DamagedError, match="new folder"):
        restore(reopen(log), copy.store)


def test_a_restore_cures_a_head_that_the_backup_never_had(log, copy):
    add(log, "a")
    back_up(log, copy.store)
    add(log, "b")
    body = log.tip().body.key
    log.store.delete([body])
    assert [problem.key for problem in restore(reopen(log), copy.store).problems] == [body]
    assert contents(log) == ["a"]


def test_a_record_from_a_history_that_has_parted_is_not_taken(log, copy):
    add(log, "a")
    back_up(log, copy.store)
    for name in "bc":
        add(log, name)
        add(copy, name.upper())
    log.store.delete([commit_key(2)])
    assert restore(reopen(log), copy.store, damaged_only=True).repaired_files == 0


def test_the_commands(local_url, copy):
    def run(*arguments):
        return json.loads(CliRunner().invoke(app, [*arguments, "--json"], catch_exceptions=False).stdout)

    index = lateshard.create(local_url, model=None)
    index.upsert([{"id": "a", "text": "cat"}])
    assert run("backup", local_url, copy.store.url)["version"] == 2
    index.delete(["a"])
    assert run("restore", local_url, copy.store.url, "--damaged-only")["version"] == 3
    assert run("restore", local_url, copy.store.url)["version"] == 4
    assert lateshard.open(local_url).get("a").text == "cat"


READER = """
import os, sys, lateshard
index = lateshard.open(sys.argv[1])
before = list(index.search("cat", mode="bm25"))
for folder, _, names in os.walk(sys.argv[1]):
    for name in names:
        os.chmod(f"{folder}/{name}", 0o600)
        os.truncate(f"{folder}/{name}", 0)  # as `cp` does before it writes
assert before and list(index.search("cat", mode="bm25")) == before
"""


def test_cp_may_not_rewrite_a_file_and_a_small_one_is_out_of_its_reach(local_url):
    lateshard.create(local_url, model=None).upsert([{"id": "a", "text": "cat"}])
    modes = {path.stat().st_mode for path in Path(local_url).rglob("*") if path.is_file()}
    assert not any(mode & (stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH) for mode in modes)
    assert subprocess.run([sys.executable, "-c", READER, local_url], check=False).returncode == 0
