"""The MCP server, driven by the SDK's own client, and the async client."""

import asyncio
import io
import json
import os
import sys

import httpx2
import pytest
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client

import lateshard
from lateshard.serving.http.api_keys import API_KEY
from tests.servers import asgi_server
from tests.serving import tenants
from tests.serving.tenants import SECRET, bearer, document, token_of


@pytest.fixture
def index(tmp_path):
    return tenants.make_index(tmp_path / "docs")


@pytest.fixture
def url(index, tmp_path):
    lateshard.create(tmp_path / "other", None)
    with asgi_server([tmp_path / "docs", tmp_path / "other"], "read-key", "write-key", secret=SECRET) as url:
        yield url


def over_http(url, key, talk, **options):
    async def run():
        async with (
            httpx2.AsyncClient(headers=bearer(key), timeout=120, trust_env=False) as http,
            Client(streamable_http_client(f"{url}/mcp", http_client=http), **options) as agent,
        ):
            await talk(agent)

    asyncio.run(run())


def over_stdio(location, talk, **variables):
    async def run():
        command = ["-m", "lateshard", "mcp", str(location)]
        async with Client(
            StdioServerParameters(command=sys.executable, args=command, env={**os.environ, **variables})
        ) as agent:
            await talk(agent)

    asyncio.run(run())


async def call(agent, tool, **arguments):
    """The answer, or the error's message."""
    result = await agent.call_tool(tool, arguments)
    return result.content[0].text if result.is_error else json.loads(result.content[0].text)


async def as_alpha(agent):
    assert [tool.name for tool in (await agent.list_tools()).tools] == ["search", "get", "facets"]
    hits = (await call(agent, "search", query="alphaword omegaword", k=99, context=1))["hits"]
    assert len(hits) == 31 and all(hit["text"] in hit["context"] and "alpha" in hit["id"] for hit in hits)
    assert await call(agent, "get", id="alpha-1") == document("alpha", 1)
    assert "no document" in await call(agent, "get", id="omega-1")
    assert (await call(agent, "facets", field="tenant"))["facets"] == [{"value": "alpha", "count": 31}]
    assert await call(agent, "search", query="cat", index="other") == "As `index`, give one of: docs."
    assert "takes no 'filters'" in await call(agent, "search", query="cat", filters={"year": 2021})
    assert "k: Input should be" in await call(agent, "search", query="cat", k=0)


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_an_agent_over_http_stays_within_its_token(url, mode):
    over_http(url, token_of("alpha"), as_alpha, mode=mode)


@pytest.mark.slow
def test_an_agent_over_stdio_stays_within_its_token(url):
    over_stdio(url, as_alpha, **{API_KEY: token_of("alpha")})


@pytest.mark.slow
def test_an_agent_names_one_of_several_indexes(url, index):
    async def talk(agent):
        schema = (await agent.list_tools()).tools[0].input_schema
        assert schema["properties"]["index"]["enum"] == ["docs", "other"] and "index" in schema["required"]
        assert "docs, other" in await call(agent, "search", query="cat")
        found = await call(agent, "search", query="cat", index="docs", filter={"year": 2021})
        assert found == index.search("cat", 5, filter={"year": 2021}).to_json()

    over_http(url, "read-key", talk)


@pytest.mark.slow
def test_an_agent_over_stdio_follows_an_index_in_a_store(index, tmp_path):
    async def talk(agent):
        assert (await call(agent, "search", query="東京"))["hits"] == []
        index.upsert([{"id": "new", "text": "東京の天気 \ud800"}])
        assert (await call(agent, "search", query="東京"))["hits"][0]["text"] == "東京の天気 \ud800"
        assert "'colour'" in await call(agent, "facets", field="colour")

    over_stdio(tmp_path / "docs", talk)


def test_the_async_client_answers_as_the_index_does(url, index, monkeypatch):
    monkeypatch.setattr("lateshard.indexing.search.listing.BATCH_DOCUMENTS", 7)
    alpha, queries = {"tenant": "alpha"}, ["cat", "dog", "alphaword"] * 4

    async def talk():
        async with await lateshard.connect_async(url, "docs", write_key="write-key") as remote:
            assert await asyncio.gather(*map(remote.search, queries)) == index.search_many(queries)
            assert await remote.search_many(queries, 3, filter=alpha) == index.search_many(
                queries, 3, filter=alpha
            )
            assert [await remote.get(id) for id in ("alpha-1", "absent")] == [index.get("alpha-1"), None]
            assert [each async for each in remote.documents(alpha)] == [*index.documents(alpha)]
            assert (await remote.count(alpha), await remote.facets("year")) == (31, index.facets("year"))
            assert await remote.export(here := io.BytesIO(), alpha) == index.export(
                there := io.BytesIO(), alpha
            )
            assert here.getvalue() == there.getvalue()

            assert (await remote.upsert([document("alpha", 50)])).added == 1
            assert (await remote.update_metadata(["alpha-50"], set={"seen": True})).updated == 1
            assert (await remote.delete(filter={"seen": True})).deleted == 1
            report = await remote.erase(["alpha-50"])
            assert (report.erased, report.deleted, report.version) == (1, 0, (await remote.status()).version)
            with pytest.raises(lateshard.InputError, match="empty"):
                await remote.search_many(["cat", "", "dog"])
        with pytest.raises(lateshard.ForbiddenError, match="`api_key`"):
            await lateshard.connect_async(url)

    asyncio.run(talk())


def test_a_served_index_exports_what_it_holds(url, index, tmp_path):
    with lateshard.connect(url, api_key=token_of("omega")) as remote:
        assert remote.export(tmp_path / "remote.jsonl") == index.export(
            tmp_path / "local.jsonl", {"tenant": "omega"}
        )
    assert (tmp_path / "remote.jsonl").read_bytes() == (tmp_path / "local.jsonl").read_bytes()
