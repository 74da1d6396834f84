"""`lateshard.connect` against the real server, with a local index as the reference."""

import datetime
import socket
import subprocess
import sys
from decimal import Decimal

import numpy as np
import pytest

import lateshard
from lateshard import ClusterError, Document, InputError, LateshardError, NotFoundError
from lateshard.api.calls import IndexCalls
from tests.indexes import corpus
from tests.servers import asgi_server

API_KEY, WRITE_KEY = "a-key-for-reading-only", "a-key-for-writing-too"
ODD_IDS = ["007", "7", "a/b c", "文書", str(2**63 + 1), "https://x.test/?a=%2F#" + "b" * 300]
ODD_IDS += [".", "..", "a", "a/../a", "a/", "/a", "a\n", "%61", "\ufffd" * 3]
ODD = {
    "id": "odd",
    "title": "日本",
    "text": "😀\tcat\r\n\u2028\ud800",
    "day": "2024-03-01",
    "serial": 2**64 + 1,
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory, model, splade_model):
    folder = tmp_path_factory.mktemp("clients")
    lateshard.create(folder / "docs", model, splade_model=splade_model).upsert([*corpus(20), ODD])
    lateshard.create(folder / "notes", None)
    return folder


@pytest.fixture(scope="module")
def local(folder):
    return lateshard.open(folder / "docs")


@pytest.fixture(scope="module")
def url(folder):
    with asgi_server([folder / "docs", folder / "notes"], api_key=API_KEY, write_key=WRITE_KEY) as url:
        yield url


@pytest.fixture(scope="module")
def remote(url):
    with lateshard.connect(url, "docs", api_key=API_KEY) as remote:
        yield remote


@pytest.fixture(scope="module")
def notes(url):
    with lateshard.connect(url, "notes", api_key=API_KEY, write_key=WRITE_KEY) as notes:
        yield notes


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"k": 3, "exact": True, "explain": True, "heat_map": True},
        {"mode": "splade", "explain": True},
        {"mode": "bm25", "must": "cat", "per": "chunk"},
        {"mode": "hybrid", "weights": {"bm25": 2}, "fusion": "rrf"},
        {"filter": {"serial": 2**64 + 1}},
        {"filter": '{"id": "d3"}'},
        {"filter": {"day": {"$gte": datetime.date(2024, 1, 1)}, "id": {"$in": {"odd", "d1"}}}},
        {"filter": {"serial": {"$gt": np.int64(5), "$lte": Decimal(2**64 + 1)}}},
    ],
)
def test_hits_are_those_of_the_local_index(local, remote, options):
    expected, hits = (index.search("the cat \ud800", **options) for index in (local, remote))
    assert expected
    assert (hits, hits.version, hits.mode) == (expected, expected.version, expected.mode)


@pytest.mark.parametrize(
    "arguments",
    [
        {"query": " "},
        {"query": None},
        {"query": "cat", "k": 0},
        {"query": "cat", "colour": "red"},
        {"query": "cat", "filter": {"colour": "red"}},
        {"query": "cat", "filter": {"serial": float("nan")}},
        {"query": "cat", "filter": {"serial": np.float32("nan")}},
        {"query": "cat", "filter": {"serial": object}},
        {"query": "cat", "weights": {"bm25": 1}},
    ],
)
def test_errors_are_those_of_the_local_index(local, remote, arguments):
    with pytest.raises(InputError) as expected:
        local.search(**arguments)
    with pytest.raises(InputError) as raised:
        remote.search(**arguments)
    assert (raised.type, str(raised.value)) == (expected.type, str(expected.value))


def test_info_get_and_search_many(local, remote):
    assert remote.info()["bytes"] == local.info()["bytes"]
    assert (len(remote), remote.version) == (len(local), local.version)
    assert remote.get("odd") == local.get("odd")
    assert remote.get("absent") is None

    queries = ["cat", "apple", "the laptop", "dog"] * 3
    assert remote.search_many(queries, 3, mode="bm25") == local.search_many(queries, 3, mode="bm25")
    assert remote.search_many([]) == []


def test_search_many_gives_one_version_though_a_write_lands_among_its_requests(notes, monkeypatch):
    search, written = IndexCalls.search, []

    def search_then_write(calls, query, *arguments, **options):
        hits = yield from search(calls, query, *arguments, **options)
        if query == "first" and not written:
            written.append(notes.upsert([{"id": "late", "text": "first second"}]))
        return hits

    monkeypatch.setattr(IndexCalls, "search", search_then_write)
    monkeypatch.setattr("lateshard.api.calls.PARALLEL_SEARCHES", 1)
    answers = notes.search_many(["first", "second"])
    assert [(hits.version, hits[0].id) for hits in answers] == [(written[0].version, "late")] * 2


def test_odd_ids_stay_distinct_through_upsert_get_and_delete(notes):
    assert notes.upsert({"id": id, "text": f"about {id}"} for id in ODD_IDS).added == len(ODD_IDS)
    assert [notes.get(id) for id in ODD_IDS] == [Document(id, f"about {id}") for id in ODD_IDS]
    assert [notes.get(id) for id in ("", "\ud800", "x" * 100_000)] == [None] * 3

    gone, kept = ODD_IDS[1::2], ODD_IDS[::2]
    assert notes.delete([*gone, "absent"]).deleted == len(gone)
    assert [id for id in ODD_IDS if notes.get(id)] == kept


def test_a_delete_of_several_ids_is_one_version(notes):
    written = notes.upsert({"id": id, "text": "soon gone"} for id in ("x", "y", 3))
    report = notes.delete(iter(["x", "y", np.int64(3), "\ud800"]))
    assert (report.deleted, report.version, notes.version) == (3, written.version + 1, written.version + 1)
    assert notes.delete([]).version == report.version


@pytest.mark.parametrize("ids", [{"tenant": "a"}, b"kept", None, 7, ["kept", {"id": "a"}], [None], [1.5]])
def test_a_delete_of_anything_but_ids_is_an_error(notes, ids):
    notes.upsert([{"id": id, "text": "here"} for id in ("kept", "tenant")])
    with pytest.raises(InputError, match=r"\bids?\b"):
        notes.delete(ids)
    assert notes.get("kept")
    assert notes.get("tenant")


def test_a_write_s_warnings_are_logged(url, notes, monkeypatch, caplog):
    served = type(url.service.indexes["notes"])
    for method, given in (("upsert", [{"id": "warned", "text": "a"}]), ("delete", ["warned"])):
        write = getattr(served, method)
        monkeypatch.setattr(
            served, method, lambda *change, write=write: write(*change).but(warnings=("100% odd",))
        )
        caplog.clear()
        assert getattr(notes, method)(given).warnings == ("100% odd",)
        assert [(record.name, record.message) for record in caplog.records] == [("lateshard", "100% odd")]


def test_upsert_takes_what_a_local_index_takes(notes, tmp_path):
    documents = [
        Document("whole", "text \ud800", "title", {"serial": 2**64 + 1}),
        {"id": 12, "text": "dated", "day": datetime.date(2024, 3, 1), "size": np.float32("nan")},
        {"id": "blank", "text": " "},
    ]
    reference = lateshard.create(tmp_path / "reference", None)
    assert notes.upsert(documents).but(version=0) == reference.upsert(documents).but(version=0)
    assert [notes.get(id) for id in ("whole", 12)] == [reference.get(id) for id in ("whole", 12)]

    for wrong in ({"id": "a", "text": "not in a list"}, [{"text": "no id"}]):
        with pytest.raises(InputError):
            notes.upsert(wrong)
    with pytest.raises(InputError, match="list of ids"):
        notes.delete("whole")


def test_your_own_vectors_go_both_ways(tmp_path):
    vectors = np.random.default_rng(1).normal(size=(5, 4, 32)).astype(np.float32)
    local = lateshard.create(tmp_path / "own", None)
    with asgi_server([tmp_path / "own"], write_key=WRITE_KEY) as url:
        remote = lateshard.connect(url, write_key=WRITE_KEY)
        remote.upsert({"id": at, "vectors": each, "sparse": {at: 0.5}} for at, each in enumerate(vectors))
        local.refresh()
        for query in (
            {"vectors": vectors[3], "token_ids": np.arange(4)},
            {"sparse": {np.int64(3): np.float32(2)}},
        ):
            assert remote.search(**query) == local.search(**query)
            assert remote.search(**query)[0].id == "3"
        remote.close()


def test_a_body_over_the_server_s_limit_is_an_input_error(remote):
    with pytest.raises(InputError, match="limit"):
        remote.search("cat", filter={"id": "x" * (5 << 20)})


def test_the_index_must_be_named_only_if_there_are_several(url, folder):
    with pytest.raises(InputError, match="docs, notes"):
        lateshard.connect(url, api_key=API_KEY)
    with pytest.raises(NotFoundError, match="docs, notes"):
        lateshard.connect(url, "other", api_key=API_KEY)
    with asgi_server([folder / "notes"]) as alone, lateshard.connect(f"{alone}/") as index:
        assert index.name == "notes"


def test_keys_are_needed_and_never_shown(url, remote):
    attempts = [
        lambda: lateshard.connect(url, "docs"),
        lambda: lateshard.connect(url, "docs", api_key="secret"),
        lambda: lateshard.connect(url, "docs", api_key="secret\nline"),
        lambda: lateshard.connect(url.replace("//", "//me:secret@"), "docs"),
        lambda: remote.delete(["d1"]),
    ]
    for attempt in attempts:
        with pytest.raises(LateshardError, match="key") as raised:
            attempt()
        assert "secret" not in str(raised.value)
    assert remote.get("d1")
    assert API_KEY not in repr(remote)


def test_a_wrong_address_is_a_clear_error(url):
    with pytest.raises(InputError, match="http://"):
        lateshard.connect("s3://bucket/docs")
    with pytest.raises(LateshardError):
        lateshard.connect(f"{url}/elsewhere", api_key=API_KEY)
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        with pytest.raises(ClusterError, match="is running"):
            lateshard.connect(f"http://127.0.0.1:{unanswered.getsockname()[1]}")


def test_searching_loads_no_heavy_library(url):
    script = (
        "import sys, lateshard;"
        f"assert lateshard.connect({url!r}, 'docs', {API_KEY!r}).search('cat', filter={{'id': 'odd'}});"
        "print(*sys.modules)"
    )
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert not {"numpy", "pyarrow", "numba", "torch", "ray", "prefect", "fsspec"} & set(loaded.split())
