import asyncio
import http.client
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from lateshard import InputError
from lateshard.serving import launch, limits
from lateshard.serving.http.api_keys import API_KEY, ApiKeys
from lateshard.serving.http.routes import build_asgi
from lateshard.serving.options import ServeOptions
from tests.servers import asgi_server, eventually
from tests.serving.served import DOCUMENTS, SEARCH, WRITER, answer, client, refusal

QUERY = {"query": "search", "mode": "bm25"}
NEW = {"documents": [{"id": "new", "text": "zebra"}]}


def bearer(key):
    return {"authorization": f"Bearer {key}"}


def test_reads_and_writes_each_need_their_key(docs_copy):
    with asgi_server([docs_copy], "read-key", "write-key") as url, client(url) as http:
        for headers in (
            {},
            bearer(""),
            bearer("read-ke"),
            {"authorization": "read-key"},
            {"authorization": "Basic ="},
        ):
            headers = {name: value.strip() for name, value in headers.items()}
            assert refusal(http.post(SEARCH, json=QUERY, headers=headers))[:2] == (401, "AuthError")
        for path in ("/v1/indexes", f"{DOCUMENTS}/d0", "/metrics", "/v1/indexes/docs/dspy?query=a"):
            assert http.get(path).status_code == 401
            for key in ("read-key", "write-key"):
                assert http.get(path, headers=bearer(key)).status_code == 200
            assert http.get(path, auth=("anyone", "read-key")).status_code == 200
        for path in ("/", "/page/main.js", "/healthz", "/readyz", "/openapi.json"):
            assert http.get(path, headers={"host": "search.example"}).status_code == 200

        assert refusal(http.post(DOCUMENTS, json=NEW, headers=bearer("read-key")))[:2] == (403, "AuthError")
        assert http.delete(f"{DOCUMENTS}/d0", headers=bearer("read-key")).status_code == 403
        assert (
            http.post(f"{DOCUMENTS}/delete", json={"ids": ["d0"]}, headers=bearer("read-key")).status_code
            == 403
        )
        assert http.delete("/v1/indexes/docs%2Fdocuments/d0", headers=bearer("read-key")).status_code == 403
        assert answer(http.post(DOCUMENTS, json=NEW, headers=WRITER))["added"] == 1


def test_a_write_key_alone_leaves_reads_open(docs_copy):
    with asgi_server([docs_copy], write_key="write-key") as url, client(url) as http:
        assert http.post(SEARCH, json=QUERY, headers=bearer("anything")).status_code == 200
        assert http.post(DOCUMENTS, json=NEW).status_code == 401


def test_writes_are_off_without_a_write_key(reader):
    for response in (reader.post(DOCUMENTS, json=NEW, headers=WRITER), reader.delete(f"{DOCUMENTS}/d0")):
        status, _, message = refusal(response)
        assert status == 403
        assert "LATESHARD_WRITE_KEY" in message


def test_keys_differ_and_are_kept_only_as_digests():
    with pytest.raises(InputError, match="every reader could write"):
        ApiKeys.of("same", "same")
    keys = ApiKeys.of("read-key\n", "write-key")
    assert keys.grant(b"bearer read-key").id == "api-key"
    assert b"-key" not in pickle.dumps(keys)


@pytest.mark.parametrize(
    "host", ["evil.example", "localhost.evil.example:80", "127.0.0.1.evil.example", "[::2]", ""]
)
def test_a_rebound_name_gets_nothing(reader, host):
    for path in ("/", "/v1/indexes", "/metrics"):
        assert refusal(reader.get(path, headers={"host": host}))[:2] == (403, "AuthError")


@pytest.mark.parametrize("header", ["forwarded", "x-forwarded-for", "x-real-ip", "via"])
def test_without_a_key_a_proxy_on_this_machine_is_refused(reader, header):
    status, _, message = refusal(reader.get("/v1/indexes", headers={header: "192.0.2.1"}))
    assert status == 403
    assert API_KEY in message


@pytest.mark.parametrize("host", ["localhost", "LOCALHOST:8000", "127.0.0.1:1", "[::1]:8000"])
def test_loopback_names_are_answered(reader, host):
    assert reader.get("/v1/indexes", headers={"host": host}).status_code == 200


def test_without_a_key_a_remote_client_is_refused_whatever_host_it_names(reader):
    """As when a Serve config file opens the proxy's port. The client's address is made up: no socket is used."""

    async def status(path):
        app = build_asgi(reader.service, ApiKeys.of(None, None))
        async with httpx.AsyncClient(transport=httpx.ASGITransport(app, client=("192.0.2.1", 1))) as remote:
            return (await remote.get(f"http://localhost{path}")).status_code

    assert asyncio.run(status("/v1/indexes")) == 403
    assert asyncio.run(status("/readyz")) == 200


def test_another_sites_page_can_neither_read_nor_write(docs_copy):
    others = [{"origin": "https://evil.example"}, {"origin": "null"}, {"origin": "http://127.0.0.1:1"}]
    others += [{"sec-fetch-site": "cross-site"}, {"sec-fetch-site": "same-site"}]
    with asgi_server([docs_copy], write_key="write-key") as url, client(url, headers=WRITER) as http:
        for headers in others:
            for method, path in (("GET", "/v1/indexes"), ("POST", DOCUMENTS), ("OPTIONS", SEARCH)):
                response = http.request(method, path, json=NEW, headers=headers)
                assert response.status_code == 403
                assert "access-control-allow-origin" not in response.headers
        assert http.post(SEARCH, content="{}", headers={"content-type": "text/plain"}).status_code == 415
        assert http.post(SEARCH, json=QUERY, headers={"origin": url}).status_code == 200
        behind_proxy = {"origin": "https://search.example", "sec-fetch-site": "same-origin"}
        assert http.post(SEARCH, json=QUERY, headers=behind_proxy).status_code == 200

        page = http.get("/", headers={"sec-fetch-site": "cross-site"})
        assert page.headers["content-type"].startswith("text/html")
        assert "frame-ancestors 'none'" in page.headers["content-security-policy"]
        assert "unsafe" not in page.headers["content-security-policy"]


def begin_post(reader, **headers):
    connection = http.client.HTTPConnection("127.0.0.1", reader.base_url.port, timeout=120)
    connection.putrequest("POST", SEARCH)
    for name, value in {"content_type": "application/json", **headers}.items():
        connection.putheader(name.replace("_", "-"), value)
    connection.endheaders()
    return connection


def test_a_large_or_stalled_body_is_refused_before_its_end(reader, monkeypatch):
    announced = begin_post(reader, content_length=limits.MAX_BODY_BYTES + 1)
    streamed = begin_post(reader, transfer_encoding="chunked")
    streamed.send(b"%x\r\n%s\r\n" % (limits.MAX_BODY_BYTES + 1, b" " * (limits.MAX_BODY_BYTES + 1)))
    assert announced.getresponse().status == streamed.getresponse().status == 413
    monkeypatch.setattr(limits, "BODY_SECONDS", 0.01)
    assert begin_post(reader, content_length=10).getresponse().status == 408
    assert reader.service.requests == 0


def test_a_full_queue_refuses_at_once_and_probes_still_answer(reader, monkeypatch):
    loaded, release = reader.service.indexes["docs"].loaded, threading.Event()
    find = loaded.find
    monkeypatch.setattr(loaded, "find", lambda *given: release.wait(120) and find(*given))
    monkeypatch.setattr(limits, "MAX_REQUESTS", 4)
    with ThreadPoolExecutor(4) as pool:
        waiting = [pool.submit(reader.post, SEARCH, json=QUERY) for _ in range(4)]
        eventually(lambda: reader.service.requests == 4)
        extra = reader.post(SEARCH, json=QUERY)
        probes = [reader.get(path).status_code for path in ("/healthz", "/readyz", "/metrics")]
        release.set()
    assert refusal(extra)[:2] == (503, "BusyError")
    assert extra.headers["retry-after"]
    assert probes == [200] * 3
    assert [each.result().status_code for each in waiting] == [200] * 4


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "192.0.2.1", "search.example"])
def test_another_address_needs_a_key(docs_index, monkeypatch, host):
    monkeypatch.delenv(API_KEY, raising=False)
    for name in ("bind", "connect"):
        monkeypatch.setattr(launch, name, lambda *_, **__: pytest.fail("It went on to start."))
    with pytest.raises(InputError, match=API_KEY):
        launch.serve_until_stopped(ServeOptions(indexes=(str(docs_index),)), host, 0, None, print)
