"""The API key, the write key, and the secret of tokens. Only salted digests of the keys leave their process."""

import base64
import hmac
import os
import secrets
import time
from dataclasses import dataclass, field
from functools import lru_cache

from lateshard.indexing.core.errors import InputError
from lateshard.serving.grants import Grant
from lateshard.serving.tokens import TOKEN_SECRET, CredentialError, checked_secret, read_token

API_KEY = "LATESHARD_API_KEY"
WRITE_KEY = "LATESHARD_WRITE_KEY"

_ANYONE, _READER, _WRITER = Grant(None), Grant("api-key"), Grant("write-key", may_write=True)
_read_token = lru_cache(maxsize=4096)(read_token)


@dataclass(frozen=True)
class ApiKeys:
    salt: bytes = field(repr=False)
    api: bytes | None = field(repr=False)
    write: bytes | None = field(repr=False)
    secret: bytes | None = field(repr=False)

    @staticmethod
    def of(api_key: str | None, write_key: str | None, token_secret: str | None = None) -> "ApiKeys":
        salt, secret = secrets.token_bytes(16), checked_secret(token_secret)
        # A key from a mounted file often ends in a newline, which no header can carry.
        given = [os.fsencode(key or "").strip() for key in (api_key, write_key)]
        if given[0] and given[0] == given[1]:
            raise InputError(f"{WRITE_KEY} equals {API_KEY}, so every reader could write. Change one.")
        if secret in given:
            raise InputError(
                f"{TOKEN_SECRET} equals a key, whose holders could then make tokens. Change one."
            )
        api, write = (hmac.digest(salt, key, "sha256") if key else None for key in given)
        return ApiKeys(salt, api, write, secret)

    @staticmethod
    def from_environment() -> "ApiKeys":
        return ApiKeys.of(*map(os.environ.get, (API_KEY, WRITE_KEY, TOKEN_SECRET)))

    @property
    def are_needed(self) -> bool:
        """Whether a reader has to show a key or a token."""
        return bool(self.api or self.secret)

    def grant(self, authorization: bytes) -> Grant:
        key = _key_in(authorization)
        digest = hmac.digest(self.salt, key, "sha256")
        for known, grant in ((self.write, _WRITER), (self.api, _READER)):
            if known and hmac.compare_digest(known, digest):
                return grant
        if self.secret and key.count(b".") == 2:
            grant = _read_token(self.secret, key)
            if grant.expires <= time.time():
                raise CredentialError("The token has expired. Get a new one.")
            return grant
        if self.are_needed:
            raise CredentialError("The key is missing or wrong. Send `Authorization: Bearer KEY`.")
        return _ANYONE


def _key_in(authorization: bytes) -> bytes:
    """A bearer token, or the password of a client that takes only a URL, as DSPy's does."""
    scheme, _, credentials = authorization.partition(b" ")
    if scheme.lower() == b"bearer":
        return credentials.strip()
    try:
        return base64.b64decode(credentials).partition(b":")[2] if scheme.lower() == b"basic" else b""
    except ValueError:
        return b""
