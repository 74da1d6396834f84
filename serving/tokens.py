"""Signed tokens that expire, each bound to some indexes, a filter and a right to write."""

import json
import math
import os
import re
import secrets
import time
from collections.abc import Sequence
from datetime import timedelta
from functools import lru_cache
from typing import Annotated, Any

import jwt
from pydantic import BaseModel, Field, StrictBool, ValidationError

from lateshard.indexing.core.errors import InputError
from lateshard.indexing.filters.syntax import Restriction, is_empty, literal, parse_filter
from lateshard.indexing.sources.jsontext import canonical_json
from lateshard.serving.grants import Grant

TOKEN_SECRET = "LATESHARD_TOKEN_SECRET"
ALGORITHM = "HS256"
LEAST_SECRET_BYTES = 32
"""Whoever holds a token can try secrets against it, with no server."""
MAX_TOKEN_BYTES = 32 << 10
DEFAULT_EXPIRY = "30d"
_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}


class CredentialError(InputError):
    """A server does not take the key or the token."""


class _Claims(BaseModel):
    indexes: list[str] = Field(min_length=1, fail_fast=True)
    filter: dict[str, Any] | None
    """It has no default, so that a misspelt name cannot open the whole index."""
    write: StrictBool = False
    exp: float = Field(allow_inf_nan=False)
    jti: Annotated[str, Field(max_length=200)] = "token"


def token(
    index: str | Sequence[str],
    filter: Any = None,
    *,
    write: bool = False,
    expires: str | timedelta = DEFAULT_EXPIRY,
    id: str | None = None,
    secret: str | None = None,
) -> str:
    """A token for the served index of that name, or for several. It sees only the documents that pass the filter.

    `expires` is such as `15m`, `12h` or `30d`. `id` names it in the access log. The secret is by default that in
    LATESHARD_TOKEN_SECRET.
    """
    key = checked_secret(os.environ.get(TOKEN_SECRET) if secret is None else secret)
    if key is None:
        raise InputError(
            f"Set {TOKEN_SECRET} to the server's secret, such as one from `openssl rand -hex 32`."
        )
    names = [index] if isinstance(index, str) else [*index]
    for name in names:
        if not isinstance(name, str) or not name or "/" in name:
            raise InputError(f"{name!r:.200} is no index's name. Give the last part of its path.")
    if filter is not None:
        parse_filter(filter)
        filter = json.loads(filter if isinstance(filter, str) else canonical_json(filter))
    claims = {"indexes": names, "filter": filter, "write": write, "jti": id or secrets.token_hex(6)}
    claims["exp"] = math.ceil(time.time() + _seconds(expires))
    _grant(claims)
    signed = jwt.encode(claims, _key(key), ALGORITHM)
    if len(signed) > MAX_TOKEN_BYTES:
        raise InputError(
            f"The token would be over {MAX_TOKEN_BYTES >> 10} KiB. Group the documents by a field."
        )
    return signed


def checked_secret(secret: str | None) -> bytes | None:
    key = os.fsencode(secret or "").strip()
    if 0 < len(key) < LEAST_SECRET_BYTES:
        raise InputError(
            f"{TOKEN_SECRET} must have at least {LEAST_SECRET_BYTES} characters, as from `openssl rand -hex 32`."
        )
    return key or None


def read_token(secret: bytes, signed: bytes) -> Grant:
    """The caller checks when it `expires`."""
    if len(signed) > MAX_TOKEN_BYTES:
        raise CredentialError(f"The token is over {MAX_TOKEN_BYTES >> 10} KiB.")
    try:
        claims = jwt.decode(
            signed,
            _key(secret),
            [ALGORITHM],
            options={"verify_exp": False, "verify_iat": False},
        )
    except jwt.InvalidTokenError as error:
        raise CredentialError(f"The token is not valid for this server ({error!s:.100}).") from None
    return _grant(claims)


@lru_cache(maxsize=1)
def _key(secret: bytes) -> jwt.Key:
    return jwt.Key.from_secret(secret, ALGORITHM)


def _grant(given: dict[str, Any]) -> Grant:
    try:
        claims = _Claims.model_validate(given)
        restriction = None if claims.filter is None else Restriction.to(literal(parse_filter(claims.filter)))
    except ValidationError as error:
        fault = error.errors()[0]
        raise CredentialError(f"The token's `{fault['loc'][0]}` is wrong: {fault['msg']}.") from None
    except InputError as error:
        raise CredentialError(f"The token's filter is wrong. {error}") from None
    if restriction and is_empty(restriction):
        raise CredentialError("The token's filter is empty. If every document is meant, give it none.")
    return Grant(claims.jti, claims.write, frozenset(claims.indexes), restriction, claims.exp)


def _seconds(period: str | timedelta) -> float:
    if isinstance(period, timedelta) and period > timedelta(0):
        return period.total_seconds()
    if isinstance(period, str) and (parts := re.fullmatch(r"([1-9][0-9]{0,8}) ?([smhdw])", period.lower())):
        return int(parts[1]) * _UNITS[parts[2]]
    raise InputError(f"Cannot read {period!r:.100} as a period. Write it as 90s, 15m, 12h, 30d or 4w.")
