"""The flow that measures an index. It runs in one process, so that its latencies are those of one searcher."""

from typing import Any

from prefect import flow

from lateshard.flows.run import as_task, leave_artifact
from lateshard.flows.shown import discreet
from lateshard.indexing.core.progress import Silent
from lateshard.indexing.evaluation import evaluate as engine
from lateshard.indexing.evaluation.options import EvalOptions
from lateshard.indexing.storage.log import Log
from lateshard.indexing.storage.store import Store


@discreet
@flow(name="lateshard-evaluate", persist_result=False)
def evaluate(index: str, options: EvalOptions) -> dict[str, dict[str, Any]]:
    """Measure each mode's quality, latency and size, and leave them as an artifact."""
    summary = as_task("evaluate", lambda: engine.evaluate(Log(Store(index)), options, Silent()).summary)
    figures = {
        f"{name} {figure}": value
        for name, values in summary.items()
        for figure, value in values.items()
        if not isinstance(value, dict)
    }
    leave_artifact("evaluation", figures)
    return summary
