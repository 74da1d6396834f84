"""The process of one scheduled run.

Started by `schedule.serve`, with the operation and the run's id. The sources follow on its standard input, since
the server holds only the start of a long list.
"""

import json
import logging
import sys
import uuid
from typing import Any

from lateshard.flows import documents, upkeep
from lateshard.flows.outcome import shared_outcome
from lateshard.flows.session import prefect_session
from lateshard.flows.stopping import CancelledError
from lateshard.indexing.core.errors import ConflictError
from lateshard.workers.child import tied_to_parent

logger = logging.getLogger("lateshard")

FLOWS = {"sync": documents.sync, "rebuild": documents.rebuild, "maintain": upkeep.maintain}


def run(operation: str, run_id: str, sources: list[str]) -> Any:
    from prefect.flow_engine import run_flow

    with prefect_session() as server:
        flow_run = server.client.read_flow_run(uuid.UUID(run_id))
        if sources:
            flow_run.parameters["sources"] = sources
        return run_flow(FLOWS[operation], flow_run=flow_run)


def execute(operation: str, run_id: str, sources: list[str]) -> str:
    """How the run ended, in words."""
    try:
        with shared_outcome() as outcome:
            report = outcome.of(lambda: run(operation, run_id, sources)).model_dump()
    except (CancelledError, ConflictError) as error:
        return f"cancelled: {error}"
    except Exception as error:
        return f"failed: {error}"
    for warning in report.get("warnings", ()):
        logger.warning("%s", warning)
    version = report.pop("version")
    counts = [
        f"{name.replace('_', ' ')} {count:,}"
        for name, count in report.items()
        if type(count) is int and count
    ]
    return f"completed: {', '.join([f'version {version}', *counts])}."


def main() -> None:
    logger.addHandler(logging.StreamHandler())
    logger.propagate = False  # Prefect puts a handler of its own on the root logger.
    sources = json.loads(sys.stdin.readline())
    with tied_to_parent() as announce:
        announce(json.dumps(execute(sys.argv[1], sys.argv[2], sources)))


if __name__ == "__main__":
    main()
