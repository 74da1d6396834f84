import pytest

from tests.servers import asgi_server
from tests.serving.served import client, copy_of, make_index


@pytest.fixture(scope="session")
def docs_index(tmp_path_factory, own_cache, model, splade_model):
    """Only to be read."""
    path = tmp_path_factory.mktemp("served") / "docs"
    make_index(path, model, splade_model)
    return path


@pytest.fixture
def docs_copy(docs_index, tmp_path):
    return copy_of(docs_index, tmp_path)


@pytest.fixture(scope="module")
def reader(docs_index):
    """A client of a server that has no keys."""
    with asgi_server([docs_index]) as url, client(url) as http:
        http.service = url.service
        yield http
