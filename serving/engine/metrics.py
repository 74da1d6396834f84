"""Prometheus metrics. Each replica counts its own, and any of them gives everyone's, labelled by replica."""

from collections.abc import Iterator, Mapping
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Metric, generate_latest
from prometheus_client.registry import Collector

Families = list[tuple[str, str, str, list[tuple[str, dict[str, str], float]]]]
"""Each metric's name, help, type and samples, in JSON's types."""

_SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)


class Metrics:
    def __init__(self) -> None:
        self._registry = CollectorRegistry()
        own: dict[str, Any] = {"namespace": "lateshard", "registry": self._registry}
        self.stages = Histogram(
            "stage_seconds", "Time in a stage, waiting included.", ["index", "mode", "stage"],
            buckets=_SECONDS, **own,
        )  # fmt: skip
        self.batches = Histogram(
            "batch_queries", "Queries encoded together.", buckets=(1, 2, 4, 8, 16), **own
        )
        self.requests = Gauge("requests_in_progress", "Requests running or waiting.", **own)
        self.reload_failures = Counter("reload_failures", "Failed tries at a new version.", ["index"], **own)
        self.last_sync = Gauge(
            "last_sync_timestamp_seconds", "When the last good build or sync began, or 0.", ["index"], **own
        )
        self._responses = Counter("responses", "HTTP responses.", ["status"], **own)
        self._version = Gauge("version", "The version being served.", ["index"], **own)
        self._load_seconds = Gauge("load_seconds", "How long that version took to load.", ["index"], **own)

    def answered(self, status: int) -> None:
        self._responses.labels(status).inc()

    def loaded(self, index: str, version: int, seconds: float) -> None:
        self._version.labels(index).set(version)
        self._load_seconds.labels(index).set(seconds)
        self.reload_failures.labels(index)  # An alert on its increase needs the zero before the first one.

    def families(self) -> Families:
        return [
            (
                metric.name,
                metric.documentation,
                metric.type,
                [sample[:3] for sample in metric.samples if not sample.name.endswith("_created")],
            )
            for metric in self._registry.collect()
        ]


def exposition(replicas: Mapping[str, Families]) -> bytes:
    """Sums would fall whenever a replica stopped, which Prometheus reads as a reset."""
    return generate_latest(_Joined(replicas))


class _Joined(Collector):
    def __init__(self, replicas: Mapping[str, Families]) -> None:
        self._replicas = replicas

    def collect(self) -> Iterator[Metric]:
        joined: dict[str, Metric] = {}
        for replica, families in self._replicas.items():
            for name, documentation, kind, samples in families:
                metric = joined.setdefault(name, Metric(name, documentation, kind))
                for sample, labels, value in samples:
                    metric.add_sample(sample, {**labels, "replica": replica}, value)
        yield from joined.values()
