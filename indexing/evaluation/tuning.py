"""Fitting the weights of hybrid search to judged queries, and telling by cross-validation whether that helps."""

from dataclasses import replace
from itertools import product

import numpy as np

from lateshard.indexing.core.errors import InputError
from lateshard.indexing.core.progress import Progress
from lateshard.indexing.core.values import Value
from lateshard.indexing.evaluation.judged import Judged
from lateshard.indexing.evaluation.metrics import NDCG, Ranking, measure
from lateshard.indexing.evaluation.queries import Topic
from lateshard.indexing.evaluation.searching import K, encode_topic, text_modes
from lateshard.indexing.evaluation.selves import with_selves
from lateshard.indexing.evaluation.uncertainty import differences, interval
from lateshard.indexing.models.loaded import Models
from lateshard.indexing.modes.registry import HYBRID, MODES
from lateshard.indexing.search.options import SearchOptions
from lateshard.indexing.search.search import Search, rank
from lateshard.indexing.search.snapshot import Snapshot

FOLDS = 5
LEAST_QUERIES = 10
STEPS = 10
"""The weights that are tried are multiples of one over this."""


class Fit(Value):
    weights: dict[str, float]
    """The best on all the queries."""
    queries: int
    ndcg_before: float
    """With the weights that the index had."""
    ndcg_after: float
    """Each query with weights that were fitted without it."""
    interval: tuple[float, float]
    """Of the difference, at 95%."""
    wins: bool
    """By more than chance."""


def fit(snapshot: Snapshot, models: Models, judged: Judged, progress: Progress) -> Fit:
    modes = text_modes(snapshot)
    if len(modes) < 2:
        raise InputError(f"Only {modes[0]} can search this index by text, so there are no weights to fit.")
    if len(judged.topics) < LEAST_QUERIES:
        raise InputError(
            f"Tuning needs at least {LEAST_QUERIES} judged queries, and there are {len(judged.topics)}."
        )
    grades = judged.numbered(snapshot.catalog)
    tried = _to_try({mode: (snapshot.manifest.weights or {}).get(mode, MODES[mode].weight) for mode in modes})

    rows = []
    with progress.stage("Tuning", len(grades), "queries") as advance:
        for topic, own in zip(
            with_selves(judged.topics, judged.grades, snapshot.catalog), grades, strict=True
        ):
            rows.append(measure(_rankings(snapshot, models, topic, tried), [own] * len(tried), [NDCG])[NDCG])
            advance(1)
    ndcg = np.array(rows)
    before, after = ndcg[:, 0], cross_validated(ndcg)
    gaps = differences({"before": before, "after": after})
    return Fit(
        weights=tried[_best(ndcg)],
        queries=len(ndcg),
        ndcg_before=before.mean(),
        ndcg_after=after.mean(),
        interval=interval(after - before),
        wins="before" in gaps and gaps["before"]["real"],
    )


def cross_validated(ndcg: np.ndarray) -> np.ndarray:
    """From [queries, weights]: each query's figure under the weights that are best on the other folds."""
    folds = np.random.default_rng(0).permutation(len(ndcg)) % FOLDS
    chosen = np.array([_best(ndcg[folds != fold]) for fold in range(FOLDS)])
    return ndcg[np.arange(len(ndcg)), chosen[folds]]


def _best(ndcg: np.ndarray) -> int:
    return int(ndcg.mean(axis=0).round(9).argmax())


def _to_try(present: dict[str, float]) -> list[dict[str, float]]:
    """The present weights, and then the others from the nearest on, so that a tie changes them least."""
    first = np.array([*present.values()]) / sum(present.values())
    grid = [
        np.array(each) / STEPS for each in product(range(STEPS + 1), repeat=len(first)) if sum(each) == STEPS
    ]
    ordered = [first, *sorted(grid, key=lambda each: np.abs(each - first).sum())]
    return [dict(zip(present, each.tolist(), strict=True)) for each in ordered]


def _rankings(
    snapshot: Snapshot, models: Models, topic: Topic, tried: list[dict[str, float]]
) -> list[Ranking]:
    """What a search gives under each of the weights. Each mode searches only once."""
    modes, options = tuple(tried[0]), SearchOptions(k=topic.depth(K), mode=HYBRID)
    query = replace(encode_topic(snapshot, models, topic, modes).query, mode=HYBRID, modes=modes)
    found = Search(snapshot, query, options).collect()

    def ranking(weights: dict[str, float]) -> Ranking:
        # A mode with no weight puts forward no candidates.
        proposed = {key: each for key, each in found.proposed.items() if weights[key[0]]}
        if not any(each.any() for each in proposed.values()):
            return Ranking(found.groups[:0], np.zeros(0))
        ranked = rank(replace(found, proposed=proposed), replace(query, weights=weights), options)
        documents = found.groups[found.chunks.searchsorted(ranked.chunks)]
        return Ranking(documents, np.array(ranked.scores)).without(topic.itself, K)

    return [*map(ranking, tried)]
