"""Each query's scores, and how far their mean can be trusted."""

from collections.abc import Sequence
from typing import NamedTuple

import ir_measures
import numpy as np

NDCG = "nDCG@10"
MEASURES = (NDCG, "RR@10", "R@100", "R@1000")
AGREEMENT = "agreement@10"
RESAMPLES = 2000
_BLOCK = 256
"""Queries that are scored together. ir-measures takes Python objects for every hit."""


class Ranking(NamedTuple):
    """One query's documents, by number and best first."""

    documents: np.ndarray
    scores: np.ndarray


def measure(
    rankings: Sequence[Ranking], grades: Sequence[dict[int, int]], names: Sequence[str] = MEASURES
) -> dict[str, np.ndarray]:
    """A value for each measure and query. A query with no hits gets zero."""
    measures = {ir_measures.parse_measure(name): name for name in names}
    values = {name: np.zeros(len(rankings)) for name in names}
    for first in range(0, len(rankings), _BLOCK):
        block = [at for at in range(len(rankings))[first : first + _BLOCK] if len(rankings[at].documents)]
        qrels = {
            str(at): {str(number): max(grade, 0) for number, grade in grades[at].items()} for at in block
        }
        # Ranks stand in for scores, since trec_eval would put tied documents in an order of its own.
        run = {
            str(at): {
                str(number): -float(rank) for rank, number in enumerate(rankings[at].documents.tolist())
            }
            for at in block
        }
        for metric in ir_measures.iter_calc(list(measures), qrels, run) if block else ():
            values[measures[metric.measure]][int(metric.query_id)] = metric.value
    return values


def agreement(rankings: Sequence[Ranking], exact: Sequence[Ranking]) -> np.ndarray:
    """For each query, the share of exact search's documents that were found."""
    pairs = zip(rankings, exact, strict=True)
    return np.array(
        [
            np.isin(best.documents, found.documents).mean() if len(best.documents) else 1.0
            for found, best in pairs
        ]
    )


def interval(values: np.ndarray) -> tuple[float, float]:
    """The 95% bootstrap interval of the mean over queries."""
    generator = np.random.default_rng(0)
    means = [values[generator.integers(len(values), size=len(values))].mean() for _ in range(RESAMPLES)]
    low, high = np.percentile(means, [2.5, 97.5])
    return float(low), float(high)
