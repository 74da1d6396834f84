"""Other people's clients against the real server, on loopback."""

from urllib.parse import urlencode

import pytest

import lateshard
from tests.indexes import corpus
from tests.servers import asgi_server

pytestmark = pytest.mark.slow

API_KEY = "a-key-for-reading-only"
TEXTS = ["an apple and a cherry", "the cat and the dog", "a light laptop", "東京の天気"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory, model, splade_model):
    folder = tmp_path_factory.mktemp("outside") / "docs"
    documents = [{"id": f"text/{place}", "text": text} for place, text in enumerate(TEXTS)]
    lateshard.create(folder, model, splade_model=splade_model).upsert([*documents, *corpus(8)])
    return folder


@pytest.fixture(scope="module")
def keyed_url(folder):
    with asgi_server([folder], api_key=API_KEY) as url:
        yield url


@pytest.mark.parametrize("version", ["Client", "ClientV2"])
def test_cohere_reranks(keyed_url, model, version):
    import cohere

    client = getattr(cohere, version)(api_key=API_KEY, base_url=keyed_url)
    expected = lateshard.rerank("the cat and the dog", TEXTS, model=model)
    results = client.rerank(model="docs", query="the cat and the dog", documents=TEXTS).results

    assert results[0].index == 1
    assert [each.index for each in results] == [int(hit.id) for hit in expected]
    assert [each.relevance_score for each in results] == pytest.approx(
        [hit.normalized_score for hit in expected], abs=1e-4
    )
    assert (
        len(client.rerank(model="docs", query="the cat and the dog", documents=TEXTS, top_n=2).results) == 2
    )

    stranger = getattr(cohere, version)(api_key="another", base_url=keyed_url)
    with pytest.raises(cohere.UnauthorizedError):
        stranger.rerank(model="docs", query="cat", documents=TEXTS)


def test_cohere_s_first_api_takes_objects_and_returns_documents(keyed_url):
    import cohere

    answer = cohere.Client(api_key=API_KEY, base_url=keyed_url).rerank(
        query="東京", documents=[{"text": text} for text in TEXTS], top_n=1, return_documents=True
    )
    assert [each.document.text for each in answer.results] == ["東京の天気"]


@pytest.fixture
def dspy(monkeypatch, tmp_path):
    # Left alone, DSPy may fetch a table of models' prices, and it caches answers in the home folder.
    monkeypatch.setenv("LITELLM_LOCAL_MODEL_COST_MAP", "True")
    monkeypatch.setenv("DSPY_CACHEDIR", str(tmp_path))
    import dspy

    dspy.configure_cache(enable_disk_cache=False, enable_memory_cache=False)
    return dspy


@pytest.mark.parametrize("post", [False, True])
def test_dspy_retrieves(dspy, folder, keyed_url, post):
    hits = lateshard.open(folder).search("東京の天気", k=3)
    url = keyed_url.replace("//", f"//:{API_KEY}@")
    colbert = dspy.ColBERTv2(url=f"{url}/v1/indexes/docs/dspy", post_requests=post)
    found = colbert("東京の天気", k=3)
    with dspy.context(rm=colbert):
        passages = dspy.Retrieve(k=3)("東京の天気").passages

    assert [(each.pid, each.score) for each in found] == [(hit.id, pytest.approx(hit.score)) for hit in hits]
    assert sum(each.prob for each in found) == pytest.approx(1)
    assert passages == [hit.text for hit in hits]

    address = f"{url}/v1/indexes/docs/dspy?" + urlencode({"filter": '{"id": "text/0"}'})
    assert [each.pid for each in dspy.ColBERTv2(url=address, post_requests=post)("東京の天気")] == ["text/0"]
