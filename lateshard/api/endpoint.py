"""A server's address and keys, and what its replies mean. The clients do the sending."""

from typing import Any, NamedTuple

import httpx

from lateshard.indexing.core import errors
from lateshard.indexing.core.errors import ClusterError, ForbiddenError, InputError, LateshardError

CONNECT_SECONDS = 10
IDLE_SECONDS = 2
"""Less than servers and proxies keep an idle connection, so no request goes out on one that is closing."""

_ERRORS = {name: kind for name, kind in vars(errors).items() if isinstance(kind, type)}
_ERRORS |= {"AuthError": ForbiddenError, "BusyError": ClusterError}


class Call(NamedTuple):
    method: str
    path: str
    body: bytes | None = None
    writes: bool = False


class Endpoint:
    def __init__(self, url: str, api_key: str | None, write_key: str | None, timeout: float) -> None:
        self.url = _checked_url(url)
        # The write key reads too.
        self._reading, self._writing = _headers(api_key or write_key), _headers(write_key or api_key)
        self.client_options: dict[str, Any] = {
            "timeout": httpx.Timeout(timeout, connect=min(timeout, CONNECT_SECONDS)),
            "limits": httpx.Limits(keepalive_expiry=IDLE_SECONDS),
        }

    def request(self, call: Call) -> dict[str, Any]:
        """The arguments of httpx's `request`."""
        headers = self._writing if call.writes else self._reading
        return {"method": call.method, "url": self.url + call.path, "content": call.body, "headers": headers}

    def answer(self, call: Call, response: httpx.Response | httpx.RequestError) -> Any:
        """The reply's JSON, or the error that it stands for."""
        if isinstance(response, httpx.RequestError):
            unknown = " The write may have been published; repeating it is safe." if call.writes else ""
            return ClusterError(
                f"{self.url} did not answer ({response}). Check that `lateshard serve` is running there.{unknown}"
            )
        try:
            answer = response.json()
            if response.is_success:
                return answer
            kind, message = answer["error"]["type"], answer["error"]["message"]
        except (ValueError, LookupError, TypeError):
            return ClusterError(
                f"{self.url} answered with status {response.status_code}, and not as lateshard does. "
                "Check the address, and any proxy in front of the server."
            )
        if kind == "AuthError" and "Bearer" in message:
            message += f" In Python, pass `{'write_key' if call.writes else 'api_key'}` to `connect`."
        return _ERRORS.get(kind, LateshardError)(message)


def _checked_url(url: str) -> str:
    """The messages leave the address out, since it may hold a password."""
    try:
        parts = httpx.URL(url)
    except (httpx.InvalidURL, TypeError):
        parts = httpx.URL()
    if parts.scheme not in ("http", "https") or not parts.host:
        raise InputError("Give a server's address, such as http://127.0.0.1:8000. For a store, use `open`.")
    if parts.userinfo or parts.query or parts.fragment:
        raise InputError("The address holds a password, a query or a fragment. Pass a key as `api_key`.")
    return str(parts).rstrip("/")


def _headers(key: str | None) -> dict[bytes, bytes]:
    headers = {b"content-type": b"application/json"}
    key = (key or "").strip()
    if not key.isprintable():  # The HTTP library would refuse it too, but with the key in its message.
        raise InputError("A key holds a line break or another control character. Check how it was read.")
    return headers | {b"authorization": f"Bearer {key}".encode()} if key else headers
