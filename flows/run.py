"""What the flows share: a pool of Ray workers, a Prefect task for each stage, and an artifact for each run."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from prefect import task
from prefect.artifacts import create_table_artifact
from prefect.cache_policies import NO_CACHE

from lateshard.flows.placement import Placement
from lateshard.indexing.progress import Display, Silent
from lateshard.indexing.storage.log import Log
from lateshard.indexing.storage.store import Store
from lateshard.indexing.writing.job import Job
from lateshard.indexing.writing.report import Report
from lateshard.indexing.writing.request import Request
from lateshard.indexing.writing.visibility import Visibility
from lateshard.workers.cluster import connect
from lateshard.workers.pool import Pool


def as_task(name: str, stage: Callable[[], Any]) -> Any:
    """Results stay in memory: receipts in the store are what a rerun resumes from."""
    results = []

    # Prefect walks whatever a task returns, and a stage's result can be large.
    @task(name=name, cache_policy=NO_CACHE, persist_result=False)
    def run() -> None:
        results.append(stage())

    run()
    return results[0]


@contextmanager
def pool(
    placement: Placement, trust_remote_code: bool, probe: Callable[[], None] | None = None
) -> Iterator[Pool]:
    progress = Display() if placement.progress else Silent()
    with (
        connect(placement.ray_address),
        Pool(placement.workers, placement.gpus_per_worker, trust_remote_code, progress, probe) as workers,
    ):
        yield workers


def leave_artifact(operation: str, values: dict[str, Any]) -> None:
    rows = [
        {"name": name, "value": ascii(value) if isinstance(value, str) else value}
        for name, value in values.items()
    ]
    create_table_artifact(
        rows, key=f"lateshard-{operation}", description=f"Counts and checks of a {operation}"
    )


def run_job(request: Request, placement: Placement) -> Report:
    job = Job(Log(Store(request.index)), request)
    outcome = "failed"
    try:
        with pool(
            placement, request.options.trust_remote_code, Visibility.of(job.write, job.splits).check
        ) as workers:
            job.run(workers, as_task)
        outcome = "succeeded"
    except BaseException:
        job.discard()
        raise
    finally:
        counts = job.report.model_dump(
            exclude={"checks", "skipped_ids", "duplicate_ids", "bad_rows", "warnings"}
        )
        leave_artifact(request.operation, {"outcome": outcome, **counts, **job.report.checks})
    return job.report
