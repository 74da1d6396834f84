"""Decides, before any route runs, whether a request may be answered."""

import re

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from lateshard.serving import limits
from lateshard.serving.engine.budget import Claim
from lateshard.serving.engine.service import Service
from lateshard.serving.http.addresses import is_loopback
from lateshard.serving.http.api_keys import API_KEY, WRITE_KEY, ApiKeys
from lateshard.serving.http.replies import error_reply
from lateshard.serving.http.transfer import read_body, send_in_pieces, while_connected

Headers = dict[bytes, bytes]

RECONNECT_EVERY = 64
"""A connection stays with one replica, so a busy replica closes some to let the others take them."""

_PROBES = ("/healthz", "/readyz")
_PUBLIC = re.compile(r"/|/page/.*|/openapi\.json")
_DOCUMENTS = re.compile(r"/v1/indexes/[^/]*/documents")
_HOST = re.compile(r"\[(.*)\](?::\d*)?|([^:]*)(?::\d*)?")
_FORWARDED = {b"forwarded", b"x-forwarded-for", b"x-forwarded-host", b"x-real-ip", b"via"}
_ALWAYS = [(b"x-content-type-options", b"nosniff"), (b"cache-control", b"no-store")]


class Guard:
    def __init__(self, app: ASGIApp, service: Service, keys: ApiKeys, shares_port: bool = False) -> None:
        self._app = app
        self._service = service
        self._keys = keys
        self._shares_port = shares_port
        self._while_busy = 0
        self._working = 0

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
        except (HTTPException, limits.BusyError) as refusal:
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

        if scope["method"] == "POST":
            _check_json(headers)
        service = self._service
        service.requests += 1
        try:
            with Claim(service.replies) as room:
                messages = await self._answer({**scope, "state": {"room": room}}, receive, writes)
                if not writes:  # A writer learns its version, whatever others hold.
                    room.take(sum(len(message.get("body", b"")) for message in messages))
                for message in messages:
                    await send_in_pieces(send, message)
        finally:
            service.requests -= 1

    async def _answer(self, scope: Scope, receive: Receive, writes: bool) -> list[Message]:
        """The reply's messages. Only here does a request take a place in the queue, so a slow client holds none."""
        messages: list[Message] = []

        async def replay() -> Message:
            return {"type": "http.request", "body": body}

        async def keep(message: Message) -> None:
            messages.append(message)

        limit = limits.MAX_WRITE_BODY_BYTES if writes else limits.MAX_BODY_BYTES
        with Claim(self._service.write_bodies if writes else self._service.bodies) as claim:
            body = await read_body(Request(scope, receive), limit, claim)
            if self._working >= limits.MAX_REQUESTS:
                raise limits.BusyError(f"{limits.MAX_REQUESTS} requests are waiting already. Try again soon.")
            self._working += 1
            try:
                await while_connected(self._app(scope, replay, keep), receive)
            finally:
                self._working -= 1
        return messages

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
    if not _FORWARDED.isdisjoint(headers):  # A proxy on this machine calls from loopback, for anyone.
        raise HTTPException(
            403, f"With no API key, this server answers no proxy. Start it with {API_KEY} set."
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


def _check_json(headers: Headers) -> None:
    if headers.get(b"content-type", b"").partition(b";")[0].strip().lower() != b"application/json":
        raise HTTPException(415, "The body must be JSON. Send `Content-Type: application/json`.")
