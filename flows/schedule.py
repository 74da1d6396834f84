"""Puts a flow on a cron deployment, and serves that deployment's runs, one at a time.

Prefect's own runner would work through every run that was missed, and print a traceback for each failure.
"""

from __future__ import annotations

import json
import os
import re
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import httpx
from prefect import states
from prefect.client.schemas.objects import FlowRun
from prefect.client.schemas.responses import SetStateStatus
from prefect.exceptions import ObjectNotFound
from prefect.schedules import Cron
from prefect.settings import get_current_settings
from prefect.types.entrypoint import EntrypointType
from xxhash import xxh32_hexdigest

from lateshard.flows.scheduled_run import FLOWS
from lateshard.flows.session import Server, prefect_session
from lateshard.flows.shown import is_abridged, shown
from lateshard.indexing.core.errors import ClusterError, InputError, LateshardError
from lateshard.indexing.core.values import Value
from lateshard.indexing.storage.log import Log
from lateshard.indexing.storage.store import Store
from lateshard.workers.child import Child

SCHEDULER_TAG = "auto-scheduled"  # A run that somebody started by hand lacks it, and is never skipped.
POLL_SECONDS = 2.0
OUTAGE_SECONDS = 900.0
"""How long the server may be out of reach before the schedule gives up."""

Tell = Callable[[str], None]


def serve(operation: str, parameters: dict[str, Any], cron: str, timezone: str, tell: Tell) -> None:
    """Never returns: Ctrl-C ends it, and pauses the deployment."""
    next_time(cron, timezone)
    with prefect_session(schedules=True) as server:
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
    from prefect._vendor.croniter import croniter  # the parser that the server uses

    try:
        now = datetime.now(ZoneInfo(timezone))
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise InputError(f"{timezone!r} is no time zone. Give a name such as UTC or Asia/Tokyo.") from None
    try:
        Cron(cron, timezone=timezone)
        return croniter(cron, now).get_next(datetime)
    except ValueError:
        raise InputError(
            f"{cron!r} is no cron expression, or names a day that never comes. Give the minute, hour, day, "
            "month and weekday, in quotes: '30 2 * * *' is every night at 02:30."
        ) from None


class _Deployment:
    def __init__(self, server: Server, operation: str, tell: Tell) -> None:
        self._server = server
        self._client = server.client
        self._operation = operation
        self._tell = tell
        self._sources: list[str] = []
        self._shown_sources: list[str] = []
        self._id: uuid.UUID | None = None
        self._version = uuid.uuid4().hex[:12]  # tells this process's deployment from a successor's

    def apply(self, parameters: dict[str, Any], cron: str, timezone: str) -> str:
        """An operation on an index has one deployment, which a later schedule takes over."""
        flow, index = FLOWS[self._operation], parameters["index"]
        label = re.sub(r"[^\w-]", "-", index.rpartition("/")[2])
        name = f"{label}-{xxh32_hexdigest(os.fsencode(index))}"
        as_json: dict[str, Any] = {
            key: value.model_dump(mode="json", exclude_defaults=True) if isinstance(value, Value) else value
            for key, value in parameters.items()
        }
        stored = shown(as_json)
        self._sources, self._shown_sources = as_json.get("sources", []), stored.get("sources", [])
        self._id = flow.to_deployment(
            name,
            schedule=Cron(cron, timezone=timezone),
            parameters=stored,
            paused=False,
            version=self._version,
            entrypoint_type=EntrypointType.MODULE_PATH,
        ).apply()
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
                while run := self._claim():
                    self._execute(run)
                lost_at = None
            except httpx.HTTPError as error:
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

    def _claim(self) -> FlowRun | None:
        """A run that is due, now ours. One run does the work of all that were missed before it."""
        due = self._client.get_scheduled_flow_runs_for_deployments([self._id], datetime.now(UTC))
        if any(is_abridged(self._sources_of(run)) for run in due) and self._is_taken_over():
            return None  # Only the successor has these sources.
        due.sort(key=lambda run: run.next_scheduled_start_time)
        missed = [run for run in due if SCHEDULER_TAG in run.tags][:-1]
        for run in missed:
            skipped = states.Cancelled(
                name="Skipped", message="A later run came due before this one could start."
            )
            self._client.set_flow_run_state(run.id, skipped)
        if missed:
            self._tell(f"Skipped {len(missed)} missed run{'s' * (len(missed) > 1)}.")
        for run in due:
            # The server lets one process through, if several serve this deployment.
            if run not in missed and self._propose(run, states.Pending()):
                return run
        return None

    def _sources_of(self, run: FlowRun) -> list[str]:
        """Whoever starts a run by hand may give it others."""
        sources = run.parameters.get("sources") or []
        return self._sources if sources == self._shown_sources else sources

    def _execute(self, run: FlowRun) -> None:
        before = _version_of(run)
        try:
            self._tell(f"Run {run.name} started.")
            outcome = self._in_own_process(run)
        except ClusterError:
            outcome = f"crashed: its process died. {_change(before, _version_of(run))}"
            with suppress(httpx.HTTPError):
                self._propose(run, states.Crashed(message="Its process died."))
        except BaseException:
            with suppress(httpx.HTTPError, ObjectNotFound):
                if not self._client.read_flow_run(run.id).state.is_completed():
                    stopped = states.Cancelled(message="The schedule was stopped.")
                    self._client.set_flow_run_state(run.id, stopped, force=True)
            raise
        self._tell(f"Run {run.name} {outcome}")

    def _in_own_process(self, run: FlowRun) -> str:
        """So that nothing which a run leaks or breaks can reach the next."""
        variables = os.environ | get_current_settings().to_environment_variables(exclude_unset=True)
        arguments = [self._operation, str(run.id)]
        with Child("The run", "lateshard.flows.scheduled_run", arguments, variables, quiet=False) as child:
            child.send(json.dumps(self._sources_of(run)))
            child.wait_until_stopped()
            return json.loads(child.wait_until_ready())

    def _propose(self, run: FlowRun, state: states.State) -> bool:
        try:
            return self._client.set_flow_run_state(run.id, state).status == SetStateStatus.ACCEPT
        except ObjectNotFound:
            return False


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
