"""A Ray cluster of several nodes and a Prefect server, on loopback, for tests and benchmarks."""

from contextlib import contextmanager
from typing import NamedTuple

from lateshard.flows.session import prefect_session
from lateshard.workers.local_ray import LocalRay, new_credentials


class Cluster(NamedTuple):
    address: str
    environment: dict[str, str]  # add these to a driver process's environment


@contextmanager
def local_cluster(nodes, cpus_per_node, gpus_per_node=0):
    """Started as the local Ray is, so it calls nothing outside. Its GPUs are only declared."""
    credentials = new_credentials()
    resources = [{"num_cpus": cpus_per_node, "num_gpus": gpus_per_node}] * nodes
    with LocalRay(credentials, resources) as head:
        yield Cluster(head.wait_until_ready(), {**credentials, "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"})


@contextmanager
def prefect_server():
    """A real server with its scheduler, which this process then uses. Yields what another process needs."""
    from prefect.settings import get_current_settings

    with prefect_session(schedules=True):
        yield get_current_settings().to_environment_variables(exclude_unset=True)
