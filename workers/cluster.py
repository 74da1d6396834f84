"""Connects this process to Ray: to the user's session, to a named cluster, or to a local one of its own."""

from __future__ import annotations

import logging
import os
import signal
import socket
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from lateshard.indexing.core.errors import ClusterError
from lateshard.indexing.core.precision import runtime_env
from lateshard.workers import private_ray
from lateshard.workers.child import environment
from lateshard.workers.local_ray import LocalRay, new_credentials

if TYPE_CHECKING:
    from lateshard.workers.health import Health

logger = logging.getLogger("lateshard.workers")

REACH_SECONDS = 5
RAY_CLIENT_PORT = 10001
CLIENT_ATTEMPTS = 4
# What a head says when the process that it forked for a client has died. See `FORK_SWITCH`.
LOST_FORK = ("Starting Ray client server failed", "Proxy failed to Connect to backend")
SWITCHES = {
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",  # An older Ray prints a tip about this one unless it is set.
}
SET_BY_RAY = ("PYTHONBREAKPOINT", "RAY_CLIENT_MODE")


@contextmanager
def connect(address: str | None = None, *, wait: bool = True) -> Iterator[None]:
    """Be connected to Ray for the block. Nested blocks share the outermost one's connection.

    With no address and no RAY_ADDRESS, this starts a local Ray and removes it afterwards. A session that
    the user has opened is used as it is. With `wait=False` a local Ray starts in the background, and the
    block must not use Ray except inside a nested `connect()`, such as a `RayRunner`'s.
    """
    global _connection
    with _lock:
        connection = _connection = _connection or _Connection(address)
        if address and connection.owned and address != connection.address:
            raise ClusterError(
                f"Cannot join Ray at {address} while connected to {connection.address or 'a local Ray'}. "
                "Use one cluster at a time in a process."
            )
        connection.users += 1
    try:
        if wait:
            with _lock:
                connection.join()
        yield
    finally:
        with _lock:
            connection.users -= 1
            if not connection.users:
                _connection = None
                connection.close()


def require_cluster() -> None:
    """Inside `connect()`: raises ClusterError, with the cause, if the cluster has been lost."""
    if _connection and _connection.health:
        _connection.health.require()


class _Connection:
    def __init__(self, address: str | None) -> None:
        self.users = 0
        self.address = address or os.environ.get("RAY_ADDRESS") or None
        self.owned = not ("ray" in sys.modules and sys.modules["ray"].is_initialized())
        self.health: Health | None = None
        self._head: LocalRay | None = None
        with ExitStack() as stack:
            is_local = self.owned and self.address in (None, "local")
            credentials = new_credentials() if is_local else {}
            if self.owned:
                stack.enter_context(_token(credentials))
            if is_local:
                self._head = stack.enter_context(LocalRay(credentials))
            self._exit = stack.pop_all()

    def join(self) -> None:
        if self.health:
            return
        if self.owned:
            self._start_session()
        from lateshard.workers.health import Health

        self.health = Health(self.address if self.owned else None, self._head)
        self._exit.callback(self.health.close)

    def _start_session(self) -> None:
        self._exit.enter_context(environment(SWITCHES, also_restore=SET_BY_RAY))
        import ray

        self._exit.enter_context(private_ray.driver_settings(required=self._head is not None))
        address = self._head.wait_until_ready() if self._head else _reachable(str(self.address))
        self._exit.callback(ray.shutdown)
        on_terminate = signal.getsignal(signal.SIGTERM)
        try:
            with environment({"RAY_ADDRESS": address}):
                _init(address)
        except Exception as error:
            failure = self._head and self._head.failure()
            raise failure or ClusterError(f"Cannot join the Ray cluster at {address}: {error}") from error
        finally:  # `ray.init` installs a handler that exits, which must not replace the caller's.
            if on_terminate is not None and threading.current_thread() is threading.main_thread():
                signal.signal(signal.SIGTERM, on_terminate)

    def close(self) -> None:
        self._exit.close()


_lock = threading.RLock()
_connection: _Connection | None = None


def _init(address: str) -> None:
    import ray

    inherited = runtime_env() or None  # Serve's replicas get the job's.
    for left in reversed(range(CLIENT_ATTEMPTS)):
        try:
            ray.init(address, logging_level=logging.ERROR, log_to_driver=False, runtime_env=inherited)
            return
        except ConnectionAbortedError as error:
            if not left or not any(words in str(error) for words in LOST_FORK):
                raise
            logger.warning("The Ray head failed to start a process for this client. Trying again.")


def _reachable(address: str) -> str:
    """The address to join. Ray itself would try a dead one for minutes."""
    try:
        if address == "auto" and (address := private_ray.auto_address() or address) == "auto":
            return address
        through_client = "://" in address
        parts = urlsplit(address if through_client else f"//{address}")
        port = parts.port or (RAY_CLIENT_PORT if through_client else None)
        if not parts.hostname or not port:
            raise ValueError("expected HOST:PORT, ray://HOST:PORT or auto")
        socket.create_connection((parts.hostname, port), REACH_SECONDS).close()
    except (OSError, ValueError) as error:
        raise ClusterError(
            f"Cannot reach a Ray cluster at {address} ({error}). Check the address, or leave out "
            "--ray-address and RAY_ADDRESS to run on this machine."
        ) from error
    if not through_client and private_ray.has_no_node_here():
        raise ClusterError(
            f"This machine is not a node of the Ray cluster at {address}. Run the command on one of its "
            f"nodes, or connect with ray://{parts.hostname}:{RAY_CLIENT_PORT}."
        )
    return address


@contextmanager
def _token(credentials: Mapping[str, str]) -> Iterator[None]:
    try:
        with environment(credentials):
            private_ray.forget_token()
            yield
    finally:
        private_ray.forget_token()
