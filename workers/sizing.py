"""Decides how many workers to start, and what each one gets, from what the cluster has free."""

from __future__ import annotations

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
class Room:
    """The resources of one node."""

    cpus: float
    gpus: float = 0
    memory: float = math.inf
    accelerator: str = ""
    """The GPUs' model, as Ray or the driver names it."""


@dataclass(frozen=True)
class Capacity:
    total: Sequence[Room]
    free: Sequence[Room]
    autoscales: bool = False


@dataclass(frozen=True)
class Size:
    workers: int
    cpus: int
    gpus: float


def choose_size(capacity: Capacity, workers: int | None, gpus_per_worker: float | None) -> Size:
    """Raises ClusterError if the workers cannot fit, unless the cluster can grow."""
    gpus = _default_gpus(capacity, workers) if gpus_per_worker is None else gpus_per_worker
    count = workers or max(1, sum(_default_workers(room, gpus) for room in capacity.free))
    for cpus in range(MOST_CPUS, 0, -1):
        if sum(_places(room, cpus, gpus) for room in capacity.free) >= count:
            return Size(count, cpus, gpus)
    if capacity.autoscales:
        return Size(count, 1, gpus)
    raise ClusterError(_shortfall(capacity, count, gpus))


def _default_gpus(capacity: Capacity, workers: int | None) -> float:
    free = sum(math.floor(room.gpus) for room in capacity.free)
    if not free:
        return 0
    sharing = min(default_sharing(room) for room in capacity.free if room.gpus >= 1)
    if workers:
        # A cluster that can grow adds GPUs for the rest, where another has to crowd those that it has.
        needed = math.ceil(workers / free)
        sharing = min(needed, sharing) if capacity.autoscales else needed
    return math.floor(1000 / sharing) / 1000


def default_sharing(room: Room) -> int:
    """How many workers share each GPU. One encodes while the others read, chunk, count terms and upload."""
    known = [SHARING[word] for word in re.split(r"\W", room.accelerator) if word in SHARING]
    # A quarter of the CPUs stays for tokenizer threads, uploads and the driver.
    fitting = min(0.75 * room.cpus, room.memory / GPU_WORKER_BYTES) / math.floor(room.gpus)
    return max(1, min(int(fitting), *known or [USUAL_SHARING]))


def _default_workers(room: Room, gpus: float) -> int:
    places = _places(room, 1, gpus)
    if gpus or places * WORKER_BYTES <= room.memory:
        return places
    return min(places, max(1, int(room.memory // WORKER_BYTES)))


def _places(room: Room, cpus: int, gpus: float) -> int:
    by_cpus = int(room.cpus // cpus)
    if not gpus:
        return by_cpus
    if gpus >= 1:
        return min(by_cpus, int(room.gpus // gpus))
    # A share cannot span two GPUs.
    whole, part = divmod(room.gpus, 1)
    return min(by_cpus, int(whole) * int(1 / gpus + 1e-6) + int(part / gpus + 1e-6))


def _shortfall(capacity: Capacity, workers: int, gpus: float) -> str:
    def amounts(rooms: Sequence[Room]) -> str:
        cpus = f"{sum(room.cpus for room in rooms):g} CPU(s)"
        return f"{cpus} and {sum(room.gpus for room in rooms):g} GPU(s)" if gpus else cpus

    fitting = sum(_places(room, 1, gpus) for room in capacity.free)
    return (
        f"{workers} worker(s) need {amounts([Room(workers, workers * gpus)])}, but the Ray cluster has "
        f"{amounts(capacity.free)} free, out of {amounts(capacity.total)}: room for {fitting}. "
        f"Ask for fewer workers{' or GPUs' if gpus else ''}, stop other work on the cluster, or add nodes."
    )
