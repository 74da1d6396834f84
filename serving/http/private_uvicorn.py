"""All that rests on uvicorn's inner names. Check it when uvicorn is upgraded."""

import asyncio
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from lateshard.serving import limits


class BoundedConnection(HttpToolsProtocol):
    """uvicorn would wait for ever for a client to finish a head or take a reply, and takes a head of any size."""

    _head_bytes: int | None = None
    """Counted while a request's head is arriving."""
    _to_ask: asyncio.TimerHandle | None = None
    _to_read: asyncio.TimerHandle | None = None

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self._to_ask = self.loop.call_later(limits.KEEP_ALIVE_SECONDS, transport.abort)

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
            self._to_ask = self.loop.call_later(limits.KEEP_ALIVE_SECONDS, self.transport.abort)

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
