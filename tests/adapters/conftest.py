import pytest

import lateshard
from tests.servers import asgi_server

DOCUMENTS = [
    {"id": "cat", "title": "Pets", "text": "the cat and the dog", "tenant": "a", "score": "its own"},
    {"id": "dog", "text": "a dog with an apple \ud800", "tenant": "b"},
    {"id": "guide.md", "text": "# Walrus\n", "tenant": "c", "location": "Osaka"},
    {
        "id": "long",
        "text": "A cherry for the dog. " + "This is a word. " * 30 + "One more cherry.",
        "tenant": "b",
    },
]


@pytest.fixture(scope="package")
def folder(tmp_path_factory, model):
    folder = tmp_path_factory.mktemp("adapters") / "docs"
    lateshard.create(folder, model).upsert(DOCUMENTS)
    return folder


@pytest.fixture(scope="package", params=["local", "remote"])
def index(request, folder):
    if request.param == "local":
        yield lateshard.open(folder)
        return
    with asgi_server([folder]) as url, lateshard.connect(url) as remote:
        yield remote


@pytest.fixture(autouse=True)
def no_tracing(monkeypatch):
    """LangChain sends its runs to LangSmith if the environment asks. This name outranks the older ones."""
    monkeypatch.setenv("LANGSMITH_TRACING_V2", "false")
