"""One writer's documents, or their going, must not break another's filters."""

import logging

import numpy as np
import pytest

import lateshard
from lateshard.indexing.core.errors import InputError, StoreError
from lateshard.indexing.storage.log import Log
from tests.writing.site import records, texts

PRIVATE = {"id": "p", "text": "a cat", "allowed_users": ["ada"], "acl": {"level": 3}}
FILTER = {"$or": [{"allowed_users": "bo"}, {"acl.level": {"$gt": 5}}, {"id": "d1"}]}


def _compact(site):
    site.delete("p")
    site.open().compact()


ENDS = {
    "compaction": _compact,
    "sync": lambda site: site.run("sync", texts(9), prune=True),
    "rebuild": lambda site: site.run("build", texts(9), prune=True),
    "replacement": lambda site: (site.upsert(p="a dog"), site.open().compact()),
    "rollback": lambda site: site.open().rollback(1),
}


@pytest.mark.parametrize("alone", [True, False])
@pytest.mark.parametrize("end", ENDS)
def test_a_field_stays_known_for_the_life_of_the_index(site, end, alone):
    site.build(texts(9))
    site.open().upsert([PRIVATE, *records({} if alone else texts(1, "u"))])
    ENDS[end](site)
    for _ in range(2):
        site.sweep()
        index = site.open()
        assert [hit.id for hit in index.search(texts(9)["d1"] + " cat", filter=FILTER)] == ["d1"]
        assert index.verify().problems == ()
        with pytest.raises(InputError, match="allowed_groups"):
            index.search("cat", filter={"allowed_groups": "hr"})
        site.run("build", texts(9), prune=True)


@pytest.mark.parametrize("nothing", [None, []])
def test_the_first_value_of_a_field_breaks_no_filter_that_named_it(site, nothing):
    site.build([{"id": "a", "text": "cat", "allowed": nothing}])
    index = site.open()
    index.upsert([{"id": "b", "text": "cat", "allowed": 5}])
    for _ in range(2):
        assert index.search("cat", filter={"allowed": "ada"}) == []
        index.compact()


def test_the_writer_of_an_ambiguous_value_is_told_and_readers_go_on(site, caplog):
    rows = [{"id": "a", "text": "cat", "price": 1500, "at": "2024-01-15"}]
    odd = {"id": "b", "text": "cat", "price": "1,234", "history": [{"at": "01/02/2024"}], "at": "01/02/2024"}
    assert site.run("build", rows, model="none").warnings == ()
    index = site.open()
    with caplog.at_level(logging.WARNING):
        index.upsert([odd])
    assert "'1,234' in 'price' of 'b'" in caplog.text
    assert "'history.at'" in caplog.text
    for filter in ({"price": {"$gt": 1300}}, {"at": "2024-01-15"}):
        assert [hit.id for hit in index.search("cat", filter=filter)] == ["a"]
    assert "'price' of 'c'" in site.run("sync", [*rows, odd | {"id": "c"}]).warnings[0]


@pytest.mark.parametrize("wrong", [{"tenant": "a"}, "d1", b"d1", [{"id": "d1"}], [None], [["d1"]], None, 7])
def test_delete_takes_only_ids(site, wrong):
    site.build(texts(3))
    with pytest.raises(InputError):
        site.open().delete(wrong)
    assert site.open().version == 1


def test_delete_reads_ids_as_upsert_does(site):
    site.build({"7": "cat", "8": "dog", "9": "cow"})
    assert site.open().delete(iter([7.0, np.int64(8), " "])).deleted == 2


def test_a_repeated_id_is_a_warning_in_every_write(site):
    twice = [{"id": "a", "text": "cat"}, {"id": "a", "text": "dog"}]
    reports = [
        site.run("build", twice, model="none"),
        site.run("sync"),
        site.run("upsert"),
        site.open().upsert(twice),
    ]
    assert all("twice" in report.warnings[0] and report.warnings[0].endswith(": a") for report in reports)


def test_a_write_gives_its_version_though_the_store_fails_just_after(tmp_path, monkeypatch):
    index = lateshard.create(tmp_path, model=None)
    index.upsert(records(texts(3)))
    remember = Log.remember

    def fail(*_):
        raise StoreError("The store is down.")

    with monkeypatch.context() as patch:
        patch.setattr(Log, "remember", lambda *given: (remember(*given), patch.setattr(Log, "tip", fail)))
        assert index.delete(["d0"]).version == 3
        with pytest.raises(StoreError):
            index.get("d0")
    assert index.get("d0") is None


@pytest.mark.parametrize("operation", ["sync", "build"])
@pytest.mark.parametrize("bulk", [False, True])
def test_a_run_names_an_upserted_document_that_the_source_has_dropped(site, operation, bulk):
    site.build(texts(9))
    for edit in ("one", "two"):
        upserted = {"d8": edit} | texts(30, "u")
        site.run("upsert", upserted) if bulk else site.upsert(**upserted)
    report = site.run(operation, texts(8))
    assert (report.kept_ids, report.deleted, site.texts()["d8"]) == (("d8",), 0, "two")
    assert "d8" in report.warnings[0]
    assert site.run(operation, prune=True, force=True).warnings == ()


def test_a_rollback_keeps_the_fields_of_a_write_that_gc_has_revoked(site):
    site.build(texts(9))
    site.open().upsert([PRIVATE])
    site.delete("p")
    site.open().gc(grace_hours=0)
    site.open().rollback(1)
    site.sweep()
    assert site.open().search("cat", filter={"allowed_users": "ada"}) == []
