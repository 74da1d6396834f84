"""What a request can make a replica hold or do is bounded, and no client's pace is another's problem."""

import asyncio
import socket
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from starlette.responses import Response

import lateshard
from lateshard.indexing.search.hit_reader import HitReader
from lateshard.serving import limits
from lateshard.serving.proxy import BoundedReplies
from tests.indexes import sentence
from tests.partitions import NearPartitions
from tests.servers import asgi_server, eventually
from tests.serving.crowds import PLAIN, ask, connect, make_heavy_index, megabytes, outcome
from tests.serving.served import DOCUMENTS, SEARCH, WRITER, answer, client, refusal

WRONG_ITEMS = [""] * 50_000
WRONG_FIELDS = dict.fromkeys(map(str, range(50_000)), "")


@pytest.fixture(scope="module")
def heavy(tmp_path_factory):
    return make_heavy_index(tmp_path_factory.mktemp("heavy") / "docs")


@pytest.mark.parametrize("partitions", [1, 2])
def test_a_reply_over_the_limit_is_refused_before_it_is_read(heavy, monkeypatch, partitions):
    near = NearPartitions(heavy, partitions) if partitions > 1 else None
    with asgi_server([heavy], partitions=near) as url, client(url) as http:
        assert (
            answer(http.post(SEARCH, json=megabytes(3)))
            == lateshard.open(heavy).search(**megabytes(3)).to_json()
        )
        monkeypatch.setattr(HitReader, "read", lambda *_: pytest.fail("The hits were read."))
        status, _, message = refusal(http.post(SEARCH, json=megabytes(500)))
        assert status == 400
        assert "about 477 MiB, over the limit of 64 MiB" in message

        assert len(answer(http.get(f"{DOCUMENTS}/big"))["metadata"]["blob"]) == 500_000
        monkeypatch.setattr(limits, "MAX_REPLY_BYTES", 400_000)
        assert "over the limit" in refusal(http.get(f"{DOCUMENTS}/big"))[2]


def test_dspy_s_replies_have_no_metadata_to_count(heavy, monkeypatch):
    monkeypatch.setattr(limits, "MAX_REPLY_BYTES", 400_000)
    with asgi_server([heavy]) as url, client(url) as http:
        assert http.post(SEARCH, json={"query": "zebra"}).status_code == 400
        assert answer(http.get("/v1/indexes/docs/dspy?query=zebra"))["topk"][0]["pid"] == "big"


def test_titles_and_their_escapes_count(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_REPLY_BYTES", 100_000)
    titles = {"plain": "t" * 30_000, "long": "t" * 120_000, "escaped": "\x01" * 30_000}
    documents = [{"id": id, "title": title, "text": id} for id, title in titles.items()]
    lateshard.create(tmp_path / "docs", None).upsert(documents)
    with asgi_server([tmp_path / "docs"]) as url, client(url) as http:
        assert [http.post(SEARCH, json={"query": id}).status_code for id in titles] == [200, 400, 400]


@pytest.mark.parametrize("option", ["explain", "heat_map"])
def test_explanations_count_before_they_are_worked_out(reader, monkeypatch, option):
    asked = {"query": sentence(1, 60), "k": 100, "per": "chunk"}
    size = len(reader.post(SEARCH, json=asked | {option: True}).content)
    monkeypatch.setattr(limits, "MAX_REPLY_BYTES", 2 * size)
    assert answer(reader.post(SEARCH, json=asked | {option: True}))
    monkeypatch.setattr(limits, "MAX_REPLY_BYTES", size // 2)
    assert answer(reader.post(SEARCH, json=asked))
    monkeypatch.setattr(HitReader, "read", lambda *_: pytest.fail("The hits were read."))
    assert "over the limit" in refusal(reader.post(SEARCH, json=asked | {option: True}))[2]


def test_unread_replies_count_and_leave_room_for_smaller_ones(heavy, monkeypatch):
    monkeypatch.setattr(limits, "REPLIES_BYTES", 36_000_000)
    monkeypatch.setattr(limits, "SEND_SECONDS", 3600)
    monkeypatch.setattr(limits, "MAX_WAITING_FOR_ROOM", 1)
    with asgi_server([heavy]) as url, client(url) as http, ThreadPoolExecutor(1) as pool:
        replies = url.service.replies
        with ask(url, megabytes(10)), ask(url, megabytes(10)):
            eventually(lambda: replies.held > 20_000_000)
            waiting = pool.submit(http.post, SEARCH, json=megabytes(10))
            eventually(lambda: replies.waiting)
            assert refusal(http.post(SEARCH, json=megabytes(10)))[:2] == (503, "BusyError")
            assert answer(http.post(SEARCH, json=megabytes(3)))["hits"]
            assert answer(http.post(SEARCH, json=PLAIN))["hits"]
        assert len(answer(waiting.result())["hits"]) == 20
        eventually(lambda: replies.held == url.service.requests == 0)


def test_a_client_that_stops_reading_is_cut_off(heavy, monkeypatch):
    monkeypatch.setattr(limits, "SEND_SECONDS", 0.2)
    with asgi_server([heavy]) as url, ask(url, megabytes(20)) as connection:
        connection.recv(1, socket.MSG_PEEK)
        eventually(lambda: url.service.replies.held == url.service.requests == 0)
        assert outcome(connection) == "cut off"


def test_the_proxy_bounds_unread_replies_too(monkeypatch):
    monkeypatch.setattr(limits, "REPLIES_BYTES", 3 << 20)
    monkeypatch.setattr(limits, "SEND_SECONDS", 0.05)
    proxy = BoundedReplies(Response(bytes(1 << 20)))

    async def status():
        statuses = []

        async def send(message):
            statuses.append(message.get("status"))
            if message.get("more_body"):
                await asyncio.Event().wait()

        await proxy({"type": "http"}, None, send)
        return statuses[0]

    async def crowd():
        return [*await asyncio.gather(status(), status(), status()), await status()]

    assert asyncio.run(crowd()) == [200, 200, 503, 200]


def test_half_sent_bodies_take_no_place_in_the_queue(heavy, monkeypatch):
    monkeypatch.setattr(limits, "MAX_REQUESTS", 4)
    with asgi_server([heavy]) as url, client(url) as http:
        with ExitStack() as stack:
            for _ in range(140):
                stack.enter_context(ask(url, PLAIN, unsent=20))
            eventually(lambda: url.service.requests == 140)
            assert answer(http.post(SEARCH, json=PLAIN))["hits"]
        eventually(lambda: url.service.requests == 0)


def test_bodies_count_as_they_arrive_and_readers_cannot_shut_out_writers(docs_copy, monkeypatch):
    monkeypatch.setattr(limits, "BODIES_BYTES", 3_000_000)
    large = PLAIN | {"filter": {"id": "x" * 450_000}}
    with asgi_server([docs_copy], write_key="write-key") as url, client(url, headers=WRITER) as http:
        with ask(url, large, unsent=1), ask(url, large, unsent=1):
            eventually(lambda: url.service.bodies.held > 1_800_000)
            # Few bytes of JSON may be many of objects.
            for body in (large, PLAIN | {"filter": {"id": {"$in": [[]] * 10_000}}}):
                assert refusal(http.post(SEARCH, json=body))[:2] == (503, "BusyError")
            assert answer(http.post(SEARCH, json=PLAIN))["hits"]
            document = {"id": "new", "text": "a", "blob": "x" * 450_000}
            assert answer(http.post(DOCUMENTS, json={"documents": [document]}))["added"] == 1
        eventually(lambda: url.service.bodies.held == 0)


@pytest.mark.parametrize(
    ("path", "body"),
    [
        (SEARCH, WRONG_FIELDS),
        (SEARCH, {"sparse": WRONG_FIELDS}),
        (SEARCH, {"weights": WRONG_FIELDS}),
        (SEARCH, {"must": WRONG_ITEMS}),
        (SEARCH, {"vectors": [WRONG_ITEMS]}),
        ("/v1/indexes/docs/dspy", {"must": WRONG_ITEMS}),
        ("/v2/rerank", {"documents": [], "rank_fields": WRONG_ITEMS}),
    ],
)
def test_a_body_with_many_faults_costs_no_error_for_each(reader, path, body):
    tracemalloc.start()
    response = reader.post(path, json={"query": "a", **body})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert response.status_code == 400
    assert len(response.content) < 1000
    assert peak < 24 << 20


def test_a_head_must_arrive_in_time(reader, monkeypatch):
    url = str(reader.base_url)
    with ask(url, PLAIN) as used:
        assert outcome(used) == 200
        monkeypatch.setattr(limits, "KEEP_ALIVE_SECONDS", 0.05)
        used.sendall(b"POST /v1/ind")
        with connect(url) as silent:
            assert outcome(silent) == outcome(used) == "cut off"


def test_a_head_has_a_limit(reader):
    with connect(str(reader.base_url)) as connection, pytest.raises(ConnectionError):
        connection.sendall(b"GET /healthz HTTP/1.1\r\nlong: " + b"x" * (64 << 20))


@pytest.mark.parametrize("stage", ["find", "encode_queries", "upsert"])
def test_the_waiting_work_of_clients_that_left_is_dropped(docs_copy, monkeypatch, stage):
    with asgi_server([docs_copy], write_key="write-key") as url, client(url, headers=WRITER) as http:
        index, calls, release = url.service.indexes["docs"], [], threading.Event()
        owner, path, body, threads, count = {
            "find": (index.loaded, SEARCH, PLAIN, 2, 40),
            "encode_queries": (index.loaded.models.maxsim, SEARCH, {"query": "a"}, 1, 40),
            "upsert": (type(index), DOCUMENTS, {"documents": [{"id": "new", "text": "a"}]}, 1, 10),
        }[stage]
        work = getattr(owner, stage)
        monkeypatch.setattr(
            owner, stage, lambda *given: calls.append(given) or (release.wait(120) and work(*given))
        )
        with ExitStack() as stack:
            for number in range(count):
                stack.enter_context(ask(url, body, path, headers="authorization: Bearer write-key\r\n"))
                eventually(lambda number=number: len(calls) >= min(number + 1, threads))
            eventually(lambda: url.service.requests == count)
        eventually(lambda: url.service.requests == 0)
        release.set()
        answer(http.post(path, json=body))
        assert len(calls) == threads + 1


def test_a_rerank_stops_between_batches_when_its_client_leaves(reader, monkeypatch):
    encoder, batches, left = reader.service.indexes["docs"].loaded.models.maxsim, [], threading.Event()
    encode = encoder.encode_documents

    def watched(passages):
        for batch in encode(passages):
            batches.append(len(batch.rows))
            left.wait(120)
            yield batch

    monkeypatch.setattr(encoder, "encode_documents", watched)
    with ask(str(reader.base_url), {"query": "a", "documents": [sentence(1, 50)] * 500}, "/v2/rerank"):
        eventually(lambda: batches)
    eventually(lambda: reader.service.requests == 0)
    left.set()
    answer(reader.post("/v2/rerank", json={"query": "a", "documents": ["a"]}))
    assert batches[1:] == [1]
