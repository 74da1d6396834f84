"""Connects this process to Ray: to the user's session, to a named cluster, or to a private local one."""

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
from lateshard.workers.child import environment
from lateshard.workers.private import PrivateRay, private_credentials

if TYPE_CHECKING:
    from lateshard.workers.health import Health

logger = logging.getLogger("lateshard.workers")

REACH_SECONDS = 5
RAY_CLIENT_PORT = 10001
CLIENT_ATTEMPTS = 4
# What a head says when the process that it forked for a client has died. See `FORK_SWITCH`.
LOST_FORK = ("Starting Ray client server failed", "Proxy failed to Connect to backend")
SET_BY_RAY = ("PYTHONBREAKPOINT", "RAY_CLIENT_MODE")


@contextmanager
def connect(address: str | None = None, *, wait: bool = True) -> Iterator[None]:
    """Be connected to Ray for the block. Nested blocks share the outermost one's connection.

    With no address and no RAY_ADDRESS, this starts a private Ray and removes it afterwards. A session that
    the user has opened is used as it is. With `wait=False` a private Ray starts in the background, and the
    block must not use Ray except inside a nested `connect()`, such as a `Pool`'s.
    """
    global _connection
    with _lock:
        connection = _connection = _connection or _Connection(address)
        if address and connection.owned and address != connection.address:
            raise ClusterError(
                f"Cannot join Ray at {address} while connected to {connection.address or 'a private Ray'}. "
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
        self._head: PrivateRay | None = None
        with ExitStack() as stack:
            private = self.owned and self.address in (None, "local")
            credentials = private_credentials() if private else {}
            if self.owned:
                stack.enter_context(_token(credentials))
            if private:
                self._head = stack.enter_context(PrivateRay(credentials))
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
        self._exit.enter_context(environment({}, also_restore=SET_BY_RAY))
        import ray

        self._exit.enter_context(_driver_settings())
        address = self._head.wait_until_ready() if self._head else _reachable(str(self.address))
        self._exit.callback(ray.shutdown)
        try:
            with environment({"RAY_ADDRESS": address}), _own_sigterm_handler():
                _init(address)
        except Exception as error:
            failure = self._head and self._head.failure()
            raise failure or ClusterError(f"Cannot join the Ray cluster at {address}: {error}") from error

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
    from ray._private import services

    try:
        if address == "auto":
            address = services.get_ray_address_from_environment(address, None)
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
    if not through_client and not services.find_node_ids():
        raise ClusterError(
            f"This machine is not a node of the Ray cluster at {address}. Run the command on one of its "
            f"nodes, or connect with ray://{parts.hostname}:{RAY_CLIENT_PORT}."
        )
    return address


@contextmanager
def _token(credentials: Mapping[str, str]) -> Iterator[None]:
    try:
        with environment(credentials):
            _forget_token()
            yield
    finally:
        _forget_token()


def _forget_token() -> None:
    """Ray reads its token once, and a process may use several clusters in turn."""
    if raylet := sys.modules.get("ray._raylet"):
        raylet.Config.initialize("")
        raylet.AuthenticationTokenLoader.instance().reset_cache()


@contextmanager
def _own_sigterm_handler() -> Iterator[None]:
    """`ray.init` installs a handler that exits. That is better than none, but must not replace the caller's."""
    before = signal.getsignal(signal.SIGTERM)
    try:
        yield
    finally:
        if callable(before) and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, before)


@contextmanager
def _driver_settings() -> Iterator[None]:
    """Ray reads its switches from the environment on import, which may be long past, so set them directly."""
    from ray._private import ray_constants, worker

    changes = [
        # Otherwise Ray swaps a loopback address for one that it finds by aiming a socket at a public host.
        (ray_constants, "ENABLE_RAY_CLUSTER", False),
        # Otherwise, under `uv run`, Ray uploads the working folder and builds a second environment.
        (ray_constants, "RAY_ENABLE_UV_RUN_RUNTIME_ENV", False),
        # Ray prints notices, such as a worker's death, on stdout, which belongs to --json. It has no switch.
        (worker, "print_to_stdstream", lambda notice, **_: logger.debug("Ray: %s", notice["lines"])),
    ]
    with ExitStack() as undo:
        for module, name, value in changes:
            undo.callback(setattr, module, name, getattr(module, name))
            setattr(module, name, value)
        on_terminate = signal.getsignal(signal.SIGTERM)
        if (
            isinstance(on_terminate, signal.Handlers)
            and threading.current_thread() is threading.main_thread()
        ):
            undo.callback(signal.signal, signal.SIGTERM, on_terminate)  # `ray.init` installs its own
        yield
