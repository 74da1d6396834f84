"""The autoscaling policy. Serve's controller loads this module, so it imports nothing of the engine."""

from typing import Any


def replicas_wanted(context: Any) -> tuple[float, dict[str, Any]]:
    """By the replicas' own counts of requests: Serve sees only those that pass through its proxy and handles."""
    counts = (context.aggregated_metrics or {}).get("requests")
    if not counts:
        return context.target_num_replicas, {}
    return sum(counts.values()) / context.config.get_target_ongoing_requests(), {}
