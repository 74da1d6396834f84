"""Bounds the time that a run spends on a Prefect server which has gone.

Prefect would try each request for a minute, send several at a run's end, and hold the process at its exit.
"""

import logging
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import httpx

from lateshard.flows.private_prefect import stop_senders

REQUEST_SECONDS = 20
PATIENCE_SECONDS = 8
"""How long requests may go unanswered before the server is taken for gone."""
REST_SECONDS = 30
"""How long it is then left alone."""
ASK_SECONDS = 10
DRAIN_SECONDS = 10


class Outage:
    """Hooks for an httpx client, which fail its requests at once while the server is taken for gone."""

    def __init__(self) -> None:
        self._since: float | None = None
        self._sent = 0.0

    @property
    def is_on(self) -> bool:
        return self._since is not None

    def httpx_settings(self) -> dict[str, Any]:
        hooks = {"request": [self._before], "response": [self._after]}
        return {"timeout": REQUEST_SECONDS, "event_hooks": hooks}

    def _before(self, request: httpx.Request) -> None:
        now = time.monotonic()
        if self._since is None or now - self._sent > REQUEST_SECONDS + REST_SECONDS:
            self._since = now
        elif now - self._since > PATIENCE_SECONDS:
            raise httpx.TransportError("it does not answer", request=request)  # a kind that is not retried
        self._sent = now

    def _after(self, response: httpx.Response) -> None:
        if not response.is_server_error:
            self._since = None


@contextmanager
def impatient_client() -> Iterator[Any]:
    """A Prefect client that tries once."""
    from prefect.client.orchestration import get_client
    from prefect.settings import PREFECT_CLIENT_MAX_RETRIES, temporary_settings

    with (
        temporary_settings({PREFECT_CLIENT_MAX_RETRIES: 0}),
        get_client(httpx_settings={"timeout": ASK_SECONDS}, sync_client=True) as client,
    ):
        yield client


@contextmanager
def bounded_client() -> Iterator[Any]:
    """The client of the block's flows. What they have queued for the server is sent or dropped at the end."""
    from prefect.context import SyncClientContext

    outage = Outage()
    complains, logging.raiseExceptions = logging.raiseExceptions, False  # of each batch of logs that is lost
    try:
        with SyncClientContext(outage.httpx_settings()) as context:
            yield context.client
    finally:
        # In a thread with a running event loop, such as a notebook's, `drain_all` would not wait.
        with ThreadPoolExecutor(1) as thread:
            thread.submit(stop_senders, 0 if outage.is_on else DRAIN_SECONDS).result()
        logging.raiseExceptions = complains
