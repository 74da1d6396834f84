"""The deployments of a server, with their resources and how they scale."""

from typing import Any

from ray import serve

from lateshard.serving import limits
from lateshard.serving.on_ray.replicas import (
    AutoscaledPartitionReplica,
    AutoscaledSearchReplica,
    PartitionReplica,
    ReplicaSettings,
    SearchReplica,
    as_ingress,
)
from lateshard.serving.on_ray.scaling import replicas_wanted
from lateshard.serving.options import ServeOptions

TARGET_REQUESTS = 4
"""Autoscaling aims at this many requests, running and waiting, in each replica."""


def bind(settings: ReplicaSettings) -> serve.Application:
    options, cpus = settings.options, cpus_of(settings)
    common = {
        # Above the replica's own limit, which then refuses the excess in the same JSON as other errors.
        "max_ongoing_requests": 2 * limits.MAX_REQUESTS,
        "max_queued_requests": 2 * limits.MAX_REQUESTS,
        "health_check_period_s": 2,
        "graceful_shutdown_wait_loop_s": 0.1,
        "graceful_shutdown_timeout_s": limits.DRAIN_SECONDS + 5,
        "logging_config": {"enable_access_log": False},
        **_scale(options),
    }
    partition = serve.deployment(
        AutoscaledPartitionReplica if options.autoscales else PartitionReplica,
        ray_actor_options={"num_cpus": cpus},
        **common,
    )
    search = serve.deployment(
        as_ingress(AutoscaledSearchReplica if options.autoscales else SearchReplica),
        name="search",
        ray_actor_options={"num_cpus": cpus, "num_gpus": options.gpus},
        **common,
    )
    numbers = range(options.partitions if options.partitions > 1 else 0)
    return search.bind(
        settings, [partition.options(name=f"partition-{at}").bind(settings, at) for at in numbers]
    )


def cpus_of(settings: ReplicaSettings) -> float:
    """The local Ray runs nothing else, so there replicas share the cores and reserve none."""
    if settings.socket_path:
        return 0
    return 1 if settings.options.cpus is None else settings.options.cpus


def _scale(options: ServeOptions) -> dict[str, Any]:
    if not options.autoscales:
        return {"num_replicas": options.replicas}
    bounds = {"min_replicas": options.replicas, "max_replicas": options.max_replicas}
    pace = {"look_back_period_s": 10, "metrics_interval_s": 2, "upscale_delay_s": 5, "downscale_delay_s": 300}
    policy = {"policy": {"policy_function": replicas_wanted}}
    return {"autoscaling_config": {**bounds, **pace, "target_ongoing_requests": TARGET_REQUESTS, **policy}}
