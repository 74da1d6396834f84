"""The process of one scheduled run. Started by `schedule.serve`, with the operation and the run's id."""

import json
import logging
import sys
import uuid

from lateshard.flows import documents, upkeep
from lateshard.flows.session import silence
from lateshard.flows.stopping import CancelledError
from lateshard.indexing.errors import ConflictError
from lateshard.workers.child import tied_to_parent

logger = logging.getLogger("lateshard")

FLOWS = {"sync": documents.sync, "rebuild": documents.rebuild, "maintain": upkeep.maintain}


def execute(operation: str, run_id: str) -> str:
    """How the run ended, in words."""
    from prefect.client.orchestration import get_client
    from prefect.exceptions import Abort
    from prefect.flow_engine import run_flow

    try:
        with get_client(sync_client=True) as client:
            run = client.read_flow_run(uuid.UUID(run_id))
        report = run_flow(FLOWS[operation], flow_run=run).model_dump()
    except (Abort, CancelledError, ConflictError) as error:
        return f"cancelled: {error}"
    except Exception as error:
        return f"failed: {error}"
    for warning in (*report.get("bad_rows", ()), *report.get("warnings", ())):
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
    with tied_to_parent() as announce, silence():
        announce(json.dumps(execute(*sys.argv[1:])))


if __name__ == "__main__":
    main()
