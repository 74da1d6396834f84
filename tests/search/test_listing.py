"""Counting, listing, facets, and writes by a filter, against plain Python and through each interface."""

import json
import random
from collections import Counter
from contextlib import ExitStack

import pytest

import lateshard
from lateshard import InputError
from lateshard.indexing.search import listing
from tests import indexes
from tests.formats.files import Folder, pdf
from tests.partitions import NearPartitions
from tests.servers import asgi_server
from tests.writing.site import Site, before, counts, own_documents, texts

VALUES = [
    "a",
    "b",
    "007",
    7,
    2.5,
    -3,
    2**64 + 1,
    -(2**70) - 1,
    "01/02/2024",
    "2024-03-01",
    "x" * 300,
    "猫\ud800",
    False,
]


def records(count, seed=0):
    rng = random.Random(seed)
    topics = (
        [{}, {"Topic": None}, {"topic": rng.choice(VALUES)}, {"topic": rng.sample(VALUES[3:], 3)}]
        for _ in range(count)
    )
    return [
        {
            "id": f"d{at}",
            "text": indexes.sentence(at),
            "metadata": {"tenant": "abc"[at % 3], **rng.choice(topic)},
        }
        for at, topic in enumerate(topics)
    ]


@pytest.fixture(params=["local", "remote", "partitions"])
def index(request, tmp_path, monkeypatch):
    monkeypatch.setattr(listing, "BATCH_DOCUMENTS", 7)
    local = lateshard.create(tmp_path / "docs", model=None)
    for first in range(0, 120, 40):
        local.upsert(records(120)[first : first + 40])
    local.delete(["d0", "d50"])
    with ExitStack() as stack:
        if request.param != "local":
            near = NearPartitions(tmp_path / "docs", 2) if request.param == "partitions" else None
            url = stack.enter_context(
                asgi_server([tmp_path / "docs"], write_key="write-key", partitions=near)
            )
            local = stack.enter_context(lateshard.connect(url, write_key="write-key"))
        yield local


HELD = {each["id"]: each["metadata"] for each in records(120) if each["id"] not in ("d0", "d50")}


def test_counts_lists_and_facets_agree_with_plain_python(index):
    for filter in (None, {"tenant": "b"}):
        held = {id: fields for id, fields in HELD.items() if not filter or fields["tenant"] == "b"}
        assert index.count(filter) == len(held)
        assert sorted((each.id, each.metadata) for each in index.documents(filter)) == sorted(held.items())
        topics = [fields["topic"] for fields in held.values() if "topic" in fields]
        found = index.facets("Topic", filter)
        assert found == Counter(each for own in topics for each in (own if isinstance(own, list) else [own]))
        assert [*found.values()] == sorted(found.values(), reverse=True)
        assert index.facets("topic", filter, limit=3) == dict([*found.items()][:3])
    for wrong in (lambda: index.facets("colour"), lambda: index.documents({"colour": 1})):
        with pytest.raises(InputError, match="No document has the field 'colour'"):
            wrong()


def test_a_listing_stays_on_its_version_and_a_filter_writes_one(index):
    listed, version = index.documents(), index.version
    first = next(listed)
    deleted = index.delete(filter={"tenant": "a"})
    updated = index.update_metadata(filter={"tenant": "b"}, set={"groups": ["hr"]}, unset=["TOPIC"])
    assert sorted([first.id, *(each.id for each in listed)]) == sorted(HELD)
    assert (deleted.version, deleted.deleted) == (version + 1, 39)
    assert (updated.version, updated.updated, updated.chunks_encoded) == (version + 2, 40, 0)
    assert index.facets("tenant") == {"b": 40, "c": 39} and index.count({"groups": "hr"}) == 40
    assert index.get("d1").metadata == {"tenant": "b", "groups": ["hr"]}
    again = index.update_metadata(["d1", "gone"], set={"groups": ["hr"]})
    assert (again.version, counts(again)) == (version + 2, (0, 0, 0, 1))
    for arguments in ({}, {"filter": {}}, {"ids": ["d1"], "filter": {"tenant": "b"}}):
        with pytest.raises(InputError, match=r"either ids or a filter|is empty"):
            index.delete(**arguments)


@pytest.mark.parametrize("kind", ["text", "vectors"])
def test_new_metadata_changes_no_score(tmp_path, model, kind):
    documents = indexes.corpus(30, 80) if kind == "text" else own_documents(30)
    index = lateshard.create(tmp_path, model if kind == "text" else None)
    index.upsert(documents)
    query = {"query": "cat dog"} if kind == "text" else {"vectors": documents[0]["vectors"]}

    def scores():
        return {
            (hit.id, hit.start): hit.score for hit in index.search(**query, k=999, per="chunk", exact=True)
        }

    old = scores()
    for some in (documents[::2], documents):
        index.update_metadata([each["id"] for each in some], set={"seen": len(some)})
        assert scores() == old
    assert index.verify().ok and index.upsert(documents).updated == 30


def test_an_updated_document_stays_tied_to_its_source(tmp_path):
    site = Site(tmp_path)
    held = site.build(texts(20))
    site.open().update_metadata(["d0", "d1"], set={"draft": True})
    del held["d0"]
    # An update that lands while a sync runs has the last word, as an upsert has.
    racing = before("publish", lambda: site.open().update_metadata(["d2"], set={"draft": True}))
    assert counts(site.run("sync", held | {"d2": "new"}, racing)) == (0, 1, 1, 18)
    assert [each.id for each in site.open().documents({"draft": True})] == ["d2"]


def test_an_export_builds_an_equal_index(tmp_path):
    folder = Folder(tmp_path)
    odd = {"id": "odd", "text": "\ud800\n", "metadata": {"id": 1, "metadata": {"text": 2**70}, "n": None}}
    files = {
        "a.pdf": pdf("One", "Walrus"),
        "a.html": "<h1 id=x>T</h1>Walrus",
        "a.md": "# M\nWalrus",
        "a.py": "walrus",
    }
    index = folder.build(files | {"a.jsonl": json.dumps(odd)})
    assert index.export(tmp_path / "all.jsonl.gz") == 5
    indexes.run("build", tmp_path / "copy", tmp_path / "all.jsonl.gz", model="none")
    copy = lateshard.open(tmp_path / "copy")
    assert [*copy.documents()] == [*index.documents()] and copy.search("walrus") == index.search("walrus")
    assert counts(indexes.run("sync", folder.url, tmp_path / "all.jsonl.gz")) == (0, 0, 0, 5)

    index.export(edited := tmp_path / "one.jsonl", {"id": "a.pdf"})
    edited.write_text(edited.read_text().replace("Walrus", ""))
    with pytest.raises(InputError, match="line 1: its outline does not fit"):
        indexes.run("upsert", folder.url, edited)
