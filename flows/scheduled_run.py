"""What a schedule's flow does in the process that Prefect gives each run."""

import logging
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable
from typing import Any

from prefect import Flow, State
from prefect.runtime import flow_run

from lateshard.flows import documents, upkeep
from lateshard.flows.run import with_body
from lateshard.flows.shown import shown
from lateshard.indexing.core.spelling import keep_flags

FLOWS = {"sync": documents.sync, "rebuild": documents.rebuild, "maintain": upkeep.maintain}
RUN_ENVIRONMENT = {f"PREFECT_LOGGING_HANDLERS_{name}_LEVEL": "CRITICAL" for name in ("CONSOLE", "DEBUG")}
"""Otherwise Prefect would print a traceback for each failure."""

Tell = Callable[[str], None]


def served_flow(operation: str, sources: list[str] | None, tell: Tell) -> Flow:
    """The operation's flow, which here says how it ends, and knows the sources that the server holds a part of."""

    def run(**parameters: Any) -> Any:
        keep_flags()
        logger = logging.getLogger("lateshard")
        logger.addHandler(logging.StreamHandler())
        threading.Thread(target=_stop_with_parent, daemon=True).start()
        # Whoever starts a run by hand may give it other sources.
        if sources and parameters["sources"] == shown({"sources": sources})["sources"]:
            parameters["sources"] = sources
        name = flow_run.name
        tell(f"Run {name} started.")
        try:
            result = FLOWS[operation].fn(**parameters)
        except Exception as error:
            tell(f"Run {name} failed: {error}")
            raise
        except BaseException:
            tell(f"Run {name} cancelled: it was told to stop.")
            raise
        if isinstance(result, State):
            tell(f"Run {name} cancelled: {result.message}")
            return result
        for warning in getattr(result, "warnings", ()):
            logger.warning("%s", warning)
        counts = [
            f"{key.replace('_', ' ')} {count:,}"
            for key, count in result
            if type(count) is int and count and key != "version"
        ]
        tell(f"Run {name} completed: {', '.join([f'version {result.version}', *counts])}.")
        return result

    return with_body(FLOWS[operation], run)


def _stop_with_parent() -> None:
    """Prefect would let a run outlive a command that is killed outright."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os.kill(os.getpid(), signal.SIGTERM)
