"""Bounds what Serve's proxy holds for slow clients. It takes a replica's whole reply, however little is read.

Serve config files name `lateshard.serving.proxy.middlewares`, so this module keeps its place.
"""

import asyncio
import gc

from starlette.datastructures import Headers
from starlette.middleware import Middleware
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from lateshard.serving import limits
from lateshard.serving.engine.budget import Budget, Claim
from lateshard.serving.http.replies import error_reply
from lateshard.serving.http.transfer import send_in_pieces

CONTROLLER_OPTIONS = {
    "runtime_env": {"env_vars": {"RAY_SERVE_HTTP_PROXY_CALLBACK_IMPORT_PATH": f"{__name__}.middlewares"}}
}
"""For `serve.start`. Proxies inherit the controller's environment."""


def middlewares() -> list[Middleware]:
    return [Middleware(BoundedReplies)]


class BoundedReplies:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._replies = Budget("replies", limits.REPLIES_BYTES)
        self._uncollected = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        gave_up = False

        async def send_in_time(message: Message) -> None:
            async with asyncio.timeout(limits.SEND_SECONDS):
                await send(message)

        async def send_counted(message: Message) -> None:
            """Once it gives up, it drops the rest. An error would leave the proxy's generator holding the reply."""
            nonlocal gave_up
            self._uncollected += len(message.get("body", b""))
            if gave_up:
                return
            try:
                if message["type"] == "http.response.start":
                    claim.take(int(Headers(raw=message.get("headers", [])).get("content-length", 0)))
                await send_in_pieces(send_in_time, message)
            except limits.BusyError as error:
                gave_up = True
                await error_reply(error)(scope, receive, send_in_time)
            except TimeoutError:  # The server closes a connection whose reply is left unfinished.
                gave_up = True

        with Claim(self._replies) as claim:
            await self._app(scope, receive, send_counted)
        # The proxy leaves replies in reference cycles, and Python collects by the count of objects, not their size.
        if self._uncollected > limits.MAX_REPLY_BYTES:
            self._uncollected = 0
            asyncio.get_running_loop().call_soon(gc.collect)
