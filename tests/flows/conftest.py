import pytest

from lateshard.workers.child import environment
from lateshard.workers.cluster import connect
from tests import indexes
from tests.clusters import local_cluster, prefect_server


@pytest.fixture(scope="package")
def ray_cluster(s3_endpoint):
    """Two nodes of one CPU each, which inherit the S3 server's address."""
    with environment({"HF_HUB_OFFLINE": "1"}), local_cluster(2, 1) as started:
        yield started


@pytest.fixture(scope="package")
def server():
    with prefect_server() as variables:
        yield variables


@pytest.fixture
def named(ray_cluster, server):
    """The environment in which a command uses the shared cluster and server."""
    return {**ray_cluster.environment, "RAY_ADDRESS": ray_cluster.address, **server}


@pytest.fixture
def client(ray_cluster, server):
    """A Prefect client. For the test, this process's own flows use the shared cluster and server."""
    from prefect.client.orchestration import get_client

    with (
        environment(ray_cluster.environment),
        connect(ray_cluster.address, wait=False),
        get_client(sync_client=True) as opened,
    ):
        yield opened


@pytest.fixture(scope="package")
def reference(tmp_path_factory, model):
    """A corpus of several shards, and the index that it gives in process."""
    folder = tmp_path_factory.mktemp("reference")
    return folder / "corpus.jsonl", indexes.built(folder, indexes.corpus(1000, words=40), model=model)


@pytest.fixture
def changed(tmp_path):
    """An index with no model, so that workers start quickly, and its source with one document edited."""
    records = indexes.corpus(20)
    indexes.built(tmp_path, records, model="none")
    records[3]["text"] = "a zebra has moved in"
    return tmp_path / "index", indexes.write_jsonl(tmp_path / "corpus.jsonl", records)
