"""An HTTP server inside a replica."""

import asyncio
import socket
import threading
from typing import Any

import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from lateshard.serving import limits

DRAIN_SECONDS = 15
KEEP_ALIVE_SECONDS = 90
"""Longer than clients and load balancers keep an idle connection, so that it is they who close it."""


class _Connection(HttpToolsProtocol):
    """uvicorn would wait for ever for a client to finish a head or take a reply, and takes a head of any size."""

    _head_bytes: int | None = None
    """Counted while a request's head is arriving."""
    _to_ask: asyncio.TimerHandle | None = None
    _to_read: asyncio.TimerHandle | None = None

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self._to_ask = self.loop.call_later(KEEP_ALIVE_SECONDS, transport.abort)

    def connection_lost(self, error: Exception | None) -> None:
        super().connection_lost(error)
        _cancel(self._to_ask)
        _cancel(self._to_read)

    def data_received(self, data: bytes) -> None:
        if self._head_bytes is not None:
            self._head_bytes += len(data)
        super().data_received(data)
        if (self._head_bytes or 0) > limits.MAX_HEAD_BYTES:
            self.send_400_response(f"The address and headers are over {limits.MAX_HEAD_BYTES >> 10} KiB.")
        if not self._to_ask and (self.cycle is None or self.cycle.response_complete):
            self._to_ask = self.loop.call_later(KEEP_ALIVE_SECONDS, self.transport.abort)

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._head_bytes = 0

    def on_headers_complete(self) -> None:
        super().on_headers_complete()
        _cancel(self._to_ask)
        self._head_bytes = self._to_ask = None

    def pause_writing(self) -> None:
        super().pause_writing()
        # Closing would wait for the buffer to empty.
        self._to_read = self.loop.call_later(limits.SEND_SECONDS, self.transport.abort)

    def resume_writing(self) -> None:
        super().resume_writing()
        _cancel(self._to_read)


def _cancel(timer: asyncio.TimerHandle | None) -> None:
    if timer:
        timer.cancel()


class Listener:
    """Runs an app on a bound socket, in a thread."""

    def __init__(self, app: ASGIApp, listening: socket.socket) -> None:
        config = uvicorn.Config(
            app,
            http=_Connection,
            lifespan="off",
            ws="none",
            log_config=None,
            access_log=False,
            server_header=False,
            proxy_headers=False,
            timeout_keep_alive=KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=DRAIN_SECONDS,
        )
        # Otherwise the kernel holds megabytes for each slow client, and shows its progress only that coarsely.
        listening.setsockopt(socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, limits.PIECE_BYTES)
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
