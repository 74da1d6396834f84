"""Reads what the connected Ray cluster has, and sizes a pool to it."""

from __future__ import annotations

import logging
import time
from collections.abc import Mapping

import ray

from lateshard.indexing.core.errors import ClusterError
from lateshard.workers.sizing import Capacity, Room, Size, choose_size

logger = logging.getLogger("lateshard.workers")

# Ray's count of free resources lags behind workers that have just stopped.
SETTLE_SECONDS = 0.5
PATIENCE_SECONDS = 3.0
NODE_GROUP_LABEL = "ray.io/node-group"  # on nodes made by KubeRay or the cluster launcher


def fit(workers: int | None, gpus_per_worker: float | None) -> tuple[Size, Capacity]:
    capacity = survey()
    deadline = time.monotonic() + PATIENCE_SECONDS
    while True:
        busy = capacity.free != capacity.total
        if busy:
            time.sleep(SETTLE_SECONDS)
            capacity = survey()
        try:
            size = choose_size(capacity, workers, gpus_per_worker)
            break
        except ClusterError:
            if not busy or time.monotonic() > deadline:
                raise
    if gpus_per_worker is None and not size.gpus and any(room.gpus for room in capacity.total):
        logger.warning("Every GPU of the Ray cluster is in use, so this run uses CPUs.")
    return size, capacity


def survey() -> Capacity:
    if ray.util.client.ray.is_connected():
        # A Ray client cannot ask about each node, but a task can.
        return ray.get(ray.remote(num_cpus=0)(_survey_from_node).remote())
    return _survey_from_node()


def _survey_from_node() -> Capacity:
    nodes = [node for node in ray.nodes() if node["Alive"]]
    free = ray._private.state.available_resources_per_node()
    return Capacity(
        total=[_room(node["Resources"]) for node in nodes],
        free=[_room(free.get(node["NodeID"], {})) for node in nodes],
        autoscales=any(NODE_GROUP_LABEL in node["Labels"] for node in nodes),
    )


def _room(resources: Mapping[str, float]) -> Room:
    accelerator = " ".join(name for name in resources if name.startswith("accelerator_type:"))
    return Room(resources.get("CPU", 0), resources.get("GPU", 0), resources.get("memory", 0), accelerator)
