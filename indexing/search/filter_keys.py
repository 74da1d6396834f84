"""Metadata as byte strings that sort as the values do, so that every comparison is a range of keys.

A key is an 8-byte tag, which names a field and a kind of value, and then the value.
"""

import re
import struct
import sys
from collections import Counter, defaultdict
from collections.abc import Sequence
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from enum import IntEnum
from functools import lru_cache
from typing import Any

import numpy as np
from xxhash import xxh3_64_intdigest, xxh3_128_digest

from lateshard.indexing.corpus.fields import fold
from lateshard.indexing.corpus.spellings import ORDERS, readings
from lateshard.indexing.ragged import offsets_of

ORDERED_BYTES = 256  # A longer string is kept as this many bytes and a hash.
NAMES_KEPT = 256  # For error messages.
_ISO = re.compile(r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d.{0,32})?", re.ASCII)
_YEAR = re.compile(r"\d{4}")
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class Kind(IntEnum):
    """The low three bits of a tag. A field exists where it has a key of any kind below NULL."""

    STRING = 0
    NUMBER = 1
    BOOLEAN = 2
    DATE = 3
    OBJECT = 4
    LIST = 5
    NULL = 6
    AMBIGUOUS = 7
    """Text such as `01/02/2024`, which a test for a date or a number could neither pass nor fail."""


def field_tag(path: str, parent: int = 0) -> int:
    """A hash with room for a kind. `a.b` has the same one whether it is nested or spelled with a dot."""
    for name in path.split("."):
        parent = xxh3_64_intdigest(name.encode("utf-8", "surrogatepass"), parent) & ~7
    return parent


def loose_tag(path: str) -> int:
    """Where a field is kept, so that `Unit Price` and `unit_price` are one. Nested names may be data, and stay."""
    first, dot, rest = path.partition(".")
    return field_tag(fold(first) + dot + rest, 8)


def strict_tag(path: str) -> int:
    """Where it is kept instead if its document has another field with a like name, as `T` is like `t`."""
    return field_tag(path)


@lru_cache(maxsize=256)
def _top_tags(names: tuple[str, ...]) -> list[int]:
    firsts = [name.partition(".")[0] for name in names]
    spellings = Counter(map(fold, set(firsts)))
    return [
        strict_tag(name) if spellings[fold(first)] > 1 else loose_tag(name)
        for name, first in zip(names, firsts, strict=True)
    ]


def meanings(text: str) -> set[Decimal | str]:
    """The numbers or ISO dates that a string may stand for. Outside a table, `1.234` has a decimal point."""
    found = readings(text)
    if ORDERS & found.keys() and not _YEAR.search(text):
        return {text, *found.values()}  # `10.11.12` may be a date, or a version.
    return {found["decimal point"]} if "." in text and "decimal point" in found else set(found.values())


def key(tag: int, value: bytes = b"") -> bytes:
    return tag.to_bytes(8) + value


def string_bytes(text: str) -> bytes:
    encoded = text.encode("utf-8", "surrogatepass")
    return encoded if len(encoded) <= ORDERED_BYTES else encoded[:ORDERED_BYTES] + xxh3_128_digest(encoded)


def number_bytes(number: float) -> bytes:
    """The nearest float, and then how far a big integer lies from it. 1 and 1.0 are equal."""
    nearest = float(max(-sys.float_info.max, min(number, sys.float_info.max))) + 0.0  # No negative zero.
    bits = int.from_bytes(struct.pack(">d", nearest))
    ordered = (bits ^ (2**64 - 1 if nearest < 0 else 2**63)).to_bytes(8)
    rest = number - int(nearest) if isinstance(number, int) else 0
    if not rest:
        return ordered + b"\x80"
    size = (rest.bit_length() + 7) // 8
    return (
        ordered + (2**31 + size if rest > 0 else 2**31 - size).to_bytes(4) + (rest % 256**size).to_bytes(size)
    )


def date_bytes(value: str | date) -> bytes | None:
    """An instant in microseconds, taking UTC where no zone is given. None if a string is no ISO date."""
    if isinstance(value, str):
        if not _ISO.fullmatch(value):
            return None
        try:
            value = datetime.fromisoformat(value)
        except ValueError:
            return None
    moment = value if isinstance(value, datetime) else datetime(value.year, value.month, value.day)
    if moment.utcoffset() is None:
        moment = moment.replace(tzinfo=UTC)
    return ((moment - _EPOCH) // timedelta(microseconds=1) + 2**63).to_bytes(8)


def filter_arrays(metadata: Sequence[dict[str, Any]]) -> dict[str, np.ndarray]:
    """One shard's index: its distinct keys in order, and the documents that have each. Takes JSON's types."""
    collector = _Collector()
    for document, fields in enumerate(metadata):
        collector.add_fields(document, fields, 0, "", False)
    keys = sorted(collector.documents)
    holders = [collector.documents[each] for each in keys]
    return {
        "keys": np.frombuffer(b"".join(keys), np.uint8),
        "key_offsets": offsets_of([len(each) for each in keys]),
        "documents": np.array([document for each in holders for document in each], np.uint32),
        "document_offsets": offsets_of([len(each) for each in holders]),
        "tags": np.array(sorted(collector.tags), np.uint64),
        "names": np.frombuffer("\0".join(collector.names).encode("utf-8", "replace"), np.uint8),
    }


class _Collector:
    def __init__(self) -> None:
        self.documents: defaultdict[bytes, list[int]] = defaultdict(list)
        self.tags: set[int] = set()
        """The kinds that each field has. A date is not counted as a string here."""
        self.names: dict[str, None] = {}

    def add_fields(
        self, document: int, fields: dict[str, Any], parent: int, prefix: str, listed: bool
    ) -> None:
        tags = [field_tag(name, parent) for name in fields] if parent else _top_tags(tuple(fields))
        for field, (name, value) in zip(tags, fields.items(), strict=True):
            path = (prefix + name)[:100]
            if len(self.names) < NAMES_KEPT:
                self.names[path] = None
            if listed:  # In a list of objects, one document can give a field several values.
                self.tags.add(field | Kind.LIST)
            self._add(document, value, field, path, listed)

    def _add(self, document: int, value: Any, field: int, path: str, listed: bool) -> None:
        kind, encoded = Kind.NULL, b""
        if isinstance(value, str):
            kind, encoded = self._add_text(document, value, field)
        elif isinstance(value, bool):
            kind, encoded = Kind.BOOLEAN, bytes([value])
        elif isinstance(value, int | float):
            kind, encoded = Kind.NUMBER, number_bytes(value)
        elif isinstance(value, dict):
            kind = Kind.OBJECT
            self.add_fields(document, value, field, path + ".", listed)
        elif isinstance(value, list):
            kind = Kind.LIST
            for element in value:
                self._add(document, element, field, path, True)
        self.tags.add(field | kind)
        self._hold(document, field | kind, encoded)

    def _add_text(self, document: int, text: str, field: int) -> tuple[Kind, bytes]:
        """Adds the second key of a string that spells a date or a number, and gives its main one."""
        instant = date_bytes(text)
        found = [] if instant else list(meanings(text))
        if len(found) > 1:
            self.tags.add(field | Kind.AMBIGUOUS)
        elif found and isinstance(found[0], Decimal):
            number = int(found[0]) if found[0] == found[0].to_integral_value() else float(found[0])
            self._add(document, number, field, "", False)
        elif found and (instant := date_bytes(str(found[0]))):
            text = str(found[0])  # So that a bound such as `2024-03` compares with it rightly.
        if not instant:
            return Kind.STRING, string_bytes(text)
        self._hold(document, field | Kind.STRING, string_bytes(text))
        return Kind.DATE, instant

    def _hold(self, document: int, tag: int, encoded: bytes) -> None:
        holders = self.documents[key(tag, encoded)]
        if not holders or holders[-1] != document:
            holders.append(document)
