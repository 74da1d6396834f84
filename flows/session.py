"""Gives a flow a Prefect server: the user's, or an embedded one that lasts as long as the block."""

from __future__ import annotations

import logging
import os
import re
import secrets
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from importlib import import_module
from importlib.metadata import version
from pathlib import Path

from lateshard.indexing.errors import ClusterError
from lateshard.indexing.storage.folders import cache_root
from lateshard.workers.child import Child, environment

REACH_SECONDS = 10
DRAIN_SECONDS = 10
# A run needs these next, so they load while the embedded server starts.
LOADED_MEANWHILE = ("prefect.main", "prefect.flow_engine", "prefect.task_engine", "prefect.artifacts")
PREFECT_LOGGERS = ("prefect", "prefect._internal", "EventsWorker", "APILogWorker")

IDLE_SERVICES = (
    "CANCELLATION_CLEANUP",
    "CLEANUP_RECONCILER",
    "EVENT_PERSISTER",
    "FOREMAN",
    "LATE_RUNS",
    "PAUSE_EXPIRATIONS",
    "REPOSSESSOR",
    "TRIGGERS",
)
# What lateshard has no use for. The recorder of task runs stays on, and so does the scheduler.
SERVER_SETTINGS = {
    "PREFECT_SERVER_DATABASE_MIGRATE_ON_START": "false",
    "PREFECT_SERVER_REGISTER_BLOCKS_ON_START": "false",
    **{f"PREFECT_SERVER_SERVICES_{service}_ENABLED": "false" for service in IDLE_SERVICES},
    "PREFECT_SERVER_UI_ENABLED": "false",
    "PREFECT_SERVER_DATABASE_TIMEOUT": "60",  # another run may be writing
}


@contextmanager
def prefect_session(*, schedules: bool = False) -> Iterator[None]:
    """Call flows inside this block. A server that Prefect's settings name is used as it is.

    With `schedules`, an embedded server also plans the runs of deployments.
    """
    from prefect.context import FlowRunContext, TaskRunContext
    from prefect.settings import get_current_settings

    if FlowRunContext.get() or TaskRunContext.get():
        yield
    elif url := get_current_settings().api.url:
        _require_server(url)
        with silence():
            yield
    else:
        with _embedded_server(schedules):
            yield


def embedded_home() -> Path:
    """Where the embedded server keeps its record of runs."""
    return cache_root() / "prefect" / version("prefect")


def _require_server(url: str) -> None:
    import httpx
    from prefect.client.orchestration import get_client
    from prefect.settings import PREFECT_CLIENT_MAX_RETRIES, temporary_settings

    try:
        with (
            temporary_settings({PREFECT_CLIENT_MAX_RETRIES: 0}),
            get_client(httpx_settings={"timeout": REACH_SECONDS}, sync_client=True) as client,
        ):
            client.read_flows(limit=1)  # unlike the health check, this needs the right credentials
    except (httpx.HTTPError, httpx.InvalidURL, RuntimeError, ValueError) as error:
        cause = str(error.__cause__ or error)
        if isinstance(error, httpx.HTTPStatusError):
            cause = f"it answered {error.response.status_code}"
        without_password = re.sub(r"//[^/]*@", "//", url)
        raise ClusterError(
            f"Cannot use the Prefect server at {without_password} ({cause}). Start it or correct its "
            "credentials, or unset PREFECT_API_URL to use an embedded server."
        ) from error


@contextmanager
def _embedded_server(schedules: bool) -> Iterator[None]:
    home = embedded_home()
    try:
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise ClusterError(f"Cannot create {home} for Prefect's database: {error.strerror}.") from error
    password = f"lateshard:{secrets.token_hex(32)}"
    # The user's own Prefect settings could point this server at their database.
    variables = {name: value for name, value in os.environ.items() if not name.upper().startswith("PREFECT_")}
    variables |= SERVER_SETTINGS | {"PREFECT_HOME": str(home), "PREFECT_SERVER_API_AUTH_STRING": password}
    arguments = ["--schedules"] if schedules else []
    with Child("Prefect's embedded server", "lateshard.flows.server", arguments, variables, home) as server:
        for module in LOADED_MEANWHILE:
            import_module(module)
        with silence(), _client_of(server.wait_until_ready(), password, home):
            yield


@contextmanager
def _client_of(url: str, password: str, home: Path) -> Iterator[None]:
    from prefect import settings
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker

    updates = {
        settings.PREFECT_API_URL: url,
        settings.PREFECT_API_AUTH_STRING: password,
        settings.PREFECT_LOCAL_STORAGE_PATH: home / "storage",
        settings.PREFECT_CLIENT_CSRF_SUPPORT_ENABLED: False,
    }
    # A proxy could not reach this server, and must not see its password.
    exempt = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
    direct = exempt if exempt == "*" else ",".join(filter(None, [exempt, "127.0.0.1"]))
    with environment({"no_proxy": direct}), settings.temporary_settings(updates):
        try:
            yield
        finally:
            # Prefect sends these in the background, and would otherwise try at exit, with the server gone.
            # In a thread with a running event loop, such as a notebook's, `drain_all` would not wait.
            with ThreadPoolExecutor(1) as thread:
                for sender in (APILogWorker, EventsWorker):
                    thread.submit(sender.drain_all, DRAIN_SECONDS)


@contextmanager
def silence() -> Iterator[None]:
    """Keep Prefect's records off the console. Those of runs still reach its database."""
    import_module("prefect.main")  # This sets up Prefect's logging, which would undo ours.
    loggers = [logging.getLogger(name) for name in PREFECT_LOGGERS]
    before = [(logger, logger.handlers, logger.propagate) for logger in loggers]
    for logger in loggers:
        logger.handlers, logger.propagate = [logging.NullHandler()], False
    try:
        yield
    finally:
        for logger, handlers, propagate in before:
            logger.handlers, logger.propagate = handlers, propagate
