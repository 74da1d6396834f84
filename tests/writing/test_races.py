"""Each race between writers, scripted. GC then runs with no grace, and must leave the head whole."""

import random
import threading
import time

import pytest

from lateshard.api.index import Index
from lateshard.indexing.core.errors import ConflictError, NotFoundError
from lateshard.indexing.core.runner import InProcess
from lateshard.indexing.sources import staging
from lateshard.indexing.storage import writes
from lateshard.indexing.storage.log import Log
from lateshard.indexing.upkeep.compaction import compact
from lateshard.indexing.upkeep.gc import collect
from lateshard.indexing.writing import rebase
from tests import checkpoints
from tests.faults import FaultyStore
from tests.indexes import sentence
from tests.writing.site import before, counts, own_documents, records, scores, texts, without

BASE = texts(20)
NEW = sentence("new")


@pytest.fixture
def site(site):
    site.build(BASE)
    return site


@pytest.fixture(scope="module")
def other_model(tmp_path_factory):
    return str(checkpoints.pylate(tmp_path_factory.mktemp("other")))


def settled(site):
    site.sweep()
    return site.texts()


def stalling(site, *rivals, after=False):
    """A store on which a rival moves at each of the next tries to create a record."""
    store = FaultyStore(site.url)
    for rival in rivals:
        store.once("create", rival, "commits/", after=after)
    return store


def stalled(site, *rivals):
    return Index(Log(stalling(site, *rivals)))


def test_a_stalled_writer_cannot_reuse_a_collected_number(site):
    def overtake():
        site.upsert(a="cat")
        site.upsert(b="dog")
        site.sweep()

    with pytest.raises(ConflictError, match="Garbage collection"):
        stalled(site, overtake).upsert(iter(records({"c": "apple"})))
    assert settled(site) == BASE | {"a": "cat", "b": "dog"}

    # Records that can be read twice are written again, under the next free number.
    assert (
        stalled(site, lambda: site.delete("a") and site.sweep()).upsert(records({"c": "apple"})).version == 5
    )
    assert settled(site) == BASE | {"b": "dog", "c": "apple"}


@pytest.mark.parametrize("operation", ["sync", "build", "upsert"])
def test_a_lost_reply_publishes_once_and_deletes_nothing(site, operation):
    def lose():
        site.upsert(a="cat")
        raise ConnectionError

    report = site.run(operation, BASE | {"d0": "dog"}, store=stalling(site, lose, after=True))
    assert (report.version, report.updated) == (2, 1)
    assert settled(site) == BASE | {"d0": "dog", "a": "cat"}


@pytest.mark.parametrize("stage", ["plan", "write", "publish"])
def test_gc_revokes_a_slow_build(site, stage):
    with pytest.raises(ConflictError, match="Garbage collection"):
        site.run("build", BASE | {"d0": "dog"}, before(stage, site.sweep))
    assert settled(site) == BASE
    site.run("build")
    assert settled(site) == BASE | {"d0": "dog"}


def test_a_long_stage_keeps_its_write_alive(site, monkeypatch):
    monkeypatch.setattr(writes, "HEARTBEAT_SECONDS", 0.01)
    store = FaultyStore(site.url)
    job = site.job("build", BASE | {"d0": "dog"}, store=store)

    def collect_all_that_is_idle():
        idle_since = time.time()
        while not any(entry.modified > idle_since for entry in site.log().store.list(job.write.folder)):
            assert time.time() < idle_since + 60, "no heartbeat"
            time.sleep(0.01)
        collect(Log(site.log().store, clock=lambda: idle_since), retain_seconds=0, grace_seconds=0)

    job.run(InProcess(), before("publish", collect_all_that_is_idle))
    assert settled(site) == BASE | {"d0": "dog"}
    assert not [thread for thread in threading.enumerate() if thread.name == "lateshard-heartbeat"]


def test_compaction_applies_the_deletes_that_landed_on_its_inputs(site):
    site.upsert(a="cat", b="dog")
    report = stalled(site, lambda: site.delete("d3", "a"), lambda: site.upsert(d4="new")).compact()
    assert report.shards_after == report.shards_before - 1
    assert settled(site) == without(BASE, "d3") | {"b": "dog", "d4": "new"}


@pytest.mark.parametrize("rival", ["compact", "rollback", "delete a shard"])
def test_compaction_gives_way_when_its_inputs_change(site, rival):
    site.upsert(a="cat")
    site.delete("d0")
    move, expected = {
        "compact": (lambda: compact(site.log()), without(BASE, "d0") | {"a": "cat"}),
        "rollback": (lambda: site.open().rollback(2), BASE | {"a": "cat"}),
        "delete a shard": (lambda: site.delete("a"), without(BASE, "d0")),
    }[rival]
    assert stalled(site, move).compact().version == 4
    assert settled(site) == expected


@pytest.mark.parametrize("operation", ["sync", "upsert"])
@pytest.mark.parametrize("seed", range(6))
def test_random_rivals_agree_with_a_dictionary(site, monkeypatch, operation, seed):
    monkeypatch.setattr(staging, "BUCKET_BYTES", 600)
    choose, ids = random.Random(seed), [*BASE, "a", "b", "c"]
    given = {id: choose.choice([BASE.get(id, "cat"), "dog"]) for id in choose.sample(ids, 16)}
    site.build(BASE)
    states, written = [BASE], set()

    def rival():
        for move in [*choose.choices(["upsert", "delete", "compact", "rollback"], k=2), "upsert"]:
            some = choose.sample(ids, 3)
            if move == "upsert":
                site.upsert(**dict.fromkeys(some, f"word {len(states)}"))
            elif move == "delete":
                site.delete(*some)
            else:
                site.open().compact() if move == "compact" else site.open().rollback(2)
            states.append({id: document.text for id, document in site.documents().items()})
            written.update(id for id in ids if states[-1].get(id) != states[-2].get(id))

    report = site.run(operation, given, store=stalling(site, rival, rival), force=True)
    head = states[-1]
    kept = head if operation == "upsert" else {id: text for id, text in head.items() if id in written}
    expected = kept | (given if operation == "upsert" else without(given, *written))
    assert site.texts() == expected
    updated = sum(expected[id] != head[id] for id in expected.keys() & head.keys())
    assert counts(report)[:3] == (
        len(expected.keys() - head.keys()),
        updated,
        len(head.keys() - expected.keys()),
    )


def test_two_upserts_of_one_new_id_leave_one_document(site):
    report = stalled(site, lambda: site.upsert(a="cat")).upsert(records({"a": "dog"}))
    assert counts(report) == (0, 1, 0, 0)
    assert settled(site) == BASE | {"a": "dog"}


@pytest.mark.parametrize("bulk", [False, True])
def test_an_upsert_writes_what_was_unchanged_until_a_rival_changed_it(site, bulk):
    given = {"a": "cat", "b": "dog", "c": "apple"}
    site.upsert(**given)

    def rival():
        site.delete("a")
        site.upsert(b="banana")

    store = stalling(site, rival, lambda: site.upsert(e="cherry"))
    given |= {"f": "laptop"}
    report = site.run("upsert", given, store=store) if bulk else Index(Log(store)).upsert(records(given))
    assert counts(report) == (2, 1, 0, 1)
    assert settled(site) == BASE | given | {"e": "cherry"}


@pytest.mark.parametrize("operation", ["sync", "build"])
@pytest.mark.parametrize("stage", ["settings", "plan", "publish"])
def test_a_reading_of_the_source_leaves_later_writes_alone(site, operation, stage):
    def write():
        site.upsert(d0="mine", d1="mine", a="mine", b="mine")
        site.delete("d2", "b")
        site.open().compact()

    source = without(BASE, "d1", "d5") | dict.fromkeys(["d0", "d2", "d3", "b", "c"], "source")
    report = site.run(operation, source, before(stage, write))
    expected = without(BASE, "d2", "d5") | {
        "d0": "mine",
        "d1": "mine",
        "a": "mine",
        "d3": "source",
        "c": "source",
    }
    assert settled(site) == expected
    if operation == "sync":
        assert counts(report) == (1, 1, 1, len(source) - 2)
        assert site.open().versions()[-1].counts == report.counts()


@pytest.mark.parametrize("operation", ["build", "retrain"])
def test_a_document_that_was_caught_up_with_and_then_deleted_stays_deleted(site, operation):
    store = stalling(site, lambda: site.upsert(a="cat", b="dog"), lambda: site.delete("a"))
    site.run(operation, store=store)
    assert settled(site) == BASE | {"b": "dog"}


def test_a_rebuild_with_a_new_model_encodes_the_writes_made_meanwhile(site, model, other_model):
    site.build(BASE, model)
    late = texts(4, "late")
    late["d0"] = late.pop("late3")
    site.upsert(late0=late["late0"])
    serving = site.open()

    def write():
        site.upsert(d0=late["d0"], late1=late["late1"])
        assert serving.search(late["late0"])[0].id == "late0"

    store = stalling(site, lambda: site.upsert(late2=late["late2"]), lambda: site.delete("d1"))
    report = site.run("build", step=before("write", write), store=store, model=other_model)
    assert settled(site) == without(BASE, "d1") | late
    index = site.open()
    assert (index.info()["model"], index.info()["codebooks"], report.chunks_encoded) == (other_model, 1, 24)
    assert {id: index.search(text)[0].id for id, text in late.items()} == {id: id for id in late}


def test_a_rebuild_ends_however_busy_the_writers_are(site, model):
    site.build(BASE, model)
    late = texts(rebase.MOST_CATCH_UPS + 3, "late")
    rivals = [lambda id=id: site.upsert(**{id: late[id]}) for id in late]
    report = site.run("build", BASE | {"d0": "dog"}, store=stalling(site, *rivals))
    assert report.chunks_encoded == len(BASE) + rebase.MOST_CATCH_UPS
    assert settled(site) == BASE | late | {"d0": "dog"}
    index = site.open()
    assert all(index.search(text)[0].id == id for id, text in late.items())


def test_a_rebuild_under_new_settings_stops_for_own_vectors_written_meanwhile(site):
    with pytest.raises(ConflictError, match="own vectors"):
        site.run("build", step=before("publish", lambda: site.open().upsert(own_documents(1))), bits=4)
    assert settled(site) == BASE | {"v0": ""}


@pytest.mark.parametrize(("older", "newer"), [("sync", "sync"), ("sync", "build"), ("build", "build")])
def test_the_older_of_two_runs_aborts(site, older, newer):
    with pytest.raises(ConflictError, match="began later"):
        site.run(
            older, BASE | {"d0": "stale"}, before("publish", lambda: site.run(newer, BASE | {"d1": "new"}))
        )
    assert settled(site) == BASE | {"d1": "new"}


def test_a_run_that_is_overtaken_while_its_cluster_starts_aborts(site, tmp_path):
    older = site.job("sync", BASE | {"d0": "stale"})
    site.source = tmp_path / "later.jsonl"
    site.run("sync", BASE | {"d1": "new"})
    with pytest.raises(ConflictError, match="began later"):
        older.run(InProcess())
    assert settled(site) == BASE | {"d1": "new"}


def test_a_newer_sync_that_finds_nothing_to_do_still_overtakes(site):
    with pytest.raises(ConflictError, match="began later"):
        site.run("sync", BASE | {"d0": "undone"}, before("publish", lambda: site.run("sync", BASE)))
    assert site.run("sync").version == 2
    assert settled(site) == BASE


@pytest.mark.parametrize("older", ["sync", "build"])
def test_the_newer_of_two_runs_has_the_last_word(site, tmp_path, older):
    first = site.job(older, without(BASE, "d2") | {"d0": "stale", "a": "stale"})
    site.source = tmp_path / "later.jsonl"
    report = site.run("sync", BASE | {"d1": "new"}, before("publish", lambda: first.run(InProcess())))
    assert counts(report) == (1, 2, 1, 17)
    assert settled(site) == BASE | {"d1": "new"}


def test_a_rebuild_follows_a_later_sync(site):
    newer = without(BASE, "d2") | {"d1": "new", "a": "new"}
    site.run(
        "build",
        BASE | {"d0": "stale", "b": "stale"},
        before("publish", lambda: site.run("sync", newer)),
        bits=4,
    )
    assert settled(site) == newer
    assert site.open().info()["bits"] == 4


def test_a_rebuild_does_not_revive_what_an_older_sync_pruned(site):
    site.upsert(a="cat")
    older = site.job("sync", prune=True)
    site.run("build", step=before("publish", lambda: older.run(InProcess())))
    assert settled(site) == BASE


def test_a_rebuild_keeps_the_settings_that_an_older_one_published_meanwhile(site):
    older = site.job("build", bits=4)
    site.run("build", step=before("publish", lambda: older.run(InProcess())))
    assert site.open().info()["bits"] == 4
    assert settled(site) == BASE


def test_a_run_left_with_nothing_to_do_keeps_the_shards_that_another_took_over(site):
    older = site.job("sync", BASE | {"a": "cat"})
    newer = site.run("sync", step=before("publish", lambda: older.run(InProcess())))
    assert (older.report.shards_reused, newer.added, newer.version) == (1, 0, 2)
    assert site.texts() == settled(site) == BASE | {"a": "cat"}


@pytest.mark.parametrize("operation", ["direct", "upsert", "sync"])
def test_a_write_is_encoded_again_after_a_change_of_model(site, model, other_model, operation):
    site.build(BASE, model)
    rebuild = site.job("build", model=other_model)
    store = stalling(site, lambda: rebuild.run(InProcess()))
    if operation == "direct":
        Index(Log(store)).upsert(records({"a": NEW}))
    else:
        site.source = site.source.with_name("later.jsonl")
        site.run(operation, (BASE if operation == "sync" else {}) | {"a": NEW}, store=store)
    assert settled(site) == BASE | {"a": NEW}
    index = site.open()
    assert (index.info()["model"], index.info()["codebooks"]) == (other_model, 1)
    assert index.search(NEW)[0].id == "a"


def test_a_sync_does_not_bring_back_the_codebook_that_retraining_replaced(site, model):
    site.build(BASE, model)
    site.upsert(a="cat")
    site.sweep()
    site.run("sync", BASE | {"b": "laptop"}, before("publish", lambda: site.run("retrain")))
    assert settled(site) == BASE | {"a": "cat", "b": "laptop"}
    assert site.open().info()["codebooks"] == 1


def test_retraining_keeps_what_a_sync_did_meanwhile(site, model):
    site.build(BASE, model)
    newer = without(BASE, "d0") | {"d1": "laptop"}
    site.run("retrain", step=before("publish", lambda: site.run("sync", newer)))
    assert settled(site) == newer
    assert site.open().info()["codebooks"] == 1


def test_retraining_does_not_revive_what_one_sync_added_and_the_next_removed(site):
    job = site.job("retrain")
    site.run("sync", BASE | {"a": "cat"})
    job.run(InProcess(), before("publish", lambda: site.run("sync", BASE)))
    assert settled(site) == BASE


@pytest.mark.parametrize(("ours", "theirs"), [(1, 1), (0, 1), (1, 0)])
def test_writers_that_add_centroids_at_once_keep_their_own(site, model, ours, theirs):
    site.build(BASE, model)
    unseen = [" ".join(first + second for first in row for second in "bcdfghjklm") for row in ("xz", "qv")]
    mine, other = unseen[0] if ours else BASE["d0"], unseen[1] if theirs else BASE["d1"]
    site.run("upsert", {"a": mine}, before("publish", lambda: site.upsert(b=other)))
    assert settled(site) == BASE | {"a": mine, "b": other}
    index = site.open()
    assert index.info()["codebooks"] == 1
    merged = scores(index, mine, "maxsim"), scores(index, other, "maxsim")
    site.run("retrain")
    for text, found in zip((mine, other), merged, strict=True):
        assert found == pytest.approx(scores(site.open(), text, "maxsim"), rel=0.1)


def test_rollback_is_a_new_version_and_loses_to_gc(site):
    site.delete("d0")
    assert site.open().rollback(1) == 3
    with pytest.raises(NotFoundError, match="no longer retained"):
        stalled(site, site.sweep).rollback(2)
    assert settled(site) == BASE


def test_a_sync_leaves_alone_what_a_rollback_restored(site):
    site.run("sync", BASE | {"d0": "bad"})
    site.run("sync", BASE | {"d0": "worse", "d1": "new"}, before("publish", lambda: site.open().rollback(1)))
    assert settled(site) == BASE | {"d1": "new"}
