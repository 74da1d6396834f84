"""One evaluation, from its files to its results."""

import json
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from lateshard.indexing.core.errors import InputError
from lateshard.indexing.core.progress import Progress
from lateshard.indexing.evaluation.judged import Judged, load_judged
from lateshard.indexing.evaluation.metrics import AGREEMENT, BEST_FOUND, agreement, best_found, measure
from lateshard.indexing.evaluation.options import EvalOptions
from lateshard.indexing.evaluation.outputs import check_outputs, write_runs, write_text
from lateshard.indexing.evaluation.queries import Topic, read_queries
from lateshard.indexing.evaluation.results import Evaluation, Result
from lateshard.indexing.evaluation.searching import (
    Answer,
    Encoded,
    Searcher,
    encode_topic,
    modes_of,
    text_modes,
)
from lateshard.indexing.evaluation.selves import with_selves
from lateshard.indexing.evaluation.sparsity import sparsity
from lateshard.indexing.models.loaded import Models
from lateshard.indexing.modes.registry import HYBRID, MODES
from lateshard.indexing.modes.splade import Splade
from lateshard.indexing.modes.summary import summarize
from lateshard.indexing.search.snapshot import Snapshot
from lateshard.indexing.shards.catalog import Catalog
from lateshard.indexing.sources.fields import Field
from lateshard.indexing.storage.counts import live_documents
from lateshard.indexing.storage.log import Log

if TYPE_CHECKING:
    from lateshard.indexing.evaluation.baselines import Baseline

T = TypeVar("T")
R = TypeVar("R")

NO_GROUP = "(none)"


def evaluate(log: Log, options: EvalOptions, progress: Progress) -> Evaluation:
    snapshot = Snapshot(
        Catalog(log.store, log.head() if options.version is None else log.at(options.version))
    )
    if not live_documents(snapshot.manifest):
        raise InputError("The index holds no documents. Add some before evaluating it.")
    evaluation = _Evaluator(snapshot, options, progress).run()
    if options.runs is not None:
        write_runs(options.runs, evaluation, snapshot.catalog)
    if options.report is not None:
        from lateshard.indexing.evaluation.report import page

        write_text(options.report, [page(evaluation, snapshot)])
    return evaluation


class _Evaluator:
    def __init__(self, snapshot: Snapshot, options: EvalOptions, progress: Progress) -> None:
        """Finds what is wrong with the input before any query is run."""
        self._snapshot, self._options, self._progress = snapshot, options, progress
        self._models = Models(snapshot.manifest.settings, trust_remote_code=options.trust_remote_code)
        present = text_modes(snapshot)
        names = options.modes or (
            present if len(present) == 1 and not options.weights else (*present, HYBRID)
        )
        self._modes: dict[str, tuple[str, ...]] = {
            name: modes_of(snapshot, name, options.weights) for name in names
        }
        self._grades = None
        if options.qrels is None:
            topics = _spread(read_queries(options.queries, options.encoding), options.limit)
            self._topics = with_selves(topics, {}, snapshot.catalog)
        else:
            judged = load_judged(options.queries, options.qrels, options.encoding)
            self._topics = with_selves(_spread(judged.topics, options.limit), judged.grades, snapshot.catalog)
            self._grades = Judged(self._topics, judged.grades).numbered(snapshot.catalog)
        self._groups = _groups(self._topics, options.group_by) if options.group_by else {}
        check_outputs(options)
        self._baselines: dict[str, Baseline] = {}
        for name in dict.fromkeys(options.baselines):
            from lateshard.indexing.evaluation.baselines import load_baseline

            self._baselines[name] = load_baseline(name, snapshot, options.trust_remote_code)

    def run(self) -> Evaluation:
        needed = sorted({mode for modes in self._modes.values() for mode in modes})
        queries = self._timed(
            "encode", self._topics, lambda topic: encode_topic(self._snapshot, self._models, topic, needed)
        )
        results = {name: self._mode(name, queries) for name in self._modes}
        results |= {name: self._baseline(name, baseline) for name, baseline in self._baselines.items()}
        return Evaluation(self._snapshot.version, self._topics, self._groups, results)

    def _mode(self, name: str, queries: list[Encoded]) -> Result:
        searcher = Searcher(self._snapshot, self._models, name, self._options.exact, self._options.weights)
        answers = self._timed(name, queries, searcher.answer)
        found = best = [answer.ranking for answer in answers]
        if not self._options.exact and (name == HYBRID or MODES[name].prunes):
            exact = Searcher(self._snapshot, self._models, name, True, self._options.weights)
            best = self._each(f"{name}, exact", queries, lambda query: exact.answer(query).ranking)
        if self._grades is None:
            quality = {AGREEMENT: agreement(found, best)}
        else:

            def deepen(at: int) -> Answer:
                return replace(answers[at], ranking=searcher.deepen(queries[at], answers[at].ranking))

            answers = self._each(f"{name}, recall", range(len(queries)), deepen)
            quality = measure([answer.ranking for answer in answers], self._grades)
        quality[BEST_FOUND] = best_found(found, best)
        sizes = summarize(self._snapshot.manifest)["bytes"]
        extra = {}
        if name == Splade.name:
            extra = sparsity(self._snapshot, [each.query.encoded[name][0] for each in queries])
        return Result(answers, quality, sum(sizes[mode] for mode in self._modes[name]), extra)

    def _baseline(self, name: str, baseline: "Baseline") -> Result:
        size = baseline.prepare(self._progress)
        answers = self._timed(name.partition(":")[0], self._topics, baseline.answer)
        return Result(answers, measure([answer.ranking for answer in answers], self._grades or []), size)

    def _timed(self, stage: str, items: Sequence[T], function: Callable[[T], R]) -> list[R]:
        function(items[-1])  # Loading models, mapping files and compiling kernels are no query's latency.
        return self._each(stage, items, function)

    def _each(self, stage: str, items: Sequence[T], function: Callable[[T], R]) -> list[R]:
        results = []
        with self._progress.stage(stage, len(items), "queries") as advance:
            for item in items:
                results.append(function(item))
                advance(1)
        return results


def _spread(topics: list[Topic], limit: int | None) -> list[Topic]:
    """Evenly spaced ones, since files of queries are often sorted by subject or language."""
    count = min(limit or len(topics), len(topics))
    return [topics[at * len(topics) // count] for at in range(count)]


def _groups(topics: list[Topic], name: str) -> dict[str, np.ndarray]:
    field = Field(repr(name), (name,), "--group-by")
    field.require(dict.fromkeys(key for topic in topics for key in topic.fields))
    places: dict[str, list[int]] = {}
    for at, topic in enumerate(topics):
        value = topic.fields.get(field.find(topic.fields) or "")
        label = (
            value.strip() if isinstance(value, str) else json.dumps(value, default=str, ensure_ascii=False)
        )
        places.setdefault(label if label and value is not None else NO_GROUP, []).append(at)
    return {label: np.array(places[label]) for label in sorted(places)}
