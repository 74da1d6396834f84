"""An HTTP server inside a replica."""

import socket
import threading

import uvicorn
from starlette.types import ASGIApp

DRAIN_SECONDS = 15
KEEP_ALIVE_SECONDS = 90
"""Longer than clients and load balancers keep an idle connection, so that it is they who close it."""


class Listener:
    """Runs an app on a bound socket, in a thread."""

    def __init__(self, app: ASGIApp, listening: socket.socket) -> None:
        config = uvicorn.Config(
            app,
            lifespan="off",
            ws="none",
            log_config=None,
            access_log=False,
            server_header=False,
            proxy_headers=False,
            timeout_keep_alive=KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=DRAIN_SECONDS,
        )
        listening.listen(config.backlog)
        self._server = uvicorn.Server(config)
        self._thread = threading.Thread(target=self._server.run, args=[[listening]], daemon=True)
        self._thread.start()

    def is_alive(self) -> bool:
        return self._thread.is_alive()

    def stop(self) -> None:
        """Take no more connections, and finish the requests that have begun."""
        self._server.should_exit = True
        self._thread.join()
