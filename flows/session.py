"""Gives a flow a Prefect server: the user's, or an embedded one that lasts as long as the block."""

import logging
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from typing import Any

from lateshard.flows.private_prefect import UNROOTED_LOGGERS
from lateshard.flows.shown import public
from lateshard.flows.stopping import CancelledError
from lateshard.indexing.core.errors import ClusterError
from lateshard.indexing.storage.folders import cache_root
from lateshard.workers.child import Child, WorkFolder, environment

# A run needs these next, so they load while the embedded server starts.
LOADED_MEANWHILE = ("prefect.main", "prefect.flow_engine", "prefect.task_engine", "prefect.events.worker")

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


@dataclass
class PrefectServer:
    url: str
    process: Child | None = None
    """That of an embedded server."""
    client: Any = None

    def __str__(self) -> str:
        return "a local Prefect server" if self.process else f"the Prefect server at {public(self.url)}"

    def require_running(self) -> None:
        """An embedded server that has stopped does not come back."""
        if self.process and (failure := self.process.failure()):
            raise failure

    def explained(self, error: BaseException) -> ClusterError:
        """Why a request failed, and what to do."""
        response = getattr(error, "response", None)
        cause = str(error.__cause__ or error) if response is None else f"it answered {response.status_code}"
        if not self.process:
            return ClusterError(
                f"Cannot use {self} ({cause}). Start it or correct its credentials, or unset PREFECT_API_URL to "
                "use an embedded server."
            )
        try:
            self.require_running()
            _home().require_space()
        except ClusterError as failure:
            return failure
        return ClusterError(f"Prefect's embedded server failed ({cause}). {_home().advice}")


@contextmanager
def prefect_session(*, schedules: bool = False) -> Iterator[PrefectServer]:
    """Call flows inside this block. A server that Prefect's settings name is used as it is.

    With `schedules`, an embedded server also plans the runs of deployments.
    """
    from prefect.context import FlowRunContext, TaskRunContext
    from prefect.settings import get_current_settings

    url = get_current_settings().api.url
    if context := FlowRunContext.get() or TaskRunContext.get():
        server = PrefectServer(str(context.client.api_url), client=context.client)
        with _in_our_words(server):
            yield server
        return

    from lateshard.flows.outage import bounded_client

    with (
        nullcontext(_named_server(url)) if url else _embedded_server(schedules) as server,
        _silence(),
        _in_our_words(server),
        bounded_client() as server.client,
    ):
        yield server


def _home() -> WorkFolder:
    """Where the embedded server keeps its record of runs."""
    return WorkFolder(cache_root() / "prefect" / version("prefect"), "Prefect's database", "LATESHARD_CACHE")


@contextmanager
def _in_our_words(server: PrefectServer) -> Iterator[None]:
    import httpx
    from prefect.exceptions import Abort

    try:
        yield
    except Abort as refusal:
        raise CancelledError(f"The Prefect server would not let the run go on: {refusal}") from refusal
    except (httpx.HTTPError, RuntimeError) as error:
        failed = error.__cause__ if isinstance(error, RuntimeError) else error  # as from the version check
        if (
            isinstance(failed, httpx.RequestError | httpx.HTTPStatusError)
            and failed.request.url.netloc == httpx.URL(server.url).netloc
        ):
            raise server.explained(failed) from error
        raise


def _named_server(url: str) -> PrefectServer:
    import httpx

    from lateshard.flows.outage import impatient_client

    server = PrefectServer(url)
    try:
        with impatient_client() as client:
            client.read_flows(limit=1)  # unlike the health check, this needs the right credentials
    except (httpx.HTTPError, httpx.InvalidURL, RuntimeError, ValueError) as error:
        raise server.explained(error) from error
    return server


@contextmanager
def _embedded_server(schedules: bool) -> Iterator[PrefectServer]:
    home = _home()
    password = f"lateshard:{secrets.token_hex(32)}"
    # The user's own Prefect settings could point this server at their database.
    variables = {name: value for name, value in os.environ.items() if not name.upper().startswith("PREFECT_")}
    variables |= SERVER_SETTINGS | {
        "PREFECT_HOME": str(home.path),
        "PREFECT_SERVER_API_AUTH_STRING": password,
    }
    arguments = ["--schedules"] if schedules else []
    name = "Prefect's embedded server"
    with Child(name, "lateshard.flows.server", arguments, variables, home.path, works_in=home) as process:
        for module in LOADED_MEANWHILE:
            import_module(module)
        url = process.wait_until_ready()
        with _settings_for(url, password, home.path):
            yield PrefectServer(url, process)


@contextmanager
def _settings_for(url: str, password: str, home: Path) -> Iterator[None]:
    from prefect import settings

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
        yield


@contextmanager
def _silence() -> Iterator[None]:
    """Keep Prefect's records off the console. Those of runs still reach its database."""
    import_module("prefect.main")  # This sets up Prefect's logging, which would undo ours.
    loggers = [logging.getLogger(name) for name in ("prefect", *UNROOTED_LOGGERS)]
    before = [(logger, logger.handlers, logger.propagate) for logger in loggers]
    for logger in loggers:
        logger.handlers, logger.propagate = [logging.NullHandler()], False
    try:
        yield
    finally:
        for logger, handlers, propagate in before:
            logger.handlers, logger.propagate = handlers, propagate
