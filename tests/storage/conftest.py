import uuid

import pytest

from lateshard.indexing.storage.log import Log
from lateshard.indexing.storage.store import Store


@pytest.fixture(autouse=True)
def cache_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("LATESHARD_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def memory_url():
    return f"memory://{uuid.uuid4().hex}/index"


@pytest.fixture
def local_url(tmp_path):
    return str(tmp_path / "index")


@pytest.fixture(params=["memory", "local", "s3"])
def url(request):
    return request.getfixturevalue(f"{request.param}_url")


@pytest.fixture
def log(memory_url):
    return Log(Store(memory_url))
