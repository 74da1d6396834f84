import base64
import json
import os
import time
from datetime import date, timedelta

import jwt
import pytest

import lateshard
from lateshard.serving.http.access_log import AccessLog
from lateshard.serving.http.api_keys import ApiKeys
from lateshard.serving.tokens import TOKEN_SECRET
from tests.servers import asgi_server, eventually
from tests.serving import tenants
from tests.serving.served import answer, client, refusal
from tests.serving.tenants import INDEX, SECRET, bearer, document, token_of

CLAIMS = {"indexes": ["docs"], "filter": {"tenant": "alpha"}, "exp": 2**33}


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    path = tmp_path_factory.mktemp("tokens") / "docs"
    tenants.make_index(path)
    return path


@pytest.fixture(scope="module")
def http(path):
    with asgi_server(path, secret=SECRET) as url, client(url) as http:
        yield http


def signed(claims, secret=SECRET):
    return jwt.encode(claims, jwt.Key.from_secret(secret))


def altered(token, **changes):
    head, _, signature = token.split(".")
    claims = jwt.decode(token, options={"verify_signature": False}) | changes
    return f"{head}.{base64.urlsafe_b64encode(json.dumps(claims).encode()).decode().rstrip('=')}.{signature}"


def without(name):
    return {key: value for key, value in CLAIMS.items() if key != name}


BAD = {
    "expired": (signed(CLAIMS | {"exp": 1}), "expired"),
    "altered": (altered(token_of("alpha"), filter=None), "not valid"),
    "unsigned": (jwt.encode(CLAIMS, None, "none"), "not valid"),
    "cut": (token_of("alpha").rpartition(".")[0] + ".", "not valid"),
    "another secret": (signed(CLAIMS, SECRET[::-1]), "not valid"),
    "no expiry": (signed(without("exp")), "`exp`"),
    "no end": (signed(CLAIMS | {"exp": float("nan")}), "`exp`"),
    "not yet": (signed(CLAIMS | {"nbf": 2**32}), "not valid"),
    "misspelt filter": (signed(without("filter") | {"filters": {"tenant": "a"}}), "`filter`"),
    "empty filter": (signed(CLAIMS | {"filter": {}}), "empty"),
    "the secret": (SECRET, "missing or wrong"),
    "noise": ("a.b.c", "not valid"),
    "none": ("-", "missing or wrong"),
}


@pytest.mark.parametrize("kind", BAD)
def test_a_bad_token_is_refused_with_the_cause(http, kind):
    token, cause = BAD[kind]
    for method, route in (("GET", INDEX), ("POST", "/mcp"), ("DELETE", f"{INDEX}/documents/alpha-1")):
        status, error, message = refusal(http.request(method, route, headers=bearer(token)))
        assert (status, error) == (401, "AuthError") and cause in message


def test_a_secret_alone_closes_the_server(http):
    assert refusal(http.get(INDEX))[0] == 401


def test_any_library_can_make_a_token_and_it_only_reads_by_default(http):
    headers = bearer(signed(CLAIMS))
    assert answer(http.get(INDEX, headers=headers))["documents"] == 31
    assert refusal(http.delete(f"{INDEX}/documents/alpha-1", headers=headers))[0] == 403


def test_a_token_that_was_taken_before_is_refused_once_it_expires(monkeypatch):
    keys, header = ApiKeys.of(None, None, SECRET), f"Bearer {token_of('alpha', expires='15m')}".encode()
    now = time.time()
    monkeypatch.setattr(time, "time", lambda: now + 899)
    assert keys.grant(header).may_write
    monkeypatch.setattr(time, "time", lambda: now + 902)
    with pytest.raises(lateshard.InputError, match="expired"):
        keys.grant(header)


def test_a_token_with_no_filter_has_its_whole_index(http):
    headers = bearer(lateshard.token(["docs", "other"], expires=timedelta(hours=1), secret=SECRET))
    assert answer(http.get(INDEX, headers=headers))["deleted_documents"] == 2
    assert answer(http.get(f"{INDEX}/status", headers=headers))["runs"] == []
    assert refusal(http.get("/metrics", headers=headers))[0] == 403


def test_a_filter_may_hold_python_s_values():
    token = lateshard.token("docs", {"day": {"$gte": date(2024, 1, 31)}}, secret=SECRET)
    assert jwt.decode(token, jwt.Key.from_secret(SECRET), ["HS256"])["filter"] == {
        "day": {"$gte": "2024-01-31"}
    }


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"secret": ""}, TOKEN_SECRET),
        ({"secret": "short"}, "at least 32"),
        ({"filter": ""}, "not JSON"),
        ({"filter": "{}"}, "empty"),
        ({"filter": {"$and": [{"$or": [{}, {"a": 1}]}]}}, "empty"),
        ({"filter": '{"a": 1, "a": 2}'}, "twice"),
        ({"filter": {"id": {"$in": [*map(str, range(9000))]}}}, "32 KiB"),
        ({"expires": "30"}, "period"),
        ({"index": "s3://bucket/docs"}, "last part"),
        ({"index": []}, "`indexes`"),
    ],
)
def test_a_token_that_could_only_be_a_mistake_is_not_made(arguments, cause):
    with pytest.raises(lateshard.InputError, match=cause):
        lateshard.token(**{"index": "docs", "secret": SECRET, **arguments})


def test_a_key_may_not_be_the_secret():
    with pytest.raises(lateshard.InputError, match="equals a key"):
        ApiKeys.of(SECRET, None, SECRET)


def test_the_access_log_has_keys_routes_and_statuses_and_no_text(path, tmp_path):
    file, token = tmp_path / "access.log", token_of("alpha", id='app\n"one"')
    with (
        file.open("ab") as stream,
        asgi_server(path, "read-key", secret=SECRET, access_log=AccessLog(stream.fileno())) as url,
        client(url, headers=bearer(token)) as http,
    ):
        http.post(f"{INDEX}/search", json={"query": "private"})
        http.get(f"{INDEX}/dspy", params={"query": "private"}, headers=bearer("read-key"))
        http.get(f"{INDEX}/documents/private/id")
        http.post(f"{INDEX}/documents", json={"documents": [document("omega", 1)]})
        http.get(INDEX, headers=bearer("private"))
        eventually(lambda: file.read_text().count("\n") == 5)
    lines = [json.loads(line) for line in file.read_text().splitlines()]
    assert [(line["key"], line["route"], line["status"]) for line in lines] == [
        ('app\n"one"', f"POST {INDEX}/search", 200),
        ("api-key", f"GET {INDEX}/dspy", 200),
        ('app\n"one"', f"GET {INDEX}/documents/{{id}}", 404),
        ('app\n"one"', f"POST {INDEX}/documents", 403),
        (None, f"GET {INDEX}", 401),
    ]


def test_a_log_that_nobody_reads_holds_up_no_request(path):
    reading, writing = os.pipe()
    log = AccessLog(writing)
    for _ in range(5000):
        log.add(0, None, "GET", "/", 200)
    with asgi_server(path, access_log=log) as url, client(url) as http:
        assert os.read(reading, 1) == b"{"
        assert all(http.get(INDEX).is_success for _ in range(20))
    os.close(reading)
    log.close()
