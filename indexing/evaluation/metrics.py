"""Each query's scores, by trec_eval's definitions."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

NDCG = "nDCG@10"
MEASURES = (NDCG, "RR@10", "R@100", "R@1000")
AGREEMENT = "agreement@10"
BEST_FOUND = "best_found"


class Ranking(NamedTuple):
    """One query's documents, by number and best first."""

    documents: np.ndarray
    scores: np.ndarray

    def without(self, document: int | None, most: int) -> "Ranking":
        kept = np.flatnonzero(self.documents != document)[:most]
        return Ranking(self.documents[kept], self.scores[kept])


def measure(
    rankings: Sequence[Ranking], grades: Sequence[dict[int, int]], names: Sequence[str] = MEASURES
) -> dict[str, np.ndarray]:
    """A value for each measure and query. A query with no hits, or no relevant document, gets zero."""
    values = {name: np.zeros(len(rankings)) for name in names}
    for at, (ranking, own) in enumerate(zip(rankings, grades, strict=True)):
        found = np.array([max(own.get(document, 0), 0) for document in ranking.documents.tolist()])
        ideal = np.array(sorted((grade for grade in own.values() if grade > 0), reverse=True))
        for name in names if len(ideal) else ():
            kind, depth = name.split("@")
            values[name][at] = _FORMULAS[kind](found[: int(depth)], ideal, int(depth))
    return values


def _gain(grades: np.ndarray) -> float:
    return float((grades / np.log2(np.arange(len(grades)) + 2)).sum())


_FORMULAS: dict[str, Callable[[np.ndarray, np.ndarray, int], float]] = {
    "nDCG": lambda found, ideal, depth: _gain(found) / _gain(ideal[:depth]),
    "RR": lambda found, ideal, depth: 1 / (np.flatnonzero(found)[0] + 1) if found.any() else 0.0,
    "R": lambda found, ideal, depth: np.count_nonzero(found) / len(ideal),
}
"""From the grades of the hits down to a depth, and those of all relevant documents, highest first."""


def agreement(rankings: Sequence[Ranking], exact: Sequence[Ranking]) -> np.ndarray:
    """For each query, the share of exact search's documents that were found."""
    pairs = zip(rankings, exact, strict=True)
    return np.array(
        [
            np.isin(best.documents, found.documents).mean() if len(best.documents) else 1.0
            for found, best in pairs
        ]
    )


def best_found(rankings: Sequence[Ranking], exact: Sequence[Ranking]) -> np.ndarray:
    """For each query, 1 if exact search's best document was found or it has none, and otherwise 0."""
    return agreement(rankings, [Ranking(best.documents[:1], best.scores[:1]) for best in exact])
