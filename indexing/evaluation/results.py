"""What an evaluation found, query by query, and its summary."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from lateshard.indexing.evaluation.metrics import NDCG
from lateshard.indexing.evaluation.queries import Topic
from lateshard.indexing.evaluation.searching import Answer
from lateshard.indexing.evaluation.uncertainty import differences, interval


@dataclass(frozen=True)
class Result:
    """One mode or baseline."""

    answers: list[Answer]
    quality: dict[str, np.ndarray]
    """For each measure, each query's value. The first measure is the main one."""
    bytes: int
    sparsity: dict[str, float] = field(default_factory=dict)

    def summary(self, places: np.ndarray) -> dict[str, Any]:
        """Means and percentiles over some of the queries."""
        encoding = np.array([self.answers[at].encode_seconds for at in places]) * 1000
        search = np.array([self.answers[at].search_seconds for at in places]) * 1000
        times = {"": encoding + search, "encode_": encoding, "search_": search}
        return {
            "queries": len(places),
            **{name: float(values[places].mean()) for name, values in self.quality.items()},
            **{
                f"{part}p{rank}_ms": float(np.percentile(values, rank))
                for part, values in times.items()
                for rank in (50, 95)
            },
        }


@dataclass(frozen=True)
class Evaluation:
    version: int
    topics: list[Topic]
    groups: dict[str, np.ndarray]
    """The places of the queries that have each value of the field to group by."""
    results: dict[str, Result]

    @cached_property
    def summary(self) -> dict[str, dict[str, Any]]:
        """The command's JSON."""
        summary = {name: self._summarize(result) for name, result in self.results.items()}
        if self.is_judged:
            for name, gap in differences(
                {name: each.quality[NDCG] for name, each in self.results.items()}
            ).items():
                summary[name]["difference"] = gap
        return summary

    @property
    def is_judged(self) -> bool:
        """If not, each mode was measured against itself, and no figure compares one with another."""
        return all(NDCG in result.quality for result in self.results.values())

    def _summarize(self, result: Result) -> dict[str, Any]:
        groups = {value: result.summary(places) for value, places in self.groups.items()}
        return {
            "version": self.version,
            **result.summary(np.arange(len(self.topics))),
            "queries_in_index": sum(topic.itself is not None for topic in self.topics),
            "bytes": result.bytes,
            **result.sparsity,
            "intervals": {name: list(interval(values)) for name, values in result.quality.items()},
            **({"groups": groups} if groups else {}),
        }
