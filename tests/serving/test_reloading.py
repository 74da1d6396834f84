import json
import shutil
import weakref

import pytest

import lateshard
from lateshard.indexing.storage.log import Log
from lateshard.indexing.storage.store import Store
from lateshard.serving.engine.heartbeats import Heartbeats
from tests import indexes
from tests.servers import MemoryTable, asgi_server, eventually
from tests.serving.churn import check_answers_under_writes
from tests.serving.served import DOCUMENTS, SEARCH, WRITER, answer, assert_same_hits, client, publish_damaged

NEW = [{"id": "new", "text": "zebra"}]


def zebra(http):
    return answer(http.post(SEARCH, json={"query": "zebra", "mode": "bm25"}))


def test_answers_match_their_versions_through_writes_compaction_and_gc(docs_copy):
    with asgi_server([docs_copy]) as url:
        check_answers_under_writes(url, docs_copy, clients=4, versions=6)


def test_a_writer_reads_its_write_from_every_replica(docs_copy):
    table = MemoryTable()
    with (
        asgi_server([docs_copy], write_key="write-key", table=table) as first,
        asgi_server([docs_copy], table=table) as second,
        client(first, headers=WRITER) as writer,
        client(second) as other,
    ):
        report = answer(writer.post(DOCUMENTS, json={"documents": NEW}))
        assert zebra(other)["version"] == zebra(writer)["version"] == report["version"]
        answer(writer.delete(f"{DOCUMENTS}/new"))
        assert zebra(other)["hits"] == zebra(writer)["hits"] == []


def test_a_damaged_version_leaves_the_old_one_serving_until_it_is_repaired(docs_copy, caplog):
    table = MemoryTable()
    with asgi_server([docs_copy], table=table) as url, client(url) as http:
        before = zebra(http)
        repair = publish_damaged(docs_copy, NEW)
        eventually(lambda: "is damaged" in caplog.text)
        assert zebra(http) == before
        assert http.get("/readyz").status_code == 200
        [failures] = [
            line for line in http.get("/metrics").text.splitlines() if line.startswith("lateshard_reload_f")
        ]
        assert float(failures.split()[-1]) >= 1

        with asgi_server([docs_copy], table=table) as later, client(later) as replacement:
            assert zebra(replacement) == before
        with pytest.raises(lateshard.DamagedError, match="is damaged"), asgi_server([docs_copy]):
            pass

        repair()
        eventually(lambda: zebra(http)["hits"])


def test_a_write_on_top_of_a_damaged_version_says_that_it_is_not_served(docs_copy):
    with asgi_server([docs_copy], write_key="write-key") as url, client(url, headers=WRITER) as http:
        before = zebra(http)
        publish_damaged(docs_copy, NEW)
        report = answer(http.delete(f"{DOCUMENTS}/d0"))
        assert report["warnings"] == [
            f"Version {report['version']} is published, but not every replica serves it yet."
        ]
        assert zebra(http) == before


@pytest.mark.parametrize("failure", [ConnectionError("The head is gone."), TimeoutError()])
def test_a_writer_learns_its_version_though_the_replicas_cannot_be_asked(docs_copy, monkeypatch, failure):
    def fail():
        raise failure

    table = MemoryTable()
    with (
        asgi_server([docs_copy], write_key="write-key", table=table) as url,
        client(url, headers=WRITER) as http,
    ):
        monkeypatch.setattr(table, "items", fail)
        for path, body in ((DOCUMENTS, {"documents": NEW}), (f"{DOCUMENTS}/delete", {"ids": ["new"]})):
            report = answer(http.post(path, json=body))
            assert report["version"] == lateshard.open(docs_copy).version
            assert "is published" in report["warnings"][-1]


def test_a_stopping_replica_gives_a_writer_its_version_without_waiting_for_others(docs_copy, monkeypatch):
    monkeypatch.setattr("lateshard.serving.engine.service.CATCH_UP_SECONDS", 3600)
    monkeypatch.setattr(Heartbeats.recent, "__defaults__", (3600,))
    table = MemoryTable()
    Heartbeats(table).post("behind", {"versions": {"docs": 1}})
    with (
        asgi_server([docs_copy], write_key="write-key", table=table) as url,
        client(url, headers=WRITER) as http,
    ):
        url.service.is_stopping = True
        assert answer(http.delete(f"{DOCUMENTS}/d0"))["version"] == lateshard.open(docs_copy).version


def test_a_replica_is_alive_while_its_note_changes_whatever_its_clock_says():
    table = MemoryTable()
    heartbeats = Heartbeats(table)
    for second in (1, 2):
        table.put("other", json.dumps({"time": second}).encode())
        assert [*heartbeats.recent(0)] == ["other"]
    assert heartbeats.recent(0) == {}


def test_a_lost_store_leaves_the_version_serving(docs_copy, caplog):
    with asgi_server([docs_copy]) as url, client(url) as http:
        before = answer(http.post(SEARCH, json={"query": indexes.sentence(5), "mode": "hybrid"}))
        shutil.rmtree(docs_copy)
        eventually(lambda: "docs stays at version" in caplog.text)
        assert answer(http.post(SEARCH, json={"query": indexes.sentence(5), "mode": "hybrid"})) == before
        assert answer(http.get(f"{DOCUMENTS}/d5"))["text"] == indexes.sentence(5)


def test_a_rebuild_swaps_the_model_with_the_index(tmp_path, model):
    path, source = tmp_path / "docs", indexes.write_jsonl(tmp_path / "corpus.jsonl", indexes.corpus(20))
    indexes.run("build", path, source, model="none")
    with asgi_server([path]) as url, client(url) as http:
        assert answer(http.post(SEARCH, json={"query": indexes.sentence(5)}))["mode"] == "bm25"
        indexes.run("build", path, source, model=model)
        eventually(lambda: zebra(http)["version"] == 2)
        got = answer(http.post(SEARCH, json={"query": indexes.sentence(5)}))
        assert got["mode"] == "maxsim"
        assert_same_hits(got, lateshard.open(path).search(indexes.sentence(5)).to_json())


def test_only_new_files_are_fetched_and_old_versions_are_let_go(tmp_path, monkeypatch):
    location = f"memory://{tmp_path.name}/docs"
    monkeypatch.setenv("LATESHARD_CACHE", str(tmp_path / "cache"))
    index = lateshard.create(location, model=None)
    index.upsert(indexes.corpus(20))
    with asgi_server([location]) as url, client(url) as http:
        old_files, old_version = (
            set(Log(Store(location)).head().files()),
            weakref.ref(url.service.indexes["docs"].loaded),
        )
        shutil.rmtree(tmp_path / "cache")
        fetched, download = [], Store.download
        monkeypatch.setattr(Store, "download", lambda *given: fetched.append(given) or download(*given))
        index.upsert(NEW)
        eventually(lambda: zebra(http)["hits"])
        served_from = url.service.indexes["docs"].loaded.catalog.store
        new_files = set(Log(Store(location)).head().files()) - old_files
        assert sorted(key for store, key, _ in fetched if store is served_from) == sorted(
            file.key for file in new_files
        )
        assert old_version() is None
