"""Measuring an index and tuning it, in this process."""

import os
from typing import Any

from lateshard.indexing.core.progress import Display, Silent
from lateshard.indexing.evaluation import evaluate as engine
from lateshard.indexing.evaluation.judged import load_judged
from lateshard.indexing.evaluation.options import EvalOptions
from lateshard.indexing.storage.log import Log
from lateshard.indexing.storage.store import Store
from lateshard.indexing.upkeep import weighing

Location = str | os.PathLike[str]


def evaluate(
    index: Location,
    queries: Location,
    qrels: Location | None = None,
    *,
    progress: bool = True,
    **options: Any,
) -> dict[str, dict[str, Any]]:
    """Quality, latency and size, by mode: what `lateshard eval --json` prints.

    The options are `modes`, `weights`, `baselines`, `group_by`, `limit`, `exact`, `report`, `runs`, `encoding`,
    `version` and `trust_remote_code`.
    """
    chosen = EvalOptions.of(queries=queries, qrels=qrels, **options)
    return engine.evaluate(Log(Store(index)), chosen, Display() if progress else Silent()).summary


def tune(
    index: Location,
    queries: Location,
    qrels: Location,
    *,
    dry_run: bool = False,
    encoding: str | None = None,
    trust_remote_code: bool = False,
    progress: bool = True,
) -> weighing.TuneReport:
    """Fit the weights of hybrid search, and store them in the index if they win under cross-validation."""
    judged, shown = load_judged(queries, qrels, encoding), Display() if progress else Silent()
    return weighing.tune(Log(Store(index)), judged, dry_run, trust_remote_code, shown)
