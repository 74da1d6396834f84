"""Reads what the connected Ray cluster has, and fits the workers into it."""

import logging
import time
from collections.abc import Mapping

import ray

from lateshard.indexing.core.errors import ClusterError
from lateshard.workers.private_ray import free_resources_by_node
from lateshard.workers.sizing import Allocation, Capacity, Resources, allocate

logger = logging.getLogger("lateshard.workers")

# Ray's count of free resources lags behind workers that have just stopped.
SETTLE_SECONDS = 0.5
PATIENCE_SECONDS = 3.0
NODE_GROUP_LABEL = "ray.io/node-group"  # on nodes made by KubeRay or the cluster launcher


def fit(workers: int | None, gpus_per_worker: float | None) -> tuple[Allocation, Capacity]:
    capacity = survey()
    deadline = time.monotonic() + PATIENCE_SECONDS
    while True:
        busy = capacity.free != capacity.total
        if busy:
            time.sleep(SETTLE_SECONDS)
            capacity = survey()
        try:
            allocation = allocate(capacity, workers, gpus_per_worker)
            break
        except ClusterError:
            if not busy or time.monotonic() > deadline:
                raise
    if gpus_per_worker is None and not allocation.gpus and any(node.gpus for node in capacity.total):
        logger.warning("Every GPU of the Ray cluster is in use, so this run uses CPUs.")
    return allocation, capacity


def survey() -> Capacity:
    if ray.util.client.ray.is_connected():
        # A Ray client cannot ask about each node, but a task can.
        return ray.get(ray.remote(num_cpus=0)(_survey_from_node).remote())
    return _survey_from_node()


def _survey_from_node() -> Capacity:
    nodes = [node for node in ray.nodes() if node["Alive"]]
    totals = {node["NodeID"]: node["Resources"] for node in nodes}
    free = free_resources_by_node() or _estimate_free(totals)
    return Capacity(
        total=[_resources(amounts) for amounts in totals.values()],
        free=[_resources(free.get(node_id, {})) for node_id in totals],
        autoscales=any(NODE_GROUP_LABEL in node["Labels"] for node in nodes),
    )


def _estimate_free(totals: dict[str, dict[str, float]]) -> dict[str, dict[str, float]]:
    """Ray's public interface gives only the cluster's sum, which this deals out to the nodes in turn."""
    left = ray.available_resources()
    free = {}
    for node_id, amounts in totals.items():
        free[node_id] = {name: min(amount, left.get(name, 0)) for name, amount in amounts.items()}
        left = {name: amount - free[node_id].get(name, 0) for name, amount in left.items()}
    return free


def _resources(amounts: Mapping[str, float]) -> Resources:
    accelerator = " ".join(name for name in amounts if name.startswith("accelerator_type:"))
    return Resources(amounts.get("CPU", 0), amounts.get("GPU", 0), amounts.get("memory", 0), accelerator)
