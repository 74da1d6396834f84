"""What the flows share: a runner on Ray, a Prefect task for each stage, and an artifact for each run."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from inspect import signature
from typing import Any

import httpx
import orjson
from prefect import Flow, State, flow, task
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.actions import ArtifactCreate
from prefect.context import FlowRunContext
from prefect.settings import PREFECT_CLIENT_MAX_RETRIES, temporary_settings
from prefect.states import Cancelled

from lateshard.flows.outcome import Outcome
from lateshard.flows.placement import Placement
from lateshard.flows.shown import discreet
from lateshard.flows.stopping import Cancellable, CancelledError, interruptible, stop_if_cancelled
from lateshard.indexing.core.errors import ConflictError, StoreError
from lateshard.indexing.core.progress import Display, Silent
from lateshard.workers.cluster import connect
from lateshard.workers.runner import RayRunner

logger = logging.getLogger("lateshard.flows")

RETRY_DELAYS = [2, 15]
"""Seconds before each further try of a task that the store has failed. The store retries each request too."""


def with_body(original: Flow, body: Callable[..., Any]) -> Flow:
    """A flow of the same name and parameters. Its body may hold what must not reach the server, such as records."""

    @discreet
    @flow(name=original.name, persist_result=False)
    @wraps(original.fn)
    def run(*arguments: Any, **named: Any) -> Any:
        return body(**signature(original.fn).bind(*arguments, **named).arguments)

    return run


def as_task(name: str, stage: Callable[[], Any]) -> Any:
    """Results stay in memory: receipts in the store are what a rerun resumes from."""
    results = []
    retries = 0 if name == "publish" else len(RETRY_DELAYS)  # A commit that seemed to fail may have landed.

    @task(
        name=name,
        retries=retries,
        retry_delay_seconds=RETRY_DELAYS,
        retry_condition_fn=_may_pass,
        cache_policy=NO_CACHE,
        persist_result=False,
    )
    def run() -> None:
        results.append(stage())  # Prefect walks whatever a task returns, and a stage's result can be large.

    stop_if_cancelled()
    run()
    return results[0]


def _may_pass(_task: object, _run: object, failure: State) -> bool:
    is_transient = isinstance(failure.data, StoreError)
    if is_transient:
        logger.warning("%s Trying that stage again.", failure.data)
    return is_transient


@contextmanager
def ray_runner(
    placement: Placement, trust_remote_code: bool, probe: Callable[[], None] | None = None
) -> Iterator[RayRunner]:
    progress = Cancellable(Display() if placement.progress else Silent())
    with (
        interruptible(),
        connect(placement.ray_address),
        RayRunner(placement.workers, placement.gpus_per_worker, trust_remote_code, progress, probe) as runner,
    ):
        yield runner


def recorded(
    operation: str, outcome: Outcome, work: Callable[[], Any], facts: Callable[[], dict[str, Any]]
) -> Any:
    """What a flow returns: the result of its work. However that ends, the facts go into an artifact.

    A run that another writer overtook, or that was cancelled, has done no wrong and ends as cancelled.
    Its caller still gets the error.
    """
    ending = "interrupted"
    try:
        result = outcome.of(work)
        ending = "succeeded"
        return result
    except (CancelledError, ConflictError) as error:
        ending = "cancelled"
        return Cancelled(message=str(error), data=error)
    except Exception:
        ending = "failed"
        raise
    finally:
        leave_artifact(operation, {"outcome": ending, "published": outcome.version, **facts()})


def leave_artifact(operation: str, values: dict[str, Any]) -> None:
    context = FlowRunContext.get()
    artifact = ArtifactCreate(
        type="table",
        key=f"lateshard-{operation}",
        description=f"Counts and checks of the {operation} run",
        data=orjson.dumps(
            [{"name": name, "value": value} for name, value in values.items()], default=float
        ).decode(),
        flow_run_id=context.flow_run.id,
    )
    try:
        with temporary_settings({PREFECT_CLIENT_MAX_RETRIES: 2}):
            context.client.create_artifact(artifact)
    except httpx.HTTPError as error:  # This must not hide how the run ended.
        logger.warning("The Prefect server did not take the run's artifact (%s).", type(error).__name__)
