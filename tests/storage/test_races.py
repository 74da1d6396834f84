"""Scripted races and failures, with GC's grace at zero."""

import contextlib
import uuid

import pytest

from lateshard.indexing.core.errors import ConflictError, NotFoundError, StoreError
from lateshard.indexing.storage.commit import begin, commit, is_revoked, unrevoked_writes
from lateshard.indexing.storage.commit_files import COMMITS, HINT
from lateshard.indexing.storage.log import Log
from lateshard.indexing.storage.store import Store
from lateshard.indexing.upkeep.gc import collect
from lateshard.indexing.upkeep.rollback import rollback
from lateshard.indexing.upkeep.verify import verify
from tests.faults import FaultyStore, every_fault
from tests.storage.history import add, appending, contents, reopen, replace, shard, sweep


@pytest.fixture
def slow(log):
    """A second writer, whose calls a test can interrupt, on an index that held "a" and now holds "b"."""
    replace(log, "a")
    replace(log, "b")
    return Log(FaultyStore(log.store.url))


def fail():
    raise ConnectionError("lost")


def test_a_lost_race_resolves_again(log, slow):
    write, seen = begin(slow), []
    change = appending(shard(write, "mine"))
    slow.store.once("create", lambda: add(log, "rival"))
    commit(
        slow,
        write,
        "upsert",
        lambda head: seen.append(head.version) or change(head),
        lambda: {"n": len(seen)},
    )
    assert seen == [2, 3]
    assert contents(log) == ["b", "rival", "mine"]
    assert log.versions()[-1].counts == {"n": 2}


def test_two_first_writers_both_succeed(log):
    slow = Log(FaultyStore(log.store.url))
    slow.store.once("exists", lambda: add(log, "rival"))
    add(slow, "mine")
    assert contents(log) == ["rival", "mine"]


def test_a_version_number_is_never_reused(log, slow):
    slow.store.once("create", lambda: (replace(log, "c"), replace(log, "d"), sweep(log)))
    with pytest.raises(ConflictError):
        add(slow, "stalled")
    assert [info.operation for info in log.versions()] == ["build"] * 4
    assert add(slow, "again").version == 5
    assert contents(log) == ["d", "again"]


def test_a_lost_reply_commits_once_even_if_overtaken_and_collected(log, slow):
    slow.store.once("create", lambda: (add(log, "rival"), sweep(log), fail()), after=True)
    assert add(slow, "mine").version == 3
    assert contents(log) == ["b", "mine", "rival"]


def test_a_refusal_of_our_own_retried_request_is_a_success(log, slow, monkeypatch):
    create = slow.store.create
    monkeypatch.setattr(slow.store, "create", lambda key, data: create(key, data) and create(key, data))
    assert add(slow, "mine").version == 3
    assert contents(log) == ["b", "mine"]


def test_gc_revokes_a_slow_build_before_deleting_its_files(log, slow):
    build = begin(slow, resumable=True)
    built = shard(build, "built")
    assert unrevoked_writes(log) == [build.folder]
    sweep(log)
    assert is_revoked(log, built.files["text"].key) and unrevoked_writes(log) == []
    for write in (build, begin(slow, resumable=True)):
        with pytest.raises(ConflictError, match=build.id):
            commit(slow, write, "build", appending(built))
    assert contents(log) == ["b"]


def test_a_build_that_commits_first_keeps_its_files(log, slow):
    build = begin(log, resumable=True)
    built = shard(build, "built")
    slow.store.once("create", lambda: commit(log, build, "build", appending(built)))
    collect(slow, retain_seconds=0, grace_seconds=0)
    assert contents(log) == ["b", "built"]


def test_a_write_whose_base_was_collected_is_a_conflict_not_damage(log, slow):
    def resolve(head):
        replace(log, "c")
        sweep(log)
        slow.store.get(head.shards[0].files["text"])

    with pytest.raises(ConflictError):
        commit(slow, begin(slow), "delete", resolve)


def test_rollback_loses_to_gc(log, slow):
    slow.store.once("create", lambda: sweep(log))
    with pytest.raises(NotFoundError, match="no longer retained"):
        rollback(slow, 1)
    assert contents(log) == ["b"]


def test_gc_loses_to_rollback(log, slow):
    slow.store.once("create", lambda: rollback(log, 1))
    collect(slow, retain_seconds=0, grace_seconds=0)
    assert contents(log) == ["a"]


def test_rollback_is_refused_while_gc_has_yet_to_delete(log, slow):
    def try_rollback():
        with pytest.raises(NotFoundError):
            rollback(log, 1)

    slow.store.once("delete", try_rollback)
    assert collect(slow, retain_seconds=0, grace_seconds=0).deleted_files
    assert contents(log) == ["b"]


@pytest.mark.parametrize(
    "read",
    [lambda log: log.head().version, lambda log: collect(log).version, lambda log: verify(log).version],
)
def test_readers_move_on_when_gc_takes_their_version(log, slow, read):
    slow.store.once("read", lambda: (replace(log, "c"), sweep(log)), prefix="writes/")
    assert read(slow) == 3


def test_a_commit_stands_without_its_hint(log, slow):
    log.head()
    slow.store.once("write", fail, prefix=HINT)
    add(slow, "mine")
    assert log.head().version == reopen(log).head().version == 3


def test_an_unknown_outcome_says_so(log, slow):
    def die():
        slow.store.failed = slow.store.crash = True
        fail()

    slow.store.once("create", die, prefix=COMMITS, after=True)
    with pytest.raises(StoreError, match="may or may not"):
        add(slow, "mine")
    sweep(log)
    assert contents(log) == ["b", "mine"]


OPERATIONS = {
    "first": ([], lambda log: replace(log, "c"), ["c"]),
    "commit": (["a", "b"], lambda log: replace(log, "c"), ["c"]),
    "rollback": (["a", "b"], lambda log: rollback(log, 1), ["a"]),
    "gc": (["a", "b"], lambda log: collect(log, retain_seconds=0, grace_seconds=0), ["b"]),
}


@pytest.mark.parametrize("crash", [False, True])
@pytest.mark.parametrize("name", OPERATIONS)
def test_a_fault_at_any_call_leaves_a_whole_version(name, crash, tmp_path):
    history, operation, expected = OPERATIONS[name]

    def fresh_url():
        log = Log(Store(tmp_path / uuid.uuid4().hex))
        for shard_name in history:
            replace(log, shard_name)
        return log.store.url

    for store in every_fault(fresh_url, crash):
        log, allowed = Log(Store(store.url)), [history[-1:], expected]
        with contextlib.suppress(StoreError):
            operation(Log(store))
            allowed = [expected]
        assert (contents(log) if log.tip() else []) in allowed, store
        assert not log.tip() or (verify(log, all_versions=True).ok and log.head().version <= len(history) + 1)
        operation(log)
        sweep(log)
        assert contents(log) == expected, store
    assert store.fail_at > 5
