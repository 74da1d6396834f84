"""JSON in and out: orjson for speed, the standard library for the values that orjson cannot hold."""

import base64
import datetime
import json
import math
from collections.abc import Mapping
from decimal import Decimal
from pathlib import PurePath
from typing import Any
from uuid import UUID

import numpy as np
import orjson

from lateshard.indexing.core.errors import InputError

_DIGITS_TO_ZERO = bytes.maketrans(b"123456789", b"000000000")
_LONG_NUMBER = b"0" * 19
_CANONICAL = orjson.OPT_SORT_KEYS | orjson.OPT_PASSTHROUGH_DATETIME | orjson.OPT_PASSTHROUGH_DATACLASS


def parse_json(data: bytes) -> Any:
    """Parse UTF-8 JSON exactly. orjson rounds integers past 64 bits, and refuses NaN and lone surrogates."""
    if _LONG_NUMBER not in data.translate(_DIGITS_TO_ZERO):
        try:
            return orjson.loads(data)
        except orjson.JSONDecodeError:
            pass
    return json.loads(data.decode(), strict=False)


def canonical_json(value: Any) -> bytes:
    """The same bytes for the same value, whatever the order of its keys."""
    try:
        return orjson.dumps(value, default=plain, option=_CANONICAL)
    except orjson.JSONEncodeError:
        value = plain(value)
    try:
        return orjson.dumps(value, option=_CANONICAL)
    except orjson.JSONEncodeError:
        return json.dumps(value, sort_keys=True, separators=(",", ":")).encode()


def python_date(value: np.datetime64) -> Any:
    """A day stays one, since a filter takes it whole."""
    is_day = np.datetime_data(value.dtype)[0] == "D"
    return (value if is_day else value.astype("datetime64[us]")).item()


def plain(value: Any, depth: int = 0) -> Any:
    """The value in JSON's own types."""
    if depth > 254:  # Where orjson gives up too.
        raise InputError("the metadata is nested too deeply; flatten it")
    match value:
        case np.datetime64():
            return plain(python_date(value))
        case np.generic() | np.ndarray():
            return plain(value.tolist(), depth + 1)
        case None | str() | int():
            return value
        case float():
            return float(value) if math.isfinite(value) else None
        case Decimal():
            return int(value) if value.is_finite() and value.as_tuple().exponent == 0 else plain(float(value))
        case Mapping():
            return {str(plain(key)): plain(item, depth + 1) for key, item in value.items()}
        case list() | tuple():
            return [plain(item, depth + 1) for item in value]
        case set() | frozenset():
            return sorted((plain(item, depth + 1) for item in value), key=canonical_json)
        case datetime.date() | datetime.time():
            return value.isoformat() if value == value else None  # pandas' NaT differs from itself.
        case datetime.timedelta():
            return value.total_seconds()
        case bytes():
            return base64.b64encode(value).decode()
        case UUID() | PurePath():
            return str(value)
    raise InputError(f"the metadata holds a {type(value).__name__}, which JSON cannot; convert it first")
