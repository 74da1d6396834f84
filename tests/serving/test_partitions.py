import random

import pytest

import lateshard
from lateshard.indexing.storage.manifest import FileRef, ShardRef
from lateshard.indexing.storage.store import Store
from lateshard.serving.engine import partition
from lateshard.serving.engine.partition import Partition, place
from tests.indexes import sentence
from tests.partitions import NearPartitions
from tests.servers import asgi_server, eventually
from tests.serving.served import (
    DOCUMENTS,
    MODES,
    SEARCH,
    TWIN,
    WRITER,
    answer,
    client,
    publish_damaged,
    refusal,
)


@pytest.mark.parametrize("count", [2, 3, 7])
def test_partitions_give_the_hits_of_one_process(docs_index, count):
    index = lateshard.open(docs_index)
    searches = [
        (sentence(5), {}),
        (TWIN, {"k": 3}),
        (sentence(27, 400)[-200:], {"k": 200, "per": "chunk"}),
        (sentence(47, 400)[:200], {"k": 200}),
        (sentence(70), {"explain": True, "heat_map": True, "filter": {"year": {"$gt": 2003}}}),
        (TWIN, {"filter": {"only2": True}}),
        (TWIN, {"filter": {"id": {"$in": []}}}),
        (sentence(9), {"must": ["search"]}),
    ]
    with asgi_server([docs_index], partitions=NearPartitions(docs_index, count)) as url, client(url) as http:
        for query, options in searches:
            for mode in MODES:
                asked = {"query": query, "mode": mode, "exact": True, **options}
                assert answer(http.post(SEARCH, json=asked)) == index.search(**asked).to_json(), asked
        assert "colour" in refusal(http.post(SEARCH, json={"query": "a", "filter": {"colour": 1}}))[2]
        assert answer(http.get(f"{DOCUMENTS}/d100"))["text"] == sentence(100)
        assert http.get(f"{DOCUMENTS}/d40").status_code == 404
        assert not any(shard.loaded for shard in url.service.indexes["docs"].loaded.catalog.shards)


@pytest.mark.parametrize("mode", MODES)
def test_each_partition_is_asked_once_unless_hits_are_large(docs_index, mode, monkeypatch):
    partitions, asked = NearPartitions(docs_index, 2), {"query": sentence(5), "mode": mode, "exact": True}
    expected = lateshard.open(docs_index).search(**asked).to_json()
    with asgi_server([docs_index], partitions=partitions) as url, client(url) as http:
        assert answer(http.post(SEARCH, json=asked)) == expected
        assert [call for call in partitions.asked if call[0] not in ("load", "hold")] == [
            ("collect", 0),
            ("collect", 1),
        ]
        monkeypatch.setattr(partition, "EAGER_BYTES", 0)
        assert answer(http.post(SEARCH, json=asked)) == expected
        assert "hits" in dict(partitions.asked)


def test_a_lost_partition_is_an_error_and_the_server_is_not_ready(docs_index):
    partitions = NearPartitions(docs_index, 2)
    with asgi_server([docs_index], partitions=partitions) as url, client(url) as http:
        partitions.lost = {1}
        assert refusal(http.post(SEARCH, json={"query": "a"}))[:2] == (503, "ClusterError")
        eventually(lambda: http.get("/readyz").status_code == 503)
        assert http.get("/healthz").status_code == 200
        partitions.all[1], partitions.lost = Partition([Store(docs_index)], 1, 2, False), set()
        eventually(lambda: http.get("/readyz").status_code == 200)
        assert answer(http.post(SEARCH, json={"query": sentence(5)}))["hits"][0]["id"] == "d5"


def test_partitions_move_to_a_version_together_or_not_at_all(tmp_path, caplog):
    path, asked = tmp_path / "docs", {"query": "zebra"}
    lateshard.create(path, model=None)
    with (
        asgi_server([path], write_key="write-key", partitions=NearPartitions(path, 2)) as url,
        client(url, headers=WRITER) as http,
    ):
        assert answer(http.post(SEARCH, json=asked))["hits"] == []
        for number in range(6):
            answer(http.post(DOCUMENTS, json={"documents": [{"id": str(number), "text": "zebra"}]}))
            if number == 4:
                answer(http.delete(f"{DOCUMENTS}/0"))
            before = answer(http.post(SEARCH, json=asked))
            assert before == lateshard.open(path).search(**asked).to_json()
        publish_damaged(path, [{"id": "new", "text": "zebra"}])
        eventually(lambda: "is damaged" in caplog.text)
        assert answer(http.post(SEARCH, json=asked)) == before


def test_placement_is_even_and_moves_few_shards():
    chooser = random.Random(1)

    def shard(size):
        file = FileRef(key="k", size=size, checksum="")
        return ShardRef(name=chooser.randbytes(8).hex(), files={"maxsim": file}, documents=1, chunks=1)

    assert sorted(place([shard(100) for _ in range(4)], 4)) == [0, 1, 2, 3]
    shards = [shard(chooser.randint(800, 1200)) for _ in range(200)]
    before = place(shards, 4)
    assert max(map(before.count, range(4))) <= 60
    after = place([*shards[1:], shard(1000), shard(5)], 4)
    assert sum(old != new for old, new in zip(before[1:], after, strict=False)) <= 4
