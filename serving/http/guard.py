"""Decides, before any route runs, whether a request may be answered."""

import asyncio
import re
import time

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from lateshard.serving import limits
from lateshard.serving.engine.budget import Claim
from lateshard.serving.engine.service import Caller, Service
from lateshard.serving.grants import Grant
from lateshard.serving.http.access_log import AccessLog
from lateshard.serving.http.addresses import is_loopback
from lateshard.serving.http.api_keys import API_KEY, WRITE_KEY, ApiKeys
from lateshard.serving.http.replies import error_reply
from lateshard.serving.http.transfer import read_body, send_in_pieces, while_connected
from lateshard.serving.tokens import CredentialError

Headers = dict[bytes, bytes]

RECONNECT_EVERY = 64
"""A connection stays with one replica, so a busy replica closes some to let the others take them."""

CLIENT_LEFT = 499
"""In the access log, as in nginx's."""

_PROBES = ("/healthz", "/readyz")
_PUBLIC = re.compile(r"/|/page/.*|/openapi\.json")
_DOCUMENTS = re.compile(r"/v1/indexes/[^/]*/documents")
_HOST = re.compile(r"\[(.*)\](?::\d*)?|([^:]*)(?::\d*)?")
_FORWARDED = {b"forwarded", b"x-forwarded-for", b"x-forwarded-host", b"x-real-ip", b"via"}
_ALWAYS = [(b"x-content-type-options", b"nosniff"), (b"cache-control", b"no-store")]


class Guard:
    def __init__(
        self, app: ASGIApp, service: Service, keys: ApiKeys, shares_port: bool, access_log: AccessLog | None
    ) -> None:
        self._access_log = access_log
        self._app = app
        self._service = service
        self._keys = keys
        self._shares_port = shares_port
        self._while_busy = 0
        self._working = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)  # Start and stop. No route takes a WebSocket.

        # Under a Serve route prefix, the path includes it.
        path, began = scope["path"].removeprefix(scope.get("root_path", "")), time.time()
        grant, status = None, CLIENT_LEFT

        async def send_marked(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *_ALWAYS]
                if self._should_reconnect():
                    message["headers"].append((b"connection", b"close"))
                self._service.metrics.answered(status := message["status"])
            await send(message)

        try:
            if grant := self._identify(scope, path):
                await self._admit(scope, receive, send_marked, path, grant)
            else:
                await self._app(scope, receive, send_marked)
        except (HTTPException, CredentialError, limits.BusyError) as refusal:
            await error_reply(refusal)(scope, receive, send_marked)
        except ClientDisconnect:
            pass
        finally:
            if self._access_log and path not in _PROBES:
                self._access_log.add(began, grant.id if grant else None, scope["method"], path, status)

    def _identify(self, scope: Scope, path: str) -> Grant | None:
        """None for what anyone may ask for."""
        if path in _PROBES:
            return None
        headers = dict(scope["headers"])
        if not self._keys.are_needed:
            _check_local(scope, headers)
        if _PUBLIC.fullmatch(path):
            return None
        _check_origin(headers)
        return self._keys.grant(headers.get(b"authorization", b""))

    async def _admit(self, scope: Scope, receive: Receive, send: Send, path: str, grant: Grant) -> None:
        writes = scope["method"] != "GET" and bool(_DOCUMENTS.match(path))
        if writes and not grant.may_write:
            raise self._no_writing(grant)
        if path == "/metrics":
            if grant.indexes is not None:
                raise HTTPException(
                    403, "The metrics count every caller's requests. Use a key, and not a token."
                )
            return await self._app(scope, receive, send)

        if scope["method"] == "POST":
            _check_json(dict(scope["headers"]))
        service = self._service
        service.requests += 1
        try:
            with Claim(service.replies) as room:
                state = {"caller": Caller(grant, room)}
                messages = await self._answer({**scope, "state": state}, receive, writes)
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
            """The body comes once. Whoever then waits for the client to leave is cancelled when it does."""
            return {"type": "http.request", "body": bodies.pop() if bodies else await asyncio.Future()}

        async def keep(message: Message) -> None:
            messages.append(message)

        limit = limits.MAX_WRITE_BODY_BYTES if writes else limits.MAX_BODY_BYTES
        with Claim(self._service.write_bodies if writes else self._service.bodies) as claim:
            bodies = [await read_body(Request(scope, receive), limit, claim)]
            if self._working >= limits.MAX_REQUESTS:
                raise limits.BusyError(f"{limits.MAX_REQUESTS} requests are waiting already. Try again soon.")
            self._working += 1
            try:
                await while_connected(self._app(scope, replay, keep), receive)
            finally:
                self._working -= 1
        return messages

    def _no_writing(self, grant: Grant) -> HTTPException:
        if grant.indexes is not None:
            return HTTPException(403, "This token may only read. Get one that was made with `write`.")
        if self._keys.write is None:
            return HTTPException(403, f"Writes are off. Start the server with {WRITE_KEY} set.")
        return HTTPException(
            403 if grant.id else 401, "Writes need the write key. Send `Authorization: Bearer KEY`."
        )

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
