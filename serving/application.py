"""The Ray Serve application. A Serve config file names `lateshard.serving.application:build_app`."""

import secrets
from typing import Any

from ray import serve

from lateshard.serving import limits
from lateshard.serving.keys import Keys
from lateshard.serving.listener import DRAIN_SECONDS
from lateshard.serving.options import ServeOptions
from lateshard.serving.replicas import PartitionReplica, Plan, SearchReplica
from lateshard.serving.scaling import replicas_wanted

TARGET_REQUESTS = 4
"""Autoscaling aims at this many requests, running and waiting, in each replica."""


def build_app(args: dict[str, Any]) -> serve.Application:
    """`args` has the fields of `ServeOptions`. The keys come from the environment that this runs in."""
    return bind(Plan(ServeOptions.of(**args), Keys.from_environment(), secrets.token_hex(8)))


def bind(plan: Plan) -> serve.Application:
    options, cpus = plan.options, cpus_of(plan)
    common = {
        # Above the replica's own limit, which then refuses the excess in the same JSON as other errors.
        "max_ongoing_requests": 2 * limits.MAX_REQUESTS,
        "max_queued_requests": 2 * limits.MAX_REQUESTS,
        "health_check_period_s": 2,
        "graceful_shutdown_wait_loop_s": 0.1,
        "graceful_shutdown_timeout_s": DRAIN_SECONDS + 5,
        "logging_config": {"enable_access_log": False},
    }
    partition = serve.deployment(
        PartitionReplica, ray_actor_options={"num_cpus": cpus}, **common, **_scale(options, {})
    )
    search = serve.deployment(
        SearchReplica,
        name="search",
        ray_actor_options={"num_cpus": cpus, "num_gpus": options.gpus},
        **common,
        **_scale(options, {"policy": {"policy_function": replicas_wanted}}),
    )
    numbers = range(options.partitions if options.partitions > 1 else 0)
    return search.bind(plan, [partition.options(name=f"partition-{at}").bind(plan, at) for at in numbers])


def cpus_of(plan: Plan) -> float:
    """The private Ray runs nothing else, so there replicas share the cores and reserve none."""
    if plan.socket_path:
        return 0
    return 1 if plan.options.cpus is None else plan.options.cpus


def _scale(options: ServeOptions, policy: dict[str, Any]) -> dict[str, Any]:
    if options.max_replicas in (None, options.replicas):
        return {"num_replicas": options.replicas}
    bounds = {"min_replicas": options.replicas, "max_replicas": options.max_replicas}
    pace = {"look_back_period_s": 10, "metrics_interval_s": 2, "upscale_delay_s": 5, "downscale_delay_s": 300}
    return {"autoscaling_config": {**bounds, **pace, "target_ongoing_requests": TARGET_REQUESTS, **policy}}
