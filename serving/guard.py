"""Decides, before any route runs, whether a request may be answered."""

import asyncio
import re

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from lateshard.serving import limits
from lateshard.serving.addresses import is_loopback
from lateshard.serving.keys import API_KEY, WRITE_KEY, Keys
from lateshard.serving.replies import error_reply
from lateshard.serving.service import Service

Headers = dict[bytes, bytes]

RECONNECT_EVERY = 64
"""A connection stays with one replica, so a busy replica closes some to let the others take them."""

_PROBES = ("/healthz", "/readyz")
_PUBLIC = re.compile(r"/|/page/.*|/openapi\.json")
_DOCUMENTS = re.compile(r"/v1/indexes/[^/]*/documents")
_HOST = re.compile(r"\[(.*)\](?::\d*)?|([^:]*)(?::\d*)?")
_ALWAYS = [(b"x-content-type-options", b"nosniff"), (b"cache-control", b"no-store")]


class Guard:
    def __init__(self, app: ASGIApp, service: Service, keys: Keys, shares_port: bool = False) -> None:
        self._app = app
        self._service = service
        self._keys = keys
        self._shares_port = shares_port
        self._while_busy = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)  # Start and stop. No route takes a WebSocket.

        async def send_marked(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *_ALWAYS]
                if self._should_reconnect():
                    message["headers"].append((b"connection", b"close"))
                self._service.metrics.answered(message["status"])
            await send(message)

        try:
            await self._admit(scope, receive, send_marked)
        except HTTPException as refusal:
            await error_reply(refusal)(scope, receive, send_marked)
        except ClientDisconnect:
            pass

    async def _admit(self, scope: Scope, receive: Receive, send: Send) -> None:
        # Under a Serve route prefix, the path includes it.
        path, headers = scope["path"].removeprefix(scope.get("root_path", "")), dict(scope["headers"])
        if path in _PROBES:
            return await self._app(scope, receive, send)
        if self._keys.api is None:
            _check_local(scope, headers)
        if _PUBLIC.fullmatch(path):
            return await self._app(scope, receive, send)
        _check_origin(headers)
        writes = scope["method"] != "GET" and bool(_DOCUMENTS.match(path))
        self._check_key(headers.get(b"authorization", b""), writes)
        if path == "/metrics":
            return await self._app(scope, receive, send)

        service = self._service
        if service.requests >= limits.MAX_REQUESTS:
            raise HTTPException(503, f"{limits.MAX_REQUESTS} requests are waiting already. Try again soon.")
        service.requests += 1
        try:
            if scope["method"] == "POST":
                limit = limits.MAX_WRITE_BODY_BYTES if writes else limits.MAX_BODY_BYTES
                receive = _replay(await _read_body(Request(scope, receive), headers, limit))
            await self._app(scope, receive, send)
        finally:
            service.requests -= 1

    def _check_key(self, authorization: bytes, writes: bool) -> None:
        keys = self._keys
        if not keys.may_read(authorization):
            raise HTTPException(401, "The key is missing or wrong. Send `Authorization: Bearer KEY`.")
        if writes and keys.write is None:
            raise HTTPException(403, f"Writes are off. Start the server with {WRITE_KEY} set.")
        if writes and not keys.may_write(authorization):
            status = 401 if keys.api is None else 403
            raise HTTPException(status, "Writes need the write key. Send `Authorization: Bearer KEY`.")

    def _should_reconnect(self) -> bool:
        if not self._shares_port or self._service.requests < 2:
            return False
        self._while_busy += 1
        return self._while_busy % RECONNECT_EVERY == 0


def _check_local(scope: Scope, headers: Headers) -> None:
    """A page whose own name has been pointed at 127.0.0.1 counts as same-origin, but sends that name."""
    named = _HOST.fullmatch(headers.get(b"host", b"").decode("latin-1"))
    client = scope.get("client")
    if not (named and is_loopback(named[1] or named[2] or "") and client and is_loopback(client[0])):
        raise HTTPException(
            403, f"With no API key, this server answers only as localhost. Start it with {API_KEY} set."
        )


def _check_origin(headers: Headers) -> None:
    """A browser's own verdict comes first, since it holds behind a proxy that changes Host."""
    site, origin = headers.get(b"sec-fetch-site"), headers.get(b"origin")
    if site is not None:
        is_own = site in (b"same-origin", b"none")
    else:
        is_own = origin is None or origin.partition(b"://")[2] == headers.get(b"host")
    if not is_own:
        raise HTTPException(403, "Other sites' pages may not use this server. Call it from your back end.")


async def _read_body(request: Request, headers: Headers, limit: int) -> bytes:
    def check(size: int) -> None:
        if size > limit:
            raise HTTPException(413, f"The body is over the limit of {limit >> 20} MiB. Send less at a time.")

    check(int(headers.get(b"content-length", 0)))
    if headers.get(b"content-type", b"").partition(b";")[0].strip().lower() != b"application/json":
        raise HTTPException(415, "The body must be JSON. Send `Content-Type: application/json`.")
    body = bytearray()
    try:
        async with asyncio.timeout(limits.BODY_SECONDS):
            async for piece in request.stream():
                body += piece
                check(len(body))
    except TimeoutError:
        raise HTTPException(408, f"The body did not arrive within {limits.BODY_SECONDS} seconds.") from None
    return bytes(body)


def _replay(body: bytes) -> Receive:
    async def receive() -> Message:
        return {"type": "http.request", "body": body}

    return receive
