"""The API key and the write key. Only salted digests of them leave the process that reads them."""

import base64
import hmac
import os
import secrets
from dataclasses import dataclass, field

from lateshard.indexing.core.errors import InputError

API_KEY = "LATESHARD_API_KEY"
WRITE_KEY = "LATESHARD_WRITE_KEY"


@dataclass(frozen=True)
class ApiKeys:
    salt: bytes = field(repr=False)
    api: bytes | None = field(repr=False)
    write: bytes | None = field(repr=False)

    @staticmethod
    def of(api_key: str | None, write_key: str | None) -> "ApiKeys":
        salt = secrets.token_bytes(16)
        # A key from a mounted file often ends in a newline, which no header can carry.
        given = [os.fsencode(key or "").strip() for key in (api_key, write_key)]
        if given[0] and given[0] == given[1]:
            raise InputError(f"{WRITE_KEY} equals {API_KEY}, so every reader could write. Change one.")
        api, write = (hmac.digest(salt, key, "sha256") if key else None for key in given)
        return ApiKeys(salt, api, write)

    @staticmethod
    def from_environment() -> "ApiKeys":
        return ApiKeys.of(os.environ.get(API_KEY), os.environ.get(WRITE_KEY))

    def may_read(self, authorization: bytes) -> bool:
        return self.api is None or self._matches(self.api, authorization) or self.may_write(authorization)

    def may_write(self, authorization: bytes) -> bool:
        return self.write is not None and self._matches(self.write, authorization)

    def _matches(self, digest: bytes, authorization: bytes) -> bool:
        return hmac.compare_digest(digest, hmac.digest(self.salt, _key_in(authorization), "sha256"))


def _key_in(authorization: bytes) -> bytes:
    """A bearer token, or the password of a client that takes only a URL, as DSPy's does."""
    scheme, _, credentials = authorization.partition(b" ")
    if scheme.lower() == b"bearer":
        return credentials.strip()
    try:
        return base64.b64decode(credentials).partition(b":")[2] if scheme.lower() == b"basic" else b""
    except ValueError:
        return b""
