"""Whatever would narrow a search either applies or is refused by name."""

import pytest

from tests.partitions import NearPartitions
from tests.servers import asgi_server
from tests.serving.served import DOCUMENTS, SEARCH, answer, client, refusal

DSPY = "/v1/indexes/docs/dspy"
QUERY = {"query": "search", "k": 100}
RERANK = {"query": "search", "documents": ["a"]}
FIRST, SECOND = '{"id": {"$in": ["d3", "d4"]}}', '{"id": {"$in": ["d4", "d5"]}}'


@pytest.mark.parametrize("partitions", [1, 2])
def test_dspy_applies_a_filter_from_the_body_the_address_or_both(docs_index, partitions):
    def found(response):
        return {passage["pid"] for passage in answer(response)["topk"]}

    near = NearPartitions(docs_index, partitions) if partitions > 1 else None
    with asgi_server([docs_index], partitions=near) as url, client(url) as http:
        assert found(http.get(DSPY, params=QUERY | {"filter": FIRST})) == {"d3", "d4"}
        assert found(http.post(DSPY, json=QUERY | {"filter": {"id": "d3"}})) == {"d3"}
        assert found(http.post(DSPY, params={"filter": FIRST}, json=QUERY | {"filter": None})) == {"d3", "d4"}
        assert found(http.post(DSPY, params={"filter": FIRST}, json=QUERY | {"filter": SECOND})) == {"d4"}

        both = {hit["id"] for hit in answer(http.post(SEARCH, json=QUERY | {"must": ["ba", "ko"]}))["hits"]}
        assert both < found(http.get(DSPY, params=QUERY | {"must": "ko"}))
        assert found(http.get(DSPY, params=QUERY | {"must": ["ba", "ko"]})) == both
        assert found(http.post(DSPY, params={"must": "ba"}, json=QUERY | {"must": "ko"})) == both


@pytest.mark.parametrize(
    ("method", "path", "parameters", "body", "named"),
    [
        ("POST", SEARCH, {"filter": FIRST}, QUERY, "'filter'"),
        ("POST", SEARCH, {"tenant": ""}, QUERY, "'tenant'"),
        ("POST", DSPY, {}, QUERY | {"filters": FIRST}, "filters"),
        ("POST", DSPY, {"where": FIRST}, QUERY, "'where'"),
        ("POST", DSPY, {"filter": [FIRST, SECOND]}, QUERY, "'filter' is repeated"),
        ("GET", DSPY, QUERY | {"filter": [FIRST, SECOND]}, None, "'filter' is repeated"),
        ("GET", DSPY, QUERY | {"filter[year]": 2000}, None, "filter[year]"),
        ("GET", DSPY, QUERY | {"filter": ""}, None, "filter is not JSON"),
        ("GET", DSPY, QUERY | {"filter": '{"id": "d3", "id": "d4"}'}, None, "'id' twice"),
        ("GET", DSPY, QUERY | {"must": ""}, None, "must"),
        ("GET", DSPY, QUERY, {"filter": FIRST}, "filter"),
        ("GET", f"{DOCUMENTS}/d0", {"filter": FIRST}, None, "'filter'"),
        ("GET", f"{DOCUMENTS}/d0", {}, {"filter": FIRST}, "filter"),
        ("GET", "/v1/indexes/docs", {"version": 1}, None, "'version'"),
        ("POST", "/v1/rerank", {}, RERANK | {"filter": FIRST}, "filter"),
        ("POST", "/v2/rerank", {}, RERANK | {"top_k": 1}, "top_k"),
        ("POST", "/v2/rerank", {"top_n": 1}, RERANK, "'top_n'"),
    ],
)
def test_what_a_route_would_ignore_is_refused_by_name(reader, method, path, parameters, body, named):
    status, kind, message = refusal(reader.request(method, path, params=parameters, json=body))
    assert (status, kind) == (400, "InputError")
    assert named in message


@pytest.mark.parametrize("path", [SEARCH, DSPY])
@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ('"filter": {"id": "d3"}, "filter": null', "filter"),
        ('"must": "ba", "mus\\u0074": "ko"', "must"),
        ('"filter": {"$and": [{"year": {"$gt": 2005, "$gt": 0}}]}', "$gt"),
    ],
)
def test_a_repeated_key_is_refused(reader, path, fields, named):
    body = f'{{"query": "a: b", {fields}}}'
    response = reader.post(path, content=body, headers={"content-type": "application/json"})
    assert f"{named!r} twice" in refusal(response)[2]


def test_what_chooses_no_documents_is_let_through(reader):
    assert answer(reader.post("/v2/rerank", json=RERANK | {"max_tokens_per_doc": 9, "priority": 0}))[
        "results"
    ]
    assert reader.get("/?q=cat&filter=1").status_code == reader.get("/healthz?a=1").status_code == 200
