"""Puts a flow on a cron deployment, and has Prefect's `Runner` serve it.

That runner claims each run, gives it a process, cancels it when asked, and notices a crash. Left to poll by
itself, as under `flow.serve`, it would work through every missed run, and end the run in progress when the server
is briefly away. So it is started once for each run that is worth making.
"""

import asyncio
import os
import re
import signal
import time
import uuid
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from contextvars import copy_context
from datetime import UTC, datetime
from multiprocessing import resource_tracker
from typing import Any
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import httpx
from prefect.client.schemas.objects import FlowRun
from prefect.exceptions import ObjectNotFound
from prefect.runner import Runner
from prefect.schedules import Cron
from prefect.settings import PREFECT_CLIENT_MAX_RETRIES, temporary_settings
from prefect.states import Cancelled
from prefect.types.entrypoint import EntrypointType
from xxhash import xxh32_hexdigest

from lateshard.flows.private_prefect import next_cron_time
from lateshard.flows.scheduled_run import RUN_ENVIRONMENT, Tell, served_flow
from lateshard.flows.session import PrefectServer, prefect_session
from lateshard.flows.shown import is_abridged, shown
from lateshard.indexing.core.errors import ClusterError, InputError, LateshardError
from lateshard.indexing.core.values import Value
from lateshard.indexing.storage.log import Log
from lateshard.indexing.storage.store import Store
from lateshard.workers.child import environment

SCHEDULER_TAG = "auto-scheduled"  # A run that somebody started by hand lacks it, and is never skipped.
POLL_SECONDS = 2.0
OUTAGE_SECONDS = 900.0
"""How long the server may be out of reach before the schedule gives up."""


def serve(operation: str, parameters: dict[str, Any], cron: str, timezone: str, tell: Tell) -> None:
    """Never returns: Ctrl-C ends it, and pauses the deployment."""
    next_time(cron, timezone)
    with (
        prefect_session(schedules=True) as server,
        environment(RUN_ENVIRONMENT),
        temporary_settings({PREFECT_CLIENT_MAX_RETRIES: 2}),  # so that a lost server costs a run seconds
    ):
        deployment = _Deployment(server, operation, tell)
        try:
            name = deployment.apply(parameters, cron, timezone)
            tell(f"Serving {name} on {server}. Ctrl-C stops it.")
            tell(f"The first run is at {next_time(cron, timezone):%Y-%m-%d %H:%M:%S} ({timezone}).")
            deployment.serve()
        finally:
            deployment.pause()
            tell("Stopped.")


def next_time(cron: str, timezone: str) -> datetime:
    """Also refuses what the server would accept and never run, such as the 31st of February."""
    try:
        now = datetime.now(ZoneInfo(timezone))
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise InputError(f"{timezone!r} is no time zone. Give a name such as UTC or Asia/Tokyo.") from None
    try:
        Cron(cron, timezone=timezone)
        return next_cron_time(cron, now)
    except ValueError:
        raise InputError(
            f"{cron!r} is no cron expression, or names a day that never comes. Give the minute, hour, day, "
            "month and weekday, in quotes: '30 2 * * *' is every night at 02:30."
        ) from None


class _Deployment:
    def __init__(self, server: PrefectServer, operation: str, tell: Tell) -> None:
        self._server = server
        self._client = server.client
        self._operation = operation
        self._tell = tell
        # `pause_on_shutdown` would pause a deployment that a newer command has taken over.
        self._runner = Runner(limit=1, prefetch_seconds=0, pause_on_shutdown=False)
        self._id: uuid.UUID | None = None
        self._version = uuid.uuid4().hex[:12]  # tells this process's deployment from a successor's

    def apply(self, parameters: dict[str, Any], cron: str, timezone: str) -> str:
        """An operation on an index has one deployment, which a later schedule takes over."""
        flow, index = served_flow(self._operation, parameters.get("sources"), self._tell), parameters["index"]
        label = re.sub(r"[^\w-]", "-", index.rpartition("/")[2])
        name = f"{label}-{xxh32_hexdigest(os.fsencode(index))}"
        as_json = {
            key: value.model_dump(mode="json", exclude_defaults=True) if isinstance(value, Value) else value
            for key, value in parameters.items()
        }
        self._id = self._runner.add_flow(
            flow,
            name,
            schedule=Cron(cron, timezone=timezone),
            parameters=shown(as_json),
            paused=False,
            version=self._version,
            entrypoint_type=EntrypointType.MODULE_PATH,
        )
        return f"{flow.name}/{name}"

    def pause(self) -> None:
        """So that the server plans no runs while nobody serves them."""
        with suppress(httpx.HTTPError, ObjectNotFound):
            if self._id and not self._is_taken_over():
                self._client.pause_deployment(self._id)

    def _is_taken_over(self) -> bool:
        return self._client.read_deployment(self._id).version != self._version

    def serve(self) -> None:
        lost_at = None
        while True:
            try:
                while run := self._next_run():
                    self._execute(run)
                lost_at = None
            except (
                httpx.HTTPError,
                RuntimeError,
                ExceptionGroup,
            ) as error:  # The runner wraps httpx's errors.
                self._server.require_running()
                if lost_at is None:
                    lost_at = time.monotonic()
                    self._tell(f"{self._server.explained(error)} Trying again.")
                if time.monotonic() - lost_at > OUTAGE_SECONDS:
                    raise ClusterError(
                        f"The Prefect server has not answered for {OUTAGE_SECONDS / 60:g} minutes. "
                        "Check it, and start the schedule again."
                    ) from error
            time.sleep(POLL_SECONDS)

    def _next_run(self) -> FlowRun | None:
        """The one that the runner will take. One run does the work of all that were missed before it."""
        due = self._client.get_scheduled_flow_runs_for_deployments([self._id], datetime.now(UTC))
        if any(is_abridged(run.parameters.get("sources") or ()) for run in due) and self._is_taken_over():
            return None  # Only the successor has these sources.
        due.sort(key=lambda run: run.next_scheduled_start_time)
        missed = [run for run in due if SCHEDULER_TAG in run.tags][:-1]
        for run in missed:
            skipped = Cancelled(name="Skipped", message="A later run came due before this one could start.")
            self._client.set_flow_run_state(run.id, skipped)
        if missed:
            self._tell(f"Skipped {len(missed)} missed run{'s' * (len(missed) > 1)}.")
        return next((run for run in due if run not in missed), None)

    def _execute(self, run: FlowRun) -> None:
        before = _version_of(run)
        try:
            _serve_once(self._runner)
        except KeyboardInterrupt:  # A runner that is stopped may leave its run as Running or Crashed.
            with suppress(httpx.HTTPError, ObjectNotFound):
                if not self._client.read_flow_run(run.id).state.is_completed():
                    stopped = Cancelled(message="The schedule was stopped.")
                    self._client.set_flow_run_state(run.id, stopped, force=True)
            raise
        with suppress(ObjectNotFound):
            if self._client.read_flow_run(run.id).state.is_crashed():
                self._tell(f"Run {run.name} crashed: its process died. {_change(before, _version_of(run))}")


def _serve_once(runner: Runner) -> None:
    """On a thread, so that this one keeps the signals, and can stop the run in good order."""
    # A run's process inherits the thread's mask, and so is spared a terminal's Ctrl-C. The tracker would lift it.
    resource_tracker.ensure_running()
    with ThreadPoolExecutor(1) as thread:
        thread.submit(signal.pthread_sigmask, signal.SIG_BLOCK, [signal.SIGINT])
        served = thread.submit(copy_context().run, asyncio.run, runner.start(run_once=True))
        try:
            served.result()
        finally:
            while not served.done():
                if runner.started:
                    runner.execute_in_background(runner.astop)
                wait([served], 0.2)


def _version_of(run: FlowRun) -> int | None:
    """That of the run's index: 0 if there is none yet, and None if it cannot be read."""
    try:
        tip = Log(Store(str(run.parameters.get("index")))).tip()
    except LateshardError:
        return None
    return tip.version if tip else 0


def _change(before: int | None, after: int | None) -> str:
    """What can be said of a run that could not report."""
    if before is None or after is None:
        return "See `lateshard versions` for whether it published."
    if after == before:
        return "It published nothing, and the next run reuses its finished shards."
    return f"The index has gone from version {before} to {after} since it began."
