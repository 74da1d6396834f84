"""Replies in JSON, and the status that each error gets."""

import json
import logging
from collections.abc import Mapping
from typing import Any

import orjson
from fastapi import Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from lateshard.indexing.core import errors
from lateshard.serving.limits import BusyError
from lateshard.serving.tokens import CredentialError

logger = logging.getLogger("lateshard.serving")

MOST_FAULTS = 5

_STATUSES: list[tuple[type[Exception], int]] = [
    (CredentialError, 401),
    (errors.ForbiddenError, 403),
    (errors.NotFoundError, 404),
    (errors.InputError, 400),
    (errors.ConflictError, 409),
    (errors.CheckError, 422),
    (BusyError, 503),
    (errors.StoreError, 503),
    (errors.ClusterError, 503),
]
_TYPES = {401: "AuthError", 403: "AuthError", 404: "NotFoundError", 503: "BusyError"}
_HEADERS = {401: {"www-authenticate": "Bearer"}, 503: {"retry-after": "1"}}


def reply(value: Any, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return json_reply(as_json(value), status, headers)


def json_reply(body: bytes, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(body, status, headers, "application/json")


def as_json(value: Any) -> bytes:
    """`bytes` in the value are JSON already. So stored metadata is never parsed, which takes many times its size."""
    try:
        return orjson.dumps(value, default=orjson.Fragment)
    except orjson.JSONEncodeError:
        return orjson.dumps(_spelled_out(value), default=orjson.Fragment)


def _spelled_out(value: Any) -> Any:
    """With its strings and integers as JSON: orjson refuses a lone surrogate, and an integer past 64 bits."""
    if isinstance(value, dict):
        return {name: _spelled_out(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_spelled_out(item) for item in value]
    if isinstance(value, str | int):
        return json.dumps(value, ensure_ascii=False).encode(errors="backslashreplace")
    return value


def error_reply(error: Exception) -> Response:
    headers: Mapping[str, str] | None = None
    if isinstance(error, HTTPException):
        status, message, headers = error.status_code, error.detail, error.headers
        kind = _TYPES.get(status, "InputError")
    elif isinstance(error, RequestValidationError):
        status, kind = 400, "InputError"
        message = "; ".join(map(_fault, error.errors()[:MOST_FAULTS]))
    elif isinstance(error, errors.LateshardError):
        status = next((status for base, status in _STATUSES if isinstance(error, base)), 500)
        kind, message = _TYPES[status] if status in (401, 403) else type(error).__name__, str(error)
    else:
        logger.error("A request failed unexpectedly.", exc_info=error)
        status, kind = 500, "LateshardError"
        message = f"Unexpected {type(error).__name__}. The server's log says where."
    return reply({"error": {"type": kind, "message": message}}, status, headers or _HEADERS.get(status))


def _fault(fault: Mapping[str, Any]) -> str:
    if fault["type"] == "json_invalid":
        return f"The body is not JSON: {fault['ctx']['error']}, at character {fault['loc'][-1]}."
    place = ".".join(str(step)[:100] for step in fault["loc"][1:]) or "The body"
    return f"{place}: {fault['msg'].removeprefix('Value error, ')}"
