"""An HTTP server inside a replica."""

import socket
import threading

import uvicorn
from starlette.types import ASGIApp

from lateshard.serving import limits
from lateshard.serving.http.private_uvicorn import BoundedConnection

_NOTSENT_LOWAT = getattr(socket, "TCP_NOTSENT_LOWAT", 25)
"""A Python built against old Linux headers, as conda-forge's is, lacks the name. The kernel knows the number."""


class Listener:
    """Runs an app on a bound socket, in a thread."""

    def __init__(self, app: ASGIApp, listening: socket.socket) -> None:
        config = uvicorn.Config(
            app,
            http=BoundedConnection,
            lifespan="off",
            ws="none",
            log_config=None,
            access_log=False,
            server_header=False,
            proxy_headers=False,
            timeout_keep_alive=limits.KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=limits.DRAIN_SECONDS,
        )
        # Otherwise the kernel holds megabytes for each slow client, and shows its progress only that coarsely.
        listening.setsockopt(socket.IPPROTO_TCP, _NOTSENT_LOWAT, limits.PIECE_BYTES)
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
