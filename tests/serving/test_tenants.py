"""A token's holder can neither see nor change what lies outside its filter."""

import json
import random
from contextlib import contextmanager

import pytest

import lateshard
from lateshard.indexing.writing import job
from tests.partitions import NearPartitions
from tests.servers import asgi_server
from tests.serving import tenants
from tests.serving.served import answer, client, copy_of, refusal
from tests.serving.tenants import INDEX, SECRET, TENANTS, Requests, bearer, document, token_of

ROUNDS = 12


@pytest.fixture(scope="module")
def folder(tmp_path_factory, own_cache, model, splade_model):
    folder = tmp_path_factory.mktemp("tenants")
    tenants.make_index(folder / "docs", model=model, splade_model=splade_model)
    lateshard.create(folder / "hidden", model).upsert([{"id": "a", "text": "a cat"}])
    return folder


@contextmanager
def served(folder, tmp_path, partitions=1):
    paths = [copy_of(folder / name, tmp_path, name) for name in ("docs", "hidden")]
    near = NearPartitions(paths, partitions) if partitions > 1 else None
    with (
        asgi_server(paths, "read-key", "write-key", secret=SECRET, partitions=near) as url,
        client(url) as http,
    ):
        http.url = url
        yield http


def seen_by(index, tenant):
    return sorted(index.documents({"tenant": tenant}), key=lambda each: each.id)


@pytest.mark.parametrize("partitions", [1, 3])
def test_no_route_shows_or_changes_the_other_tenant(folder, tmp_path, partitions):
    with served(folder, tmp_path, partitions) as http:
        routes = answer(http.get("/openapi.json"))["paths"].values()
        operations = [each["operationId"] for route in routes for each in route.values()] + ["mcp"]
        steps = [
            (operation, order) for operation in operations for order in (TENANTS, TENANTS[::-1])
        ] * ROUNDS
        random.Random(partitions).shuffle(steps)
        index, answered = lateshard.open(tmp_path / "docs"), set()

        for seed, (operation, (tenant, other)) in enumerate(steps):
            theirs = seen_by(index, other)
            method, path, arguments = Requests(seed, tenant, other)(operation)
            headers = bearer(token_of(tenant)) | {"accept": "application/json, text/event-stream"}
            response = http.request(method, path, headers=headers, **arguments)
            index.refresh()
            assert response.status_code < 500, response.text
            assert seen_by(index, other) == theirs, (operation, arguments)
            assert len(index) == len(theirs) + index.count({"tenant": tenant})

            # A reply may repeat what was asked: a query's words, or in an error any name.
            shown, asked = response.text, path + json.dumps(arguments)
            for echo in (f"{other}word", *(f"{other}-{at}'" for at in range(48)), f"'{other}'", "'hidden'"):
                shown = shown.replace(echo, "") if echo.strip("'") in asked else shown
            assert other not in shown and "hidden" not in shown, (operation, arguments)
            if operation == "get_index" and response.is_success:
                assert response.json()["documents"] == index.count({"tenant": tenant})
                assert (
                    not {"bytes", "shards", "deleted_documents", "fields", "centroids"}
                    & response.json().keys()
                )
            if response.is_success:
                answered.add(operation)
        assert set(operations) - answered == {"metrics", "get_status", "erase_documents"}
        assert all(version.retained for version in index.versions())


@pytest.mark.parametrize("partitions", [1, 3])
def test_a_tenant_is_answered_as_by_an_index_of_its_own(folder, tmp_path, partitions, model, splade_model):
    """BM25's scores would otherwise tell how many of the others' documents hold a word."""
    alone = lateshard.create(tmp_path / "alone", model, splade_model=splade_model)
    alone.upsert(lateshard.open(folder / "docs").documents({"tenant": "alpha"}))

    def scores(hits):
        return {hit.id: (hit.score, hit.normalized_score) for hit in hits}

    with (
        served(folder, tmp_path, partitions) as http,
        lateshard.connect(http.url, api_key=token_of("alpha")) as own,
    ):
        for query in ("the cat omegaword", "alphaword dog apple", "ba ke to"):
            for options in ({"mode": "bm25"}, {"mode": "bm25", "filter": {"year": 2021}}, {"mode": "splade"}):
                wanted = scores(alone.search(query, 99, **options))
                assert scores(own.search(query, 99, **options)) == {
                    id: pytest.approx(pair, rel=1e-3) for id, pair in wanted.items()
                }
        assert own.facets("topic") == alone.facets("topic")
        counts = ("documents", "chunks", "vectors")
        assert [own.info()[name] for name in counts] == [alone.info()[name] for name in counts]
        # The other's field is as one that nobody has.
        for field in ("omega_field", "nobody_s"):
            assert (own.facets(field), own.count({field: 1}), own.search("cat", filter={field: 1})) == (
                {},
                0,
                [],
            )


@pytest.mark.parametrize(
    ("filter", "allowed", "refused"),
    [
        ({"tenant": "a"}, {"tenant": ["a"]}, {"tenant": ["a", "b"]}),
        ({"tenant": "a"}, {"Tenant": "a"}, {"tenant": "a", "Te_nant": "b"}),
        ({"org.id": 1}, {"org": {"id": 1}}, {"org": [{"id": 1}, {"id": 2}]}),
        ({"tenant": 7}, {"tenant": "7"}, {"tenant": "007"}),
        ({"org.id": 1}, {"org.id": 1}, {"org": {"id": 1}, "org.id": 2}),
        ({"groups": {"$in": ["hr", "all"]}}, {"groups": ["all", "hr"]}, {"groups": ["hr", "it"]}),
        ({"level": {"$lte": 2}}, {"level": [1, 2]}, {"level": [1, 3]}),
        ({"level": {"$ne": "secret"}}, {}, {"level": ["open", "secret"]}),
        ({"id": {"$gte": "a", "$lt": "b"}}, {}, {"id": "b"}),
    ],
)
def test_every_value_that_a_token_writes_must_pass(tmp_path, filter, allowed, refused):
    lateshard.create(tmp_path / "docs", None)
    token = lateshard.token("docs", filter, write=True, secret=SECRET)
    with asgi_server(tmp_path / "docs", secret=SECRET) as url, lateshard.connect(url, api_key=token) as index:
        assert index.upsert([{"id": "a", "text": "x", **allowed}]).added == index.count() == 1
        with pytest.raises(lateshard.ForbiddenError, match="token's filter"):
            index.upsert([{"id": "a2", "text": "x", **allowed}, {"id": "a3", "text": "x", **refused}])
    assert len(lateshard.open(tmp_path / "docs")) == 1


def test_a_shared_document_can_be_relabelled_but_not_shared_further(tmp_path):
    lateshard.create(tmp_path / "docs", None).upsert([{"id": "a", "text": "x", "groups": ["hr", "it"]}])
    token = lateshard.token("docs", {"groups": "hr"}, write=True, secret=SECRET)
    with asgi_server(tmp_path / "docs", secret=SECRET) as url, lateshard.connect(url, api_key=token) as index:
        assert index.update_metadata(["a"], set={"draft": True}).updated == 1
        with pytest.raises(lateshard.ForbiddenError, match="'all' in 'groups'"):
            index.update_metadata(["a"], set={"groups": ["hr", "it", "all"]})


def test_an_id_that_another_tenant_takes_during_an_upsert_stays_theirs(folder, tmp_path, monkeypatch):
    encode = job.Job._encode

    def encode_after_a_rival(self, *arguments):
        monkeypatch.undo()
        lateshard.open(tmp_path / "docs").upsert([document("omega", 99) | {"id": "new"}])
        return encode(self, *arguments)

    with served(folder, tmp_path) as http:
        monkeypatch.setattr(job.Job, "_encode", encode_after_a_rival)
        body = {"documents": [document("alpha", 99) | {"id": "new"}]}
        status, _, message = refusal(
            http.post(f"{INDEX}/documents", json=body, headers=bearer(token_of("alpha")))
        )
    assert status == 403 and "'new' is taken" in message
    assert lateshard.open(tmp_path / "docs").get("new").metadata["tenant"] == "omega"


def test_an_earlier_version_does_not_show_what_was_taken_from_a_tenant(folder, tmp_path):
    with served(folder, tmp_path) as http:
        own = bearer(token_of("alpha"))
        before = answer(http.post(f"{INDEX}/list", json={}, headers=own))
        body = {"ids": ["alpha-1"], "set": {"tenant": "omega"}}
        answer(http.post(f"{INDEX}/documents/metadata", json=body, headers=bearer("write-key")))
        after = answer(http.post(f"{INDEX}/list", json={"version": before["version"]}, headers=own))
    assert [each["id"] for each in before["documents"] if each not in after["documents"]] == ["alpha-1"]


def test_a_number_names_no_tenant_whose_id_only_looks_like_it(tmp_path):
    values = [7, 7.0, "7", "007", "7.0", 8, "x"]
    lateshard.create(tmp_path / "docs", None).upsert(
        {"id": at, "text": "x", "tenant": each} for at, each in enumerate(values)
    )
    with asgi_server(tmp_path / "docs", secret=SECRET) as url:
        for tenant, wanted in [(7, "012"), ("007", "3"), ({"$in": [8, "x"]}, "56")]:
            with lateshard.connect(url, api_key=token_of(tenant)) as index:
                assert "".join(sorted(each.id for each in index.documents())) == wanted
