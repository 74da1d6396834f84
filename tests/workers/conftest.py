import pytest

from lateshard.workers.child import environment
from lateshard.workers.cluster import connect
from tests.clusters import local_cluster


@pytest.fixture(scope="module")
def cluster():
    """Joined for the module. One node, with four CPUs and two declared GPUs."""
    with local_cluster(1, 4, 2) as started, environment(started.environment), connect(started.address):
        yield started
