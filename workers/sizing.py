"""Decides how many workers to start, and what each one gets, from what the cluster has free."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

from lateshard.indexing.core.errors import ClusterError

WORKER_BYTES = 2 << 30  # a model of about 1.5 GB, and the piece in hand
GPU_WORKER_BYTES = 4 << 30  # the same, and CUDA's libraries
# Workers on one GPU. Each takes about 3 GB of it, and a faster one needs more of them to feed it.
SHARING = {"A100": 6, "L40S": 6, "H100": 12, "H200": 12, "GH200": 12, "B200": 12}
USUAL_SHARING = 3
MOST_CPUS = 16  # past this, threads add little to one worker


@dataclass(frozen=True)
class Resources:
    """Those of one node."""

    cpus: float
    gpus: float = 0
    memory: float = math.inf
    accelerator: str = ""
    """The GPUs' model, as Ray or the driver names it."""


@dataclass(frozen=True)
class Capacity:
    total: Sequence[Resources]
    free: Sequence[Resources]
    autoscales: bool = False


@dataclass(frozen=True)
class Allocation:
    """How many workers there are, and what each one gets."""

    workers: int
    cpus: int
    gpus: float


def allocate(capacity: Capacity, workers: int | None, gpus_per_worker: float | None) -> Allocation:
    """Raises ClusterError if the workers cannot fit, unless the cluster can grow."""
    gpus = _default_gpus(capacity, workers) if gpus_per_worker is None else gpus_per_worker
    count = workers or max(1, sum(_default_workers(node, gpus) for node in capacity.free))
    for cpus in range(MOST_CPUS, 0, -1):
        if sum(_places(node, cpus, gpus) for node in capacity.free) >= count:
            return Allocation(count, cpus, gpus)
    if capacity.autoscales:
        return Allocation(count, 1, gpus)
    raise ClusterError(_shortfall(capacity, count, gpus))


def _default_gpus(capacity: Capacity, workers: int | None) -> float:
    free = sum(math.floor(node.gpus) for node in capacity.free)
    if not free:
        return 0
    sharing = min(default_sharing(node) for node in capacity.free if node.gpus >= 1)
    if workers:
        # A cluster that can grow adds GPUs for the rest, where another has to crowd those that it has.
        needed = math.ceil(workers / free)
        sharing = min(needed, sharing) if capacity.autoscales else needed
    return math.floor(1000 / sharing) / 1000


def default_sharing(node: Resources) -> int:
    """How many workers share each GPU. One encodes while the others read, chunk, count terms and upload."""
    known = [SHARING[word] for word in re.split(r"\W", node.accelerator) if word in SHARING]
    # A quarter of the CPUs stays for tokenizer threads, uploads and the driver.
    fitting = min(0.75 * node.cpus, node.memory / GPU_WORKER_BYTES) / math.floor(node.gpus)
    return max(1, min(int(fitting), *known or [USUAL_SHARING]))


def _default_workers(node: Resources, gpus: float) -> int:
    places = _places(node, 1, gpus)
    if gpus or places * WORKER_BYTES <= node.memory:
        return places
    return min(places, max(1, int(node.memory // WORKER_BYTES)))


def _places(node: Resources, cpus: int, gpus: float) -> int:
    by_cpus = int(node.cpus // cpus)
    if not gpus:
        return by_cpus
    if gpus >= 1:
        return min(by_cpus, int(node.gpus // gpus))
    # A share cannot span two GPUs.
    whole, part = divmod(node.gpus, 1)
    return min(by_cpus, int(whole) * int(1 / gpus + 1e-6) + int(part / gpus + 1e-6))


def _shortfall(capacity: Capacity, workers: int, gpus: float) -> str:
    def amounts(nodes: Sequence[Resources]) -> str:
        cpus = f"{sum(node.cpus for node in nodes):g} CPU(s)"
        return f"{cpus} and {sum(node.gpus for node in nodes):g} GPU(s)" if gpus else cpus

    fitting = sum(_places(node, 1, gpus) for node in capacity.free)
    return (
        f"{workers} worker(s) need {amounts([Resources(workers, workers * gpus)])}, but the Ray cluster has "
        f"{amounts(capacity.free)} free, out of {amounts(capacity.total)}: room for {fitting}. "
        f"Ask for fewer workers{' or GPUs' if gpus else ''}, stop other work on the cluster, or add nodes."
    )
