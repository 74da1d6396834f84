"""Metadata as byte strings that sort as the values do, so that every comparison is a range of keys.

A key is an 8-byte tag, which names a field and a kind of value, and then the value.
"""

import re
import struct
import sys
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from enum import IntEnum
from functools import lru_cache
from typing import Any

import numpy as np
from xxhash import xxh3_64_intdigest, xxh3_128_digest

from lateshard.indexing.core.ragged import offsets_of
from lateshard.indexing.sources.fields import fold
from lateshard.indexing.sources.typed_values import meanings

ORDERED_BYTES = 256  # A longer string is kept as this many bytes and a hash.
NAMES_KEPT = 256  # For error messages.
UNORDERED = b"\xff"  # No UTF-8 has this, so a string kept after it lies beyond every bound.
EDITION = 2
"""Of the rules by which strings are read as numbers and dates. Format 1 did not state its own."""
_ISO = re.compile(r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d.{0,32})?", re.ASCII)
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
    """Text such as `01/02/2024`, with several readings. It passes a bound if all of them do."""


VALUE_KINDS = (Kind.STRING, Kind.NUMBER, Kind.BOOLEAN, Kind.DATE, Kind.OBJECT)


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


def declared_tags(types: Mapping[str, str]) -> list[int]:
    """Those by which filters know the fields that a user has declared, though no document has them."""
    kinds = {"text": Kind.STRING, "number": Kind.NUMBER, "date": Kind.DATE, "boolean": Kind.BOOLEAN}
    return [loose_tag(name) | kinds[kind] for name, kind in types.items()]


def reading_tags(field: int) -> tuple[int, int]:
    """Where the least and the greatest readings of a field's ambiguous strings are kept."""
    return field_tag("\0least", field), field_tag("\0greatest", field)


def untyped_tag(field: int) -> int:
    """Held where a shard gives a field only nulls and empty lists, which a filter may compare with anything."""
    return field_tag("\0untyped", field)


def is_unordered(text: str, meant: Collection[Decimal | str]) -> bool:
    """Whether a string is one of several numbers or dates, so that its order as text would mislead."""
    return len(meant) > 1 and text not in meant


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


def number_of(encoded: bytes) -> int | float:
    """The reverse of `number_bytes`. A whole number is an integer."""
    ordered = int.from_bytes(encoded[:8])
    [nearest] = struct.unpack(">d", (ordered ^ (2**63 if ordered >> 63 else 2**64 - 1)).to_bytes(8))
    if len(encoded) == 9:
        return int(nearest) if nearest.is_integer() and abs(nearest) <= 2**64 else nearest
    size = int.from_bytes(encoded[8:12]) - 2**31
    return int(nearest) + int.from_bytes(encoded[12:]) - (256**-size if size < 0 else 0)


def date_bytes(value: str | date, days_later: int = 0) -> bytes | None:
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
    return ((moment - _EPOCH + timedelta(days_later)) // timedelta(microseconds=1) + 2**63).to_bytes(8)


def typed_bytes(meaning: Decimal | str) -> tuple[Kind, bytes] | None:
    if isinstance(meaning, Decimal):
        is_whole = meaning == meaning.to_integral_value()
        return Kind.NUMBER, number_bytes(int(meaning) if is_whole else float(meaning))
    instant = date_bytes(meaning)
    return (Kind.DATE, instant) if instant else None


def filter_arrays(metadata: Sequence[dict[str, Any]]) -> dict[str, np.ndarray]:
    """One shard's index: its distinct keys in order, and the documents that have each. Takes JSON's types."""
    collector = _Collector()
    for document, fields in enumerate(metadata):
        collector.add_fields(document, fields, 0, "", False)
    typed = {tag & ~7 for tag in collector.tags if tag & 7 in VALUE_KINDS}
    untyped = {untyped_tag(field) for field in {tag & ~7 for tag in collector.tags} - typed}
    keys = sorted(collector.documents)
    holders = [collector.documents[each] for each in keys]
    return {
        "keys": np.frombuffer(b"".join(keys), np.uint8),
        "key_offsets": offsets_of([len(each) for each in keys]),
        "documents": np.array([document for each in holders for document in each], np.uint32),
        "document_offsets": offsets_of([len(each) for each in holders]),
        "tags": np.array(sorted(collector.tags | untyped), np.uint64),
        "names": np.frombuffer("\0".join(collector.names).encode("utf-8", "replace"), np.uint8),
        "edition": np.array([EDITION], np.uint8),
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
        typed = sorted(filter(None, map(typed_bytes, found))) if found else []
        if len(found) > 1:
            self.tags.add(field | Kind.AMBIGUOUS)
            for tag, (kind, encoded) in zip(reading_tags(field), typed[:1] + typed[-1:], strict=False):
                self._hold(document, tag | kind, encoded)
            if is_unordered(text, found):
                # As ISO text too, for a bound such as `2024-03`.
                dates = sorted(each for each in found if isinstance(each, str))
                for tag, day in zip(reading_tags(field), dates[:1] + dates[-1:], strict=False):
                    self._hold(document, tag | Kind.STRING, string_bytes(day))
                return Kind.STRING, UNORDERED + string_bytes(text)
        elif typed and typed[0][0] == Kind.NUMBER:
            self.tags.add(field | Kind.NUMBER)
            self._hold(document, field | Kind.NUMBER, typed[0][1])
        elif typed:
            text, instant = str(found[0]), typed[0][1]  # So that a bound such as `2024-03` compares rightly.
        if not instant:
            return Kind.STRING, string_bytes(text)
        self._hold(document, field | Kind.STRING, string_bytes(text))
        return Kind.DATE, instant

    def _hold(self, document: int, tag: int, encoded: bytes) -> None:
        holders = self.documents[key(tag, encoded)]
        if not holders or holders[-1] != document:
            holders.append(document)
