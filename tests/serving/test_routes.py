import json
import math
from urllib.parse import quote

import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families

import lateshard
from tests import checkpoints
from tests.indexes import sentence
from tests.servers import MemoryTable, asgi_server
from tests.serving.served import DOCUMENTS, MODES, SEARCH, WRITER, answer, client, copy_of, refusal

JSON = {"content-type": "application/json"}


@pytest.mark.parametrize("mode", [None, *MODES])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"k": 3, "filter": {"year": {"$gte": 2005}}, "exact": True},
        {"per": "chunk", "explain": True, "heat_map": True},
    ],
)
def test_a_search_answers_as_the_index_does(reader, docs_index, mode, options):
    got = answer(reader.post(SEARCH, json={"query": sentence(5), "mode": mode, **options}))
    assert got["hits"][0]["id"] == "d5"
    assert got == lateshard.open(docs_index).search(sentence(5), mode=mode, **options).to_json()


def test_indexes_are_listed_with_their_info(reader, docs_index):
    info = {"name": "docs", **lateshard.open(docs_index).info()}
    assert answer(reader.get("/v1/indexes")) == {"indexes": [info]}
    assert answer(reader.get("/v1/indexes/docs")) == info


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ({}, "nothing to search for"),
        ({"query": " "}, "empty"),
        ({"query": "a", "k": 0}, "k: "),
        ({"query": "a", "k": 10_001}, "10000"),
        ({"query": "a", "k": 101, "explain": True}, "At most 100"),
        ({"query": "a", "top_k": 3}, "top_k"),
        ({"query": "a" * 16_385}, "16,384"),
        ({"query": "a " * 5000}, "model's limit"),
        ({"query": "a", "filter": {"colour": "red"}}, "colour"),
        ({"query": "a", "filter": '{"$and": [' * 40 + '{"year": 1}' + "]}" * 40}, "32"),
        ({"query": "a", "mode": "hybrid", "weights": {"bm25": math.nan}}, "weights"),
        ({"query": "a", "\ud800": 1}, "string"),
        ({"vectors": [[1.0], [1.0, 2.0]]}, "matrix"),
        ({"vectors": [[1.0, 2.0]]}, "dimensions"),
        ({"vectors": [[1.0, 2.0]], "token_ids": [1, 2]}, "2 `token_ids` for 1"),
        ({"vectors": [[1.0, 2.0]], "token_ids": [2**63]}, "whole numbers"),
        ({"sparse": {"-1": 1}}, "term ids"),
        ({"sparse": dict.fromkeys(range(4097), 1)}, "4096"),
        ([1], "The body"),
        (b"{", "not JSON"),
        (b"\xff", "body"),
        pytest.param(b"[" * 100_000, "body", id="nested"),
        (b"", "The body"),
    ],
)
def test_a_bad_search_is_refused_with_its_cause(reader, body, words):
    content = body if isinstance(body, bytes) else json.dumps(body)
    status, kind, message = refusal(reader.post(SEARCH, content=content, headers=JSON))
    assert (status, kind) == (400, "InputError")
    assert words in message


def test_what_does_not_exist_is_named(reader):
    assert refusal(reader.post("/v1/indexes/other/search", json={"query": "a"})) == (
        404,
        "NotFoundError",
        "No index is named 'other'. Choose one of: docs.",
    )
    for path in (f"{DOCUMENTS}/d1", "/docs", "/redoc", "/page/..%2Fguard.py", "/page/none.js"):
        assert refusal(reader.get(path))[:2] == (404, "NotFoundError")
    assert refusal(reader.get(SEARCH))[0] == 405


def test_ids_stay_distinct_through_search_get_and_delete(docs_copy):
    long_url = "https://example.com/a//b?c=%2F&d=e#" + "f" * 300
    ids = ["007", "7", "a/b c", "a%2Fb c", "文書", str(2**63 + 1), long_url, "a", "a\n", "a/", "/a", ".."]
    with asgi_server([docs_copy], write_key="write-key") as url, client(url, headers=WRITER) as http:
        documents = [{"id": id, "text": f"zebra {place}"} for place, id in enumerate(ids)]
        assert answer(http.post(DOCUMENTS, json={"documents": documents}))["added"] == len(ids)
        for place, id in reversed([*enumerate(ids)]):
            found = answer(http.post(SEARCH, json={"query": "zebra", "mode": "bm25", "k": 50}))["hits"]
            assert {hit["id"] for hit in found} == set(ids[: place + 1])
            path = f"{DOCUMENTS}/{quote(id, safe='').replace('.', '%2E')}"
            assert answer(http.get(path)) == {"id": id, "text": f"zebra {place}", "title": "", "metadata": {}}
            assert answer(http.delete(path))["deleted"] == 1
            assert http.get(path).status_code == 404
        assert answer(http.delete(f"{DOCUMENTS}/unknown"))["deleted"] == 0


def test_a_delete_takes_a_list_of_ids_and_nothing_else(docs_copy):
    before, path = lateshard.open(docs_copy).version, f"{DOCUMENTS}/delete"
    wrong = [
        {"ids": ids} for ids in ("d0", {"d0": 1}, ["d0", {"year": 2000}], ["d0", None], [True], [["d0"]])
    ]
    with asgi_server([docs_copy], write_key="write-key") as url, client(url, headers=WRITER) as http:
        for body in (*wrong, {"year": 2000}, {"ids": ["d0"], "filter": {"year": 1}}, ["d0"]):
            assert refusal(http.post(path, json=body))[:2] == (400, "InputError"), body
        assert refusal(http.delete(f"{DOCUMENTS}/d0", params={"year": 1}))[0] == 400
        assert (
            answer(http.post(DOCUMENTS, json={"documents": [{"id": "delete", "text": "a"}]}))["version"]
            == before + 1
        )
        assert answer(http.get(path))["text"] == "a"
        report = answer(http.post(path, json={"ids": ["d0", "d0", "delete", 7]}))
        assert (report["deleted"], report["version"]) == (2, before + 2)


def test_any_text_comes_back_as_given(docs_copy):
    text = "zebra\t\r\n\u2028 😀 \ud83d <b>東京</b>"
    document = {"id": "odd", "text": text, "title": "\udc00", "metadata": {"big": 2**70, "odd": "\ud800"}}
    with asgi_server([docs_copy], write_key="write-key") as url, client(url, headers=WRITER | JSON) as http:

        def post(path, **body):
            return answer(http.post(path, content=json.dumps(body)))

        post(DOCUMENTS, documents=[document])
        assert answer(http.get(f"{DOCUMENTS}/odd")) == document
        for mode in MODES:
            [hit] = post(SEARCH, query=text, mode=mode, explain=True, filter={"odd": "\ud800"})["hits"]
            assert hit["text"] == text[hit["start"] : hit["end"]] == text
        assert post("/v1/indexes/docs/dspy", query=text)["query"] == text
        ranked = post("/v2/rerank", query=text, documents=[text], return_documents=True)
        assert ranked["results"][0]["document"]["text"] == text


def test_own_vectors_are_written_and_searched_from_an_empty_index(tmp_path):
    lateshard.create(tmp_path / "docs", model=None, bits=4)
    vectors = np.random.default_rng(1).normal(size=(20, 8, 32)).tolist()
    documents = [{"id": str(at), "vectors": own, "sparse": {at: 1.0}} for at, own in enumerate(vectors)]
    with asgi_server([tmp_path / "docs"], write_key="write-key") as url, client(url, headers=WRITER) as http:
        assert answer(http.post(SEARCH, json={"query": "a"}))["hits"] == []
        answer(http.post(DOCUMENTS, json={"documents": documents}))
        assert answer(http.post(SEARCH, json={"vectors": vectors[3]}))["hits"][0]["id"] == "3"
        assert [hit["id"] for hit in answer(http.post(SEARCH, json={"sparse": {17: 1.2}}))["hits"]] == ["17"]
        assert refusal(http.post(DOCUMENTS, json={"documents": [{"id": "a"}]}))[:2] == (400, "InputError")
        assert "MaxSim model" in refusal(http.post("/v1/rerank", json={"query": "a", "documents": ["a"]}))[2]


@pytest.mark.parametrize("path", ["/v1/rerank", "/v2/rerank"])
def test_rerank_orders_texts_as_the_library_does(reader, model, path):
    texts = [sentence(number) for number in range(5)]
    wanted = [
        (int(hit.id), pytest.approx(hit.normalized_score, abs=1e-4))
        for hit in lateshard.rerank(texts[3], texts, model=model)
    ]
    body = {"model": "rerank-v3.5", "query": texts[3], "documents": texts, "top_n": None}
    results = answer(reader.post(path, json=body))["results"]
    assert [tuple(result.values()) for result in results] == wanted

    body |= {"documents": [{"text": text} for text in texts], "top_n": 1, "return_documents": True}
    [best] = answer(reader.post(path, json=body))["results"]
    assert (best["index"], best["document"]) == (3, {"text": texts[3]})
    assert answer(reader.post(path, json=body | {"documents": []})) == {"results": []}
    for documents in (["a"] * 1001, ["a" * 1_000_001], [{"body": "a"}]):
        assert refusal(reader.post(path, json=body | {"documents": documents}))[:2] == (400, "InputError")


def test_dspy_gets_the_same_passages_by_get_and_post(reader):
    asked = {"query": sentence(5), "k": 3}
    passages = answer(reader.get("/v1/indexes/docs/dspy", params=asked))["topk"]
    assert passages == answer(reader.post("/v1/indexes/docs/dspy", json=asked))["topk"]
    assert [passage["rank"] for passage in passages] == [1, 2, 3]
    assert (passages[0]["pid"], passages[0]["text"], passages[0]["long_text"]) == (
        "d5",
        sentence(5),
        sentence(5),
    )
    odds = [math.exp(passage["score"]) for passage in passages]
    assert [passage["prob"] for passage in passages] == pytest.approx([each / sum(odds) for each in odds])


def test_indexes_share_a_model_and_rerank_asks_which_of_several(docs_index, tmp_path):
    (tmp_path / "model").mkdir()
    lateshard.create(tmp_path / "third", model=checkpoints.pylate(tmp_path / "model"))
    with (
        asgi_server([docs_index, copy_of(docs_index, tmp_path, "文書 2"), tmp_path / "third"]) as url,
        client(url) as http,
    ):
        first, second, third = (index.loaded.models.maxsim for index in url.service.indexes.values())
        assert first is second is not third
        assert (
            answer(http.post("/v1/indexes/文書 2/search", json={"query": sentence(5)}))["hits"][0]["id"]
            == "d5"
        )
        body = {"query": "a", "documents": ["a"]}
        assert "docs, 文書 2, third" in refusal(http.post("/v2/rerank", json=body | {"model": "other"}))[2]
        assert answer(http.post("/v2/rerank", json=body | {"model": "docs"}))["results"]


def test_any_replica_gives_every_replicas_metrics(docs_index):
    table = MemoryTable()
    with (
        asgi_server([docs_index], table=table) as first,
        asgi_server([docs_index], table=table) as second,
        client(first) as one,
        client(second) as two,
    ):
        for http in (one, one, two):
            answer(http.post(SEARCH, json={"query": "a"}))
        two.get("/metrics")
        samples = [
            sample
            for family in text_string_to_metric_families(one.get("/metrics").text)
            for sample in family.samples
        ]

    def values(name, **labels):
        return sorted(
            sample.value
            for sample in samples
            if sample.name == name and labels.items() <= sample.labels.items()
        )

    for stage in ("encode", "search", "total"):
        assert values("lateshard_stage_seconds_count", index="docs", mode="maxsim", stage=stage) == [1, 2]
    assert values("lateshard_version", index="docs") == [lateshard.open(docs_index).version] * 2
    assert values("lateshard_reload_failures_total") == [0, 0]


def test_the_schema_has_every_route_and_the_errors_shape(reader):
    schema = answer(reader.get("/openapi.json"))
    operations = {
        (method.upper(), path): each
        for path, item in schema["paths"].items()
        for method, each in item.items()
    }
    index = "/v1/indexes/{name}"
    assert operations.keys() == {
        *(
            ("GET", path)
            for path in ("/v1/indexes", index, f"{index}/status", "/healthz", "/readyz", "/metrics")
        ),
        *(("POST", path) for path in (f"{index}/search", f"{index}/documents", "/v1/rerank", "/v2/rerank")),
        *(("POST", f"{index}/documents/{write}") for write in ("delete", "metadata", "erase")),
        *(("POST", f"{index}/{read}") for read in ("count", "list", "facets")),
        *((method, f"{index}/documents/{{id}}") for method in ("GET", "DELETE")),
        *((method, f"{index}/dspy") for method in ("GET", "POST")),
    }
    for operation in operations.values():
        assert operation["responses"].keys() == {"200", "4XX", "5XX"}
        assert [*operation["responses"]["4XX"]["content"]] == ["application/json"]
