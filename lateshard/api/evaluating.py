"""Measuring an index, in this process."""

import os
from typing import Any

from lateshard.indexing.core.progress import Display, Silent
from lateshard.indexing.evaluation import evaluate as engine
from lateshard.indexing.evaluation.options import EvalOptions
from lateshard.indexing.storage.log import Log
from lateshard.indexing.storage.store import Store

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

    The options are `modes`, `baselines`, `group_by`, `limit`, `exact`, `report`, `runs`, `encoding`,
    `version` and `trust_remote_code`.
    """
    chosen = EvalOptions.of(queries=queries, qrels=qrels, **options)
    return engine.evaluate(Log(Store(index)), chosen, Display() if progress else Silent()).summary
