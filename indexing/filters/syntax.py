"""A user's filter, checked and turned into a tree."""

import json
import math
import re
import reprlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import date, datetime
from decimal import Decimal
from typing import Any, NamedTuple
from uuid import UUID

import numpy as np

from lateshard.indexing.core.errors import InputError
from lateshard.indexing.filters.keys import (
    ORDERED_BYTES,
    UNORDERED,
    Kind,
    date_bytes,
    is_unordered,
    meanings,
    number_bytes,
    string_bytes,
)
from lateshard.indexing.sources.jsontext import python_date

MAX_DEPTH = 32
MAX_CONDITIONS = 1024
MAX_VALUES = 100_000
MAX_JSON_CHARACTERS = 16 << 20
MAX_FIELD_CHARACTERS = 1024

RANGES = ("$gt", "$gte", "$lt", "$lte")
OPERATORS = ("$eq", "$ne", *RANGES, "$in", "$nin", "$exists")
YEAR_OR_MONTH = re.compile(r"\d{4}(-\d\d)?", re.ASCII)
_EXAMPLE = '{"year": {"$gte": 2024}}'
_short = reprlib.repr


class Operand(NamedTuple):
    kind: Kind
    encoded: bytes
    text: str | None = None
    """The value as given, if it was a string."""
    following: bytes | None = None
    """Where it stands for a whole day, month or year: the start of the next."""

    @property
    def end(self) -> bytes:
        """The first value after it. Adding a zero byte gives the very next one."""
        return self.following or self.encoded + b"\0"


@dataclass(frozen=True)
class Condition:
    """A field has one of some values (`$in`), has a value beyond a bound, or exists."""

    field: str
    operator: str
    operands: tuple[Operand, ...] = ()
    negated: bool = False
    is_literal: bool = False
    """Whether the number 7 equals only itself and `"7"`, and not a string such as `"007"`."""


@dataclass(frozen=True)
class Group:
    """All of some filters hold (`$and`), or one does (`$or`)."""

    operator: str
    parts: tuple["Filter", ...]


@dataclass(frozen=True)
class Restriction(Group):
    """A filter that a caller cannot see beyond.

    It is never checked against an index's fields, since an error would tell of other callers' documents.
    """

    @staticmethod
    def to(*filters: Any) -> "Restriction":
        return Restriction("$and", tuple(map(parse_filter, filters)))


Filter = Condition | Group


def within(restriction: Restriction | None, filter: Any) -> Any:
    """A caller's filter, which may be None, with the caller's restriction."""
    if restriction is None or filter is None:
        return restriction or filter
    return Restriction.to(restriction, filter)


def parse_filter(value: Mapping[str, Any] | str | Filter) -> Filter:
    """Check a filter, given as a mapping or as JSON text. The result can be hashed and pickled."""
    if isinstance(value, Condition | Group):
        return value
    return _Parser().filter(_load(value) if isinstance(value, str) else value, 1)


def is_empty(filter: Filter) -> bool:
    """Whether it asks for nothing, as `{}` does, however that is wrapped."""
    join = all if filter.operator == "$and" else any
    return isinstance(filter, Group) and join(map(is_empty, filter.parts))


def literal(filter: Filter) -> Filter:
    """For a filter that names a tenant, whose id may look like another's number."""
    if isinstance(filter, Group):
        return Group(filter.operator, tuple(map(literal, filter.parts)))
    has_numbers = filter.operator == "$in" and any(each.kind == Kind.NUMBER for each in filter.operands)
    return replace(filter, is_literal=True) if has_numbers and not filter.negated else filter


def conditions_of(filter: Filter) -> Iterator[Condition]:
    if isinstance(filter, Condition):
        yield filter
    else:
        for part in filter.parts:
            yield from conditions_of(part)


def _load(text: str) -> Any:
    if len(text) > MAX_JSON_CHARACTERS:
        raise InputError(f"The filter is over {MAX_JSON_CHARACTERS:,} characters. Use fewer values.")
    try:
        return json.loads(text, object_pairs_hook=_without_repeats)
    except InputError:
        raise
    except RecursionError:
        raise InputError(f"The filter is nested over {MAX_DEPTH} deep. Flatten it.") from None
    except ValueError as error:
        raise InputError(f"The filter is not JSON ({error}). Write it like {_EXAMPLE}.") from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """JSON would keep only the last of two conditions on one field, and so let too much through."""
    fields: dict[str, Any] = {}
    for name, value in pairs:
        if name in fields:
            raise InputError(f"The filter has {_short(name)} twice in one object. Join the two with $and.")
        fields[name] = value
    return fields


class _Parser:
    def __init__(self) -> None:
        self._conditions = 0
        self._values = 0

    def filter(self, value: Any, depth: int) -> Filter:
        if not isinstance(value, Mapping):
            raise InputError(f"A filter is an object such as {_EXAMPLE}, not {_short(value)}.")
        if depth > MAX_DEPTH:
            raise InputError(f"The filter is nested over {MAX_DEPTH} deep. Flatten it.")
        if not value:
            self._spend(conditions=1)
        parts = tuple(self._entry(name, content, depth) for name, content in value.items())
        return parts[0] if len(parts) == 1 else Group("$and", parts)

    def _entry(self, name: Any, content: Any, depth: int) -> Filter:
        if name in ("$and", "$or"):
            if not isinstance(content, list | tuple) or not content:
                raise InputError(f"{name} takes a list of one or more filters, such as [{_EXAMPLE}].")
            return Group(name, tuple(self.filter(part, depth + 1) for part in content))
        if not isinstance(name, str) or name.startswith("$") or len(name) > MAX_FIELD_CHARACTERS:
            raise InputError(
                f"The filter has {_short(name)} where it needs $and, $or or a field name of up to "
                f"{MAX_FIELD_CHARACTERS:,} characters. Other operators go inside a field: {_EXAMPLE}."
            )
        tests = content if isinstance(content, Mapping) else {"$eq": content}
        if not tests:
            raise InputError(
                f"The filter on {name!r} is empty. Give a value or one of {', '.join(OPERATORS)}."
            )
        parts = tuple(self._test(name, operator, operand) for operator, operand in tests.items())
        return parts[0] if len(parts) == 1 else Group("$and", parts)

    def _test(self, field: str, operator: Any, value: Any) -> Filter:
        if operator not in OPERATORS:
            raise InputError(
                f"The filter on {field!r} has the unknown operator {_short(operator)}. Use one of "
                f"{', '.join(OPERATORS)}. Name a nested field with a dot, as in 'author.name'."
            )
        self._spend(conditions=1)
        if operator == "$exists":
            if not isinstance(value, bool | np.bool_):
                raise InputError(f"$exists on {field!r} takes true or false, not {_short(value)}.")
            return Condition(field, operator, negated=not value)
        if operator in RANGES:
            return Condition(field, operator, (_bound(field, operator, value),))

        values = [value] if operator in ("$eq", "$ne") else value
        if not isinstance(values, list | tuple | set | frozenset) and getattr(values, "ndim", 0) != 1:
            raise InputError(f"{operator} on {field!r} takes a list, such as [{_short(value)}].")
        self._spend(values=len(values))
        negated = operator in ("$ne", "$nin")
        operands = tuple(_operand(field, each) for each in values if each is not None)
        among = Condition(field, "$in", operands, negated)
        if len(operands) == len(values):
            return among
        # Null stands for "has no value".
        return Group("$and" if negated else "$or", (among, Condition(field, "$exists", negated=not negated)))

    def _spend(self, conditions: int = 0, values: int = 0) -> None:
        self._conditions += conditions
        self._values += values
        if self._conditions > MAX_CONDITIONS:
            raise InputError(
                f"The filter has over {MAX_CONDITIONS:,} conditions. List values with $in instead."
            )
        if self._values > MAX_VALUES:
            raise InputError(
                f"The filter has over {MAX_VALUES:,} values. Group the documents by a field instead."
            )


def _bound(field: str, operator: str, value: Any) -> Operand:
    operand = None if value is None else _operand(field, value)
    if operand is None or operand.kind == Kind.BOOLEAN:
        raise InputError(f"{operator} on {field!r} takes a number, a date or a string, not {value}. Use $eq.")
    if operand.kind == Kind.STRING and len(operand.encoded) > ORDERED_BYTES and field != "id":
        raise InputError(
            f"{operator} on {field!r} takes a string of up to {ORDERED_BYTES} bytes. Shorten it."
        )
    if operand.kind == Kind.STRING and operand.encoded.startswith(UNORDERED) and field != "id":
        raise InputError(
            f"{operator} on {field!r} has {_short(value)}, which can be read in two ways. "
            "Write a date as 2024-01-31, and a number with no quotes."
        )
    return operand


def _date(value: str | date, text: str | None = None) -> Operand | None:
    instant = date_bytes(value)
    has_time = ":" in value if isinstance(value, str) else isinstance(value, datetime)
    return Operand(Kind.DATE, instant, text, None if has_time else date_bytes(value, 1)) if instant else None


def _operand(field: str, value: Any) -> Operand:
    match value:
        case str():
            meant = list(meanings(value))
            spelled = meant[0] if len(meant) == 1 and isinstance(meant[0], str) else value
            encoded = UNORDERED * is_unordered(value, meant) + string_bytes(value)
            return _date(value, value) or _date(spelled, value) or Operand(Kind.STRING, encoded, value)
        case bool():
            return Operand(Kind.BOOLEAN, bytes([value]))
        case int():
            return Operand(Kind.NUMBER, number_bytes(value))
        case float() if math.isfinite(value):
            return Operand(Kind.NUMBER, number_bytes(float(value)))
        case date() if value == value and (operand := _date(value)):  # pandas' NaT differs from itself.
            return operand
        case np.datetime64():
            return _operand(field, python_date(value))
        case np.integer() | np.bool_():
            return _operand(field, value.item())
        case Decimal() if value.as_tuple().exponent == 0:
            return _operand(field, int(value))
        case np.floating() | Decimal() if math.isfinite(value):
            return _operand(field, float(value))
        case UUID():
            return _operand(field, str(value))
    raise InputError(
        f"The filter compares {field!r} with {_short(value)}. Give a string, a finite number, a boolean or a "
        "date; for one of several values, use $in."
    )
