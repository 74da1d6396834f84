"""After `erase`, no byte of the store or of a cache holds a document, and nothing else has changed."""

import contextlib
import json
import shutil
import threading
from itertools import count
from pathlib import Path

import numpy as np
import pytest

import lateshard
from lateshard.api.index import Index
from lateshard.indexing.core.errors import ConflictError, NotFoundError, StoreError
from lateshard.indexing.modes.maxsim import listing
from lateshard.indexing.modes.sparse import listing as sparse_listing
from lateshard.indexing.modes.sparse.analysis import analyzer_for
from lateshard.indexing.search.snapshot import Snapshot
from lateshard.indexing.shards.catalog import Catalog
from lateshard.indexing.storage.log import Log
from lateshard.indexing.storage.store import Store
from lateshard.indexing.writing import codebooks, planning
from tests.faults import FaultyStore, every_fault
from tests.servers import eventually, ray_server
from tests.serving.served import answer, client
from tests.writing.site import Site, before, own_documents, records, scores, texts

TOKEN = 987_654_321_987
SECRET = {"id": "patient-7", "title": "Quixotic", "text": "Zygomatic fracture of the cat.", "ward": "Xanadu"}
TRACES = [
    *(word.encode() for word in ("patient-7", "Quixotic", "Zygomatic", "Xanadu")),
    analyzer_for("english").query_terms("zygomatic")[0].tobytes(),
]


def holders(place, traces=TRACES):
    """The files of a store or a folder that hold any."""
    store = Store(place)
    files = ((entry.key, store.read(entry.key)) for entry in store.list())
    return [key for key, data in files if any(trace in data for trace in traces)]


def test_nothing_is_left_of_any_copy_and_the_rest_is_unchanged(site, model, splade_model, monkeypatch):
    monkeypatch.setattr(planning, "SHARD_CHUNKS", 40)
    monkeypatch.setattr(listing, "UNLISTED_VECTORS", 100)
    monkeypatch.setattr(sparse_listing, "LEAST_CHUNKS", 1)
    others = records(texts(120))
    site.build([*others, SECRET], model, splade_model=splade_model)
    index = site.open()
    assert len(site.log().head().list_files()) == 3
    index.update_metadata(["patient-7"], set={"ward": "Xanadu 2"})
    index.upsert([SECRET | {"text": "Zygomatic again."}, {"id": "late", "text": "a dog"}])
    with pytest.raises(KeyboardInterrupt):  # It leaves shards for the next run to take over.
        site.run("build", [*others, SECRET], before("publish", interrupt), bits=4)
    index.delete(["patient-7"])
    wanted = {mode: scores(index, "the cat and the dog", mode) for mode in ("maxsim", "splade", "bm25")}
    assert all(holders(site.url, [trace]) for trace in TRACES)

    report = index.erase(["patient-7"])
    assert (report.version, report.erased, report.deleted, report.lost_versions) == (5, 1, 0, (1, 4))
    assert "brings back" in report.warnings[0] and "unfinished runs (1)" in report.warnings[1]
    assert holders(site.url) == [] and len(site.texts()) == 121
    assert len(site.log().head().list_files()) == 3
    for mode, own in wanted.items():
        assert scores(index, "the cat and the dog", mode) == pytest.approx(own, rel=1e-6)
    assert [version.retained for version in index.versions()] == [False] * 4 + [True]
    with pytest.raises(NotFoundError, match="no longer retained"):
        index.rollback(4)


def interrupt():
    raise KeyboardInterrupt


@pytest.mark.parametrize(("is_in_the_sample", "is_long_gone"), [(True, False), (False, False), (True, True)])
def test_a_rare_token_s_centroid_goes_with_its_document(site, is_in_the_sample, is_long_gone):
    others, rare = own_documents(400), own_documents(1, subject=1, prefix="rare")[0]
    rare["token_ids"][:] = TOKEN
    site.build({})
    index = site.open()
    index.upsert([*others, rare][: 400 + is_in_the_sample])
    index.upsert([rare, *own_documents(2, prefix="late")])
    catalog = Catalog(Store(site.url), site.log().head())
    codes = catalog.shards[0 if is_in_the_sample else 1].part("maxsim")
    [chunk] = Snapshot(catalog).owners.chunks_of(catalog.locate(["rare0"])) - (0 if is_in_the_sample else 400)
    traces = [np.int64(TOKEN).tobytes(), codes["residuals"][slice(*codes["offsets"][chunk:][:2])].tobytes()]
    codebook = catalog.codebook(catalog.manifest.shards[0].codebook)
    traces += [row.tobytes() for row in codebook.centroids[codebook.tokens == TOKEN]]
    assert (len(traces) > 2) == is_in_the_sample and all(holders(site.url, [trace]) for trace in traces)

    def best(exact):
        asked = [{name: each[name] for name in ("vectors", "token_ids")} for each in others[:50]]
        return [[(hit.id, hit.score) for hit in index.search(**each, k=3, exact=exact)] for each in asked]

    wanted = best(exact=True)
    if is_long_gone:
        index.delete(["rare0"])
        index.compact()
        site.sweep()
    assert index.erase(["rare0"]).warnings == ()
    if is_long_gone:
        site.sweep()
    assert holders(site.url, traces) == []
    assert best(exact=True) == wanted and [hits[0] for hits in best(exact=False)] == [
        hits[0] for hits in wanted
    ]
    index.upsert([rare])
    assert index.search(vectors=rare["vectors"], token_ids=rare["token_ids"])[0].id == "rare0"


def test_a_filter_erases_copies_from_before_a_change_of_metadata(site):
    site.build({})
    index = site.open()
    index.upsert([SECRET, {"id": "moved", "text": "kept", "ward": "Closed"}, {"id": "other", "text": "kept"}])
    index.update_metadata(["patient-7"], set={"ward": "Closed"})
    index.update_metadata(["moved"], set={"ward": "Open"})
    with pytest.raises(lateshard.InputError, match="'wart'"):
        index.erase(filter={"wart": "Closed"})
    report = index.erase(filter={"ward": "Closed"})
    assert (report.erased, report.deleted) == (1, 1) and report.warnings[0].endswith("ids: moved")
    assert holders(site.url, [*TRACES, b"Closed"]) == [] and site.texts() == {
        "moved": "kept",
        "other": "kept",
    }


def test_a_document_that_only_an_earlier_version_holds_is_found(site):
    site.build([*records(texts(9)), SECRET])
    site.run("sync", texts(9))
    site.open().compact()
    report = site.open().erase(["patient-7"])
    assert (report.erased, report.lost_versions, report.warnings) == (1, (1, 3), ())
    assert holders(site.url) == [] and site.texts() == texts(9)


def test_an_unknown_id_costs_no_version(site):
    site.build(texts(3))
    site.upsert(a="cat")
    report = site.open().erase(["absent"])
    assert (report.version, report.erased, report.lost_versions) == (2, 0, None)
    assert site.open().rollback(1) == 3 and site.texts() == texts(3)


def test_the_last_document_can_be_erased(site, model):
    site.build([SECRET], model)
    site.open().erase(["patient-7"])
    assert holders(site.url) == [] and site.texts() == {} and site.upsert(a="cat").added == 1


@pytest.mark.parametrize("stage", ["stage", "write", "publish"])
def test_a_run_that_is_under_way_cannot_publish_or_leave_the_text(site, stage):
    site.build([*records(texts(9)), SECRET])
    with pytest.raises(ConflictError, match="`erase`"):
        site.run("build", step=before(stage, lambda: site.open().erase(["patient-7"])))
    assert holders(site.url) == [] and site.texts() == texts(9)


@pytest.mark.parametrize("after_its_commit", [False, True])
@pytest.mark.parametrize("rival", ["upsert", "rollback", "compact", "delete"])
def test_another_writer_cannot_keep_it_in(site, rival, after_its_commit):
    site.build([*records(texts(9)), SECRET])
    site.upsert(a="cat")
    # An upsert of the document itself that follows the erasure's version is a new write, and stands.
    written = [SECRET | {"year": 1}, {"id": "b", "text": "dog"}][after_its_commit:]
    moves = {
        "upsert": (
            lambda: site.open().upsert(written),
            {"a", "b"},
        ),
        "rollback": (lambda: site.open().rollback(1), set()),
        "compact": (lambda: site.open().compact(), {"a"}),
        "delete": (lambda: site.delete("a"), set()),
    }
    store = FaultyStore(site.url)
    store.once("create", moves[rival][0], "commits/", after=after_its_commit)
    Index(Log(store)).erase(["patient-7"])
    assert holders(site.url) == [] and site.texts().keys() == texts(9).keys() | moves[rival][1]


def test_steady_upserts_do_not_hold_an_erasure_up(site, monkeypatch):
    site.build([*records(texts(3)), SECRET])
    store, numbers = Store(site.url), count()
    listed = store.list
    monkeypatch.setattr(
        store, "list", lambda *prefix: site.upsert(a=f"cat {next(numbers)}") and listed(*prefix)
    )
    assert Index(Log(store)).erase(["patient-7"]).lost_versions == (1, 1)
    assert holders(site.url) == [] and site.texts().keys() == {*texts(3), "a"}


def test_a_small_write_that_an_erasure_revokes_is_made_again(site):
    site.build([*records(texts(3)), SECRET])
    store = FaultyStore(site.url)
    store.once("write", lambda: site.open().erase(["patient-7"]), "writes/")
    assert Index(Log(store)).upsert([{"id": "a", "text": "cat"}]).added == 1
    assert holders(site.url) == [] and site.texts() == texts(3) | {"a": "cat"}


def test_an_erasure_that_fails_at_any_call_is_finished_by_the_next(site, tmp_path):
    site.build([*records(texts(4)), SECRET])
    site.upsert(a="cat")
    copy = Site(tmp_path / "copy")

    def fresh():
        shutil.rmtree(copy.url, ignore_errors=True)
        return shutil.copytree(site.url, copy.url)

    for store in every_fault(fresh, crash=True):
        with contextlib.suppress(StoreError):
            Index(Log(store)).erase(["patient-7"])
            assert holders(copy.url) == [], store
        assert copy.texts().keys() - {"patient-7"} == {*texts(4), "a"}, store
        copy.open().erase(["patient-7"])
        assert holders(copy.url) == [] and len(copy.texts()) == 5, store


def test_a_format_1_index_keeps_its_other_answers(tmp_path):
    path = shutil.copytree(Path(__file__).parent.parent / "fixtures/format1", tmp_path / "index")
    index = lateshard.open(path)
    first, *others = index.documents()
    width = codebooks.dimensions(Catalog(Store(path), Log(Store(path)).head()))
    asked = {"vectors": np.random.default_rng(0).normal(size=(4, width)), "k": 999, "exact": True}
    wanted = {hit.id: hit.score for hit in index.search(**asked) if hit.id != first.id}
    index.erase([first.id])
    assert [*index.documents()] == others and index.verify().ok
    assert {hit.id: hit.score for hit in index.search(**asked)} == pytest.approx(wanted)


def test_the_next_backup_drops_it(site, tmp_path):
    site.build([*records(texts(4)), SECRET])
    index = site.open()
    index.backup(tmp_path / "backup")
    index.erase(["patient-7"])
    index.backup(tmp_path / "backup")
    assert holders(tmp_path / "backup") == [] and len(lateshard.open(tmp_path / "backup")) == 4


def test_a_reader_s_cache_is_cleared_when_it_next_looks(tmp_path, s3_url, monkeypatch):
    site, other = Site(tmp_path, s3_url), Site(tmp_path / "other", f"{s3_url}-other")
    site.build([*records(texts(4)), SECRET])
    other.build({"a": "Unrelated"})
    monkeypatch.setenv("LATESHARD_CACHE", str(tmp_path / "reader"))
    assert site.open().get("patient-7") and other.open().get("a")
    (tmp_path / "reader/files" / ("0" * 64)).write_text(
        json.dumps(SECRET)
    )  # As release 0.1 named its copies.

    monkeypatch.setenv("LATESHARD_CACHE", str(tmp_path / "eraser"))
    site.open().erase(["patient-7"])
    assert holders(tmp_path / "eraser") == [] != holders(tmp_path / "reader")
    monkeypatch.setenv("LATESHARD_CACHE", str(tmp_path / "reader"))
    assert len(site.open()) == 4
    assert holders(tmp_path / "reader") == [] != holders(tmp_path / "reader", [b"Unrelated"])


@pytest.mark.slow
@pytest.mark.parametrize("partitions", [1, 2])
def test_erasing_from_an_s3_index_that_is_being_served(tmp_path, s3_url, model, monkeypatch, partitions):
    site, cache = Site(tmp_path, f"{s3_url}/docs"), tmp_path / "server"
    monkeypatch.setenv("LATESHARD_CACHE", str(tmp_path / "writer"))
    second = {"id": "patient-8", "text": "Yttrium in the dog."}
    site.build([*records(texts(60)), SECRET, second], model)
    site.open().upsert([*records(texts(60, "e")), SECRET | {"text": "Zygomatic again."}])
    variables = {"LATESHARD_CACHE": str(cache), "LATESHARD_WRITE_KEY": "write-key"}
    flags = ("--replicas", 2) if partitions == 1 else ("--partitions", 2)
    with ray_server(site.url, *flags, env=variables) as url:
        statuses, ended = [], threading.Event()

        def ask():
            with client(url) as http:
                while not ended.is_set():
                    search = {"query": "the cat", "mode": "hybrid", "explain": True, "k": 3}
                    for route, body in {
                        "search": search,
                        "list": {},
                        "count": {"filter": {"ward": "x"}},
                    }.items():
                        response = http.post(f"/v1/indexes/docs/{route}", json=body)
                        statuses.append(response.is_success or response.text)

        askers = [threading.Thread(target=ask) for _ in range(2)]
        for asker in askers:
            asker.start()
        try:
            eventually(lambda: len(statuses) > 6)
            assert holders(cache / "files")
            site.open().erase(["patient-7"])
            assert holders(site.url) == holders(tmp_path / "writer") == []
            eventually(lambda: not holders(cache / "files"), 30)

            with lateshard.connect(url, write_key="write-key") as remote:
                assert remote.erase(["patient-8"]).warnings[0].endswith("patient-8")
                assert holders(site.url, [b"Yttrium"]) == holders(cache / "files", [b"Yttrium"]) == []
            asked = len(statuses)
            eventually(lambda: len(statuses) > asked + 6)
        finally:
            ended.set()
            for asker in askers:
                asker.join()
        assert set(statuses) == {True}
        with client(url) as http:
            assert answer(http.get("/v1/indexes/docs"))["documents"] == 120
        assert holders(cache, [*TRACES, b"Yttrium"]) == []
        assert (
            '"key": "write-key", "route": "POST /v1/indexes/docs/documents/erase", "status": 200'
            in url.stderr()
        )
