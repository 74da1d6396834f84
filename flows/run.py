"""What the flows share: a pool of Ray workers, a Prefect task for each stage, and an artifact for each run."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import httpx
import orjson
from prefect import Flow, task
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.actions import ArtifactCreate
from prefect.context import FlowRunContext
from prefect.settings import PREFECT_CLIENT_MAX_RETRIES, temporary_settings
from prefect.states import Cancelled

from lateshard.flows.outcome import Outcome, shared_outcome
from lateshard.flows.placement import Placement
from lateshard.flows.shown import shown
from lateshard.flows.stopping import Cancellable, CancelledError, interruptible, stop_if_cancelled
from lateshard.indexing.core.errors import ConflictError
from lateshard.indexing.core.progress import Display, Silent
from lateshard.workers.cluster import connect
from lateshard.workers.runner import RayRunner

logger = logging.getLogger("lateshard.flows")


class _Discreet(Flow):
    def serialize_parameters(self, parameters: dict[str, Any]) -> dict[str, Any]:
        return shown(super().serialize_parameters(parameters))


def flow(name: str) -> Callable[[Callable[..., Any]], Any]:
    """As Prefect's decorator. The function gets its parameters whole, and the server what it may be `shown`."""
    return lambda function: _Discreet(function, name=f"lateshard-{name}", persist_result=False)


def as_task(name: str, stage: Callable[[], Any]) -> Any:
    """Results stay in memory: receipts in the store are what a rerun resumes from."""
    results = []

    # Prefect walks whatever a task returns, and a stage's result can be large.
    @task(name=name, cache_policy=NO_CACHE, persist_result=False, retries=0)
    def run() -> None:
        results.append(stage())

    stop_if_cancelled()
    run()
    return results[0]


@contextmanager
def pool(
    placement: Placement, trust_remote_code: bool, probe: Callable[[], None] | None = None
) -> Iterator[RayRunner]:
    progress = Cancellable(Display() if placement.progress else Silent())
    with (
        interruptible(),
        connect(placement.ray_address),
        RayRunner(
            placement.workers, placement.gpus_per_worker, trust_remote_code, progress, probe
        ) as workers,
    ):
        yield workers


def recorded(operation: str, work: Callable[[Outcome], Any], facts: Callable[[], dict[str, Any]]) -> Any:
    """What a flow returns: the result of its work. However that ends, the facts go into an artifact.

    A run that another writer overtook, or that was cancelled, has done no wrong and ends as cancelled.
    Its caller still gets the error.
    """
    ending = "interrupted"
    with shared_outcome() as outcome:
        try:
            result = outcome.of(lambda: work(outcome))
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
