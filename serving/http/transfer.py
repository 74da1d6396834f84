"""Taking a request from a client and giving it the reply, at whatever pace it goes, if it stays at all."""

import asyncio
from collections.abc import Awaitable
from typing import TypeVar

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.types import Message, Receive, Send

from lateshard.serving import limits
from lateshard.serving.engine.budget import Claim

T = TypeVar("T")

WATCH_AFTER_SECONDS = 0.02
"""Watching a client takes a task, which a quick request is spared."""


async def read_body(request: Request, limit: int, claim: Claim) -> bytes:
    def check(size: int) -> None:
        if size > limit:
            raise HTTPException(413, f"The body is over the limit of {limit >> 20} MiB. Send less at a time.")

    check(int(request.headers.get("content-length", 0)))
    pieces, size, weight = [], 0, 0
    try:
        async with asyncio.timeout(limits.BODY_SECONDS):
            async for piece in request.stream():
                pieces.append(piece)
                size, weight = size + len(piece), weight + _weight(piece)
                check(size)
                claim.take(weight)
    except TimeoutError:
        raise HTTPException(408, f"The body did not arrive within {limits.BODY_SECONDS} seconds.") from None
    return b"".join(pieces)


def _weight(json: bytes) -> int:
    """About the memory that some JSON takes with its parsed form, where each value is an object."""
    return 2 * len(json) + 40 * json.count(b",") + 100 * (json.count(b"[") + json.count(b"{"))


async def while_connected(work: Awaitable[T], receive: Receive) -> T:
    """Cancel the work, and raise `ClientDisconnect`, if the client leaves. Its body has been read."""
    watchers: list[asyncio.Task[None]] = []

    async def watch() -> None:
        while (await receive())["type"] != "http.disconnect":
            pass
        staying.reschedule(0)

    loop = asyncio.get_running_loop()
    timer = loop.call_later(WATCH_AFTER_SECONDS, lambda: watchers.append(loop.create_task(watch())))
    try:
        async with asyncio.timeout(None) as staying:
            return await work
    except TimeoutError:
        raise ClientDisconnect from None
    finally:
        timer.cancel()
        for watcher in watchers:
            watcher.cancel()


async def send_in_pieces(send: Send, message: Message) -> None:
    """A server buffers whatever one call gives it, and makes only the next call wait for the client."""
    body, piece = message.get("body", b""), limits.PIECE_BYTES
    if len(body) <= piece:
        await send(message)
        return
    for start in range(0, len(body), piece):
        has_more = start + piece < len(body) or message.get("more_body", False)
        await send({**message, "body": body[start : start + piece], "more_body": has_more})
