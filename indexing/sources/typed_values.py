"""The type of one value of metadata: the one that it shows, or the one that a user has declared for its field."""

import re
import reprlib
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from typing import Any

from lateshard.indexing.core.errors import InputError
from lateshard.indexing.sources.jsontext import plain
from lateshard.indexing.sources.spellings import LONGEST, readings

_BOOLEANS = {"true": True, "false": False}
_YES, _NO = ("true", "yes", "y", "1", "on", "はい"), ("false", "no", "n", "0", "off", "いいえ")
_VERSION = re.compile(r"\d\d?([-.])\d\d?\1\d\d")
_OTHER_ZONE = re.compile(r"(?<=[\dMm]) (?:[A-Z]{1,4}T|MSK|[A-Z][a-z]+/[A-Z][\w/]+)(?=$| \d{4}$)")
_ISO_DAY = re.compile(r"\d{4}-\d\d-\d\d(T\d|$)")
_TYPES = {bool: "boolean", int: "number", float: "number", dict: "object"}
_DAY_ZERO = datetime(1899, 12, 30)
"""Of a spreadsheet's date serials."""
_RECENT_SERIALS = 36_526, 51_136
"""Those of 2000 and 2040."""
SERIAL = "date serial"
"""The type of a number that may be one."""


def exact(number: Decimal) -> int | float | None:
    """The number in JSON's types, unless that would lose digits."""
    if number == number.to_integral_value() and -(2**63) <= number < 2**63:
        return int(number)
    # Seventeen digits are what a program needs to write any float, so they stand for the nearest one.
    return float(number) if len(number.as_tuple().digits) <= 17 else None


def boolean(text: str) -> bool | str:
    return _BOOLEANS.get(text.lower(), text)


def typed(text: str) -> str | int | float | bool:
    """For a value with no column to judge by: a number only if Python would write it so. `3.10` stays text."""
    with suppress(ValueError):
        if text[-1:].isdigit():
            number = int(text) if text.lstrip("-").isdigit() else float(text)
            return number if repr(number) == text and abs(number) < 2**63 else text
    return boolean(text)


def meanings(text: str) -> set[Decimal | str]:
    """The numbers or ISO dates that a string may stand for. Outside a table, `1.234` has a decimal point."""
    found = readings(text)
    if not found and ":" in text[:LONGEST] and _OTHER_ZONE.search(text[:LONGEST]):
        # The zone's name does not settle its offset, so these are the earliest and the latest that it may be.
        return {
            each for zone in (" +14:00", " -12:00") for each in readings(_OTHER_ZONE.sub(zone, text)).values()
        }
    if found and _VERSION.fullmatch(text):
        return {text, *found.values()}  # `10.11.12` may be a date, or a version.
    return {found["decimal point"]} if "." in text and "decimal point" in found else set(found.values())


def types_in(value: Any) -> list[str]:
    if isinstance(value, list):
        return [f"list of {kind}" for each in value for kind in types_in(each)]
    if isinstance(value, str):
        return ["date" if _ISO_DAY.match(value) else "text"]
    if type(value) in (int, float) and _RECENT_SERIALS[0] <= value < _RECENT_SERIALS[1]:
        return [SERIAL]
    return [_TYPES.get(type(value), "text")] if value is not None else []


def type_name(types: set[str]) -> str:
    return " or ".join(sorted({each.replace(SERIAL, "number") for each in types}))


def as_declared(value: Any, kind: str, name: str) -> Any:
    value = plain(value)
    if isinstance(value, list):
        return [as_declared(each, kind, name) for each in value]
    if value is None or (kind != "text" and value == ""):
        return None
    written = str(value).lower() if isinstance(value, bool) else str(value)
    found = (
        set()
        if isinstance(value, Mapping)
        else _CONVERTERS[kind](value, written.strip() if kind != "text" else written)
    )
    if len(found) == 1:
        return found.pop()
    cause = f"may be {' or '.join(sorted(map(str, found)))}" if found else f"is not of the type {kind}"
    raise InputError(f"{reprlib.repr(value)} in the field {name!r} {cause}; correct it, or change --field")


def _numbers(value: Any, written: str) -> set[Any]:
    if type(value) in (int, float):
        return {value}
    return {exact(each) for each in meanings(written.removeprefix("+")) if isinstance(each, Decimal)} - {None}


def _dates(_value: Any, written: str) -> set[Any]:
    if not re.fullmatch(r"[0-9]+([.,][0-9]+)?", written):
        return {each for each in meanings(written) if isinstance(each, str) and readings(each)} - (
            {written} if _VERSION.fullmatch(written) else set()
        )
    number = float(written.replace(",", "."))
    with suppress(ValueError):
        if 10_000 <= number < 100_000:  # A lower serial is more likely to be a year.
            return {spelled_date(_DAY_ZERO + timedelta(seconds=round(number * 86_400)))}
        if 1e8 <= number < 1e13:
            seconds = number / 1000 if number >= 1e11 else number
            return {datetime.fromtimestamp(seconds, UTC).isoformat()}
        return {date.fromisoformat(written).isoformat()}
    return set()


def spelled_date(moment: datetime) -> str:
    """A spreadsheet keeps a day as its midnight."""
    return moment.isoformat().removesuffix("T00:00:00")


_CONVERTERS = {
    "text": lambda _, written: {written},
    "number": _numbers,
    "date": _dates,
    "boolean": lambda _, written: {written.lower() in _YES} if written.lower() in _YES + _NO else set(),
}
