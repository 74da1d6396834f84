import logging
import os

import pytest

from tests import checkpoints

logging.getLogger("lateshard.compiling").disabled = True  # Which test compiles first is a matter of chance.

pytest_plugins = ["tests.s3"]


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    """One for the whole run: Prefect's database and the models' exports take seconds to make."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(
            "LATESHARD_CACHE", os.environ.get("LATESHARD_TEST_CACHE") or str(tmp_path_factory.mktemp("cache"))
        )
        for name in ("PREFECT_API_URL", "RAY_ADDRESS"):
            patch.delenv(name, raising=False)
        yield


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    """A tiny MaxSim checkpoint, in which a word finds itself."""
    return str(checkpoints.stanford(tmp_path_factory.mktemp("model")))


@pytest.fixture(scope="session")
def splade_model(tmp_path_factory):
    return str(checkpoints.splade(tmp_path_factory.mktemp("splade")))


@pytest.fixture(autouse=True)
def keywords_in_messages(monkeypatch):
    """A command that a test runs in this process would leave them naming flags."""
    monkeypatch.setattr("lateshard.indexing.core.spelling._keeps_flags", False)
