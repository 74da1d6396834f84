"""Which documents of a snapshot pass a filter. docs/reference/filters.md gives the rules."""

import difflib
from collections.abc import Callable, Iterable, Sequence, Set
from dataclasses import replace
from functools import cached_property, lru_cache

import numpy as np
import pyarrow as pa

from lateshard.indexing.core.errors import InputError
from lateshard.indexing.filters.keys import (
    UNORDERED,
    VALUE_KINDS,
    Kind,
    filter_arrays,
    key,
    loose_tag,
    number_of,
    reading_tags,
    strict_tag,
    untyped_tag,
)
from lateshard.indexing.filters.ranges import KeyRanges
from lateshard.indexing.filters.syntax import (
    RANGES,
    YEAR_OR_MONTH,
    Condition,
    Filter,
    Group,
    Operand,
    Restriction,
    conditions_of,
    parse_filter,
)

__all__ = ["Filter", "FilterIndex", "filter_arrays", "parse_filter"]

_KINDS = tuple(Kind)
_ARROW_COMPARISONS = {"$gt": "greater", "$gte": "greater_equal", "$lt": "less", "$lte": "less_equal"}


class FilterIndex:
    """`find_ids` gives the numbers of the documents that have some ids; a negative number is ignored.

    `former_fields` are the tags of shards that have gone, and of declared fields.
    """

    def __init__(
        self,
        shards: Sequence[dict[str, np.ndarray]],
        document_base: np.ndarray,
        find_ids: Callable[[Sequence[str]], np.ndarray],
        all_ids: Callable[[], pa.ChunkedArray],
        former_fields: Sequence[int] = (),
    ) -> None:
        self._former_fields = former_fields
        self._shards = shards
        self._documents = int(document_base[-1])
        self._ranges = KeyRanges(shards, document_base)
        self._find_ids = find_ids
        self._all_ids = all_ids

    @cached_property
    def fields(self) -> frozenset[int]:
        """A tag for each field and kind of value that the index has held. Partitions join theirs with `|`."""
        return frozenset(self._former_fields).union(*(shard["tags"].tolist() for shard in self._shards))

    def mask(self, filter: Filter, fields: Set[int] | None = None) -> np.ndarray:
        """A new bool for each document, deleted or not. A partition passes the whole index's `fields`."""
        if not self._documents:
            return np.zeros(0, np.bool_)
        if isinstance(filter, Restriction):
            return self._mask(_with_periods(filter, lambda _field: True))
        held = self.fields if fields is None else fields
        for condition in conditions_of(filter):
            self._check(condition, held)
        return self._mask(
            _with_periods(
                filter, lambda field: not {Kind.DATE, Kind.AMBIGUOUS}.isdisjoint(_kinds(field, held))
            )
        )

    def require(self, field: str) -> None:
        """Raises if no document has ever had it."""
        self._check(Condition(field, "$in"), self.fields)

    def tags_of(self, field: str) -> list[int]:
        """Those under which a field's values are kept."""
        return [tag for tag in _tags(field) if any(tag + kind in self.fields for kind in _KINDS)]

    def _mask(self, filter: Filter) -> np.ndarray:
        if isinstance(filter, Condition):
            mask = self._id_mask(filter) if filter.field == "id" else self._field_mask(filter)
            return np.logical_not(mask, out=mask) if filter.negated else mask
        if not filter.parts:
            return np.ones(self._documents, np.bool_)
        if between := self._between(filter):
            return self._ranges.mask(between)
        mask = self._mask(filter.parts[0])
        join = np.logical_and if filter.operator == "$and" else np.logical_or
        for part in filter.parts[1:]:
            join(mask, self._mask(part), out=mask)
        return mask

    def _field_mask(self, condition: Condition) -> np.ndarray:
        def having(operator: str, operands: Iterable[Operand]) -> np.ndarray:
            return self._ranges.mask(self._key_ranges(Condition(condition.field, operator, tuple(operands))))

        mask = having(condition.operator, condition.operands)
        if condition.is_literal:
            # A string that spells a number has that number's key too.
            spelled = (
                Operand(Kind.STRING, str(number_of(each.encoded)).encode())
                if each.kind == Kind.NUMBER
                else each
                for each in condition.operands
            )
            mask = having("$in", spelled) | (mask & ~having("$gte", [Operand(Kind.STRING, b"")]))
        return mask

    def _between(self, group: Group) -> list[tuple[bytes, bytes]] | None:
        """Bounds on one single-valued field are one range, which spares marking all that each allows."""
        bounds = [part for part in group.parts if isinstance(part, Condition) and part.operator in RANGES]
        if group.operator != "$and" or len(bounds) < len(group.parts):
            return None
        field, kind = bounds[0].field, bounds[0].operands[0].kind
        if field == "id" or {Kind.LIST, Kind.AMBIGUOUS}.intersection(_kinds(field, self.fields)):
            return None
        if any((bound.field, bound.operands[0].kind) != (field, kind) for bound in bounds):
            return None
        by_tag = zip(*map(self._key_ranges, bounds), strict=True)
        return [(max(low for low, _ in ranges), min(high for _, high in ranges)) for ranges in by_tag]

    def _key_ranges(self, condition: Condition) -> list[tuple[bytes, bytes]]:
        loose, strict = _tags(condition.field)
        is_used = any(strict + kind in self.fields for kind in _KINDS)
        tags = [loose, strict] if is_used else [loose]
        ranges = [each for tag in tags for each in _key_ranges(condition, tag)]
        if condition.operator in RANGES:
            unsure = [tag for tag in tags if tag + Kind.AMBIGUOUS in self.fields]
            ranges += [each for tag in unsure for each in _ranges_of_readings(condition, tag)]
        return ranges

    def _id_mask(self, condition: Condition) -> np.ndarray:
        if condition.operator == "$exists":
            return np.ones(self._documents, np.bool_)
        ids = [operand.text or "" for operand in condition.operands]
        if condition.operator in RANGES:
            import pyarrow.compute as pc

            bound = pa.scalar(ids[0].encode("utf-8", "surrogatepass"))
            passed = pc.call_function(_ARROW_COMPARISONS[condition.operator], [self._all_ids(), bound])
            return np.array(passed, np.bool_)
        mask = np.zeros(self._documents, np.bool_)
        found = np.asarray(self._find_ids(ids), np.int64)
        mask[found[found >= 0]] = True
        return mask

    def _check(self, condition: Condition, fields: Set[int]) -> None:
        """Refuse what can only be a mistake, which would otherwise look like a search with no hits."""
        name = condition.field
        if name == "id":
            if any(operand.text is None for operand in condition.operands):
                raise InputError("The field 'id' holds strings. Put the filter's value in quotes.")
            return
        if condition.operator == "$exists":
            return
        kinds = _kinds(name, fields)
        if not kinds:
            raise InputError(f"No document has the field {name!r}. {self._suggest(name)}")
        if any(untyped_tag(tag) in fields for tag in _tags(name)):
            return
        held = [kind for kind in VALUE_KINDS if kind in kinds]
        usable = [*held, Kind.NUMBER, Kind.DATE] if Kind.AMBIGUOUS in kinds else held
        for operand in condition.operands:
            if held and operand.kind not in usable and not _fits_as_text(operand, condition.operator, held):
                names = " and ".join(f"{kind.name.lower()}s" for kind in held)
                remedy = (
                    "Name a field inside it, with a dot" if held == [Kind.OBJECT] else "Give such a value"
                )
                raise InputError(
                    f"The field {name!r} holds {names}, but the filter compares it with a "
                    f"{operand.kind.name.lower()}. {remedy}."
                )

    def _suggest(self, name: str) -> str:
        stored = (each for shard in self._shards for each in bytes(shard["names"]).decode().split("\0"))
        names = sorted({"id", *filter(None, stored)})
        likely = difflib.get_close_matches(name, names, 3) or names[:20]
        return f"Use a metadata field or the id, such as {', '.join(map(repr, likely))}."


def _with_periods(filter: Filter, holds_dates: Callable[[str], bool]) -> Filter:
    """A bound such as `2024` is a whole year only where the field holds dates."""
    if isinstance(filter, Group):
        return Group(filter.operator, tuple(_with_periods(part, holds_dates) for part in filter.parts))
    is_period = filter.operator in RANGES and YEAR_OR_MONTH.fullmatch(filter.operands[0].text or "")
    if not is_period or not holds_dates(filter.field):
        return filter
    # Dates are also kept as ISO text, in which `2024-03-31` comes before `2024-03.`.
    [bound] = filter.operands
    return replace(filter, operands=(bound._replace(following=bound.encoded + b"."),))


@lru_cache(maxsize=256)
def _tags(field: str) -> tuple[int, int]:
    return loose_tag(field), strict_tag(field)


def _kinds(field: str, fields: Set[int]) -> list[Kind]:
    loose, strict = _tags(field)
    return [kind for kind in _KINDS if loose + kind in fields or strict + kind in fields]


def _fits_as_text(operand: Operand, operator: str, held: list[Kind]) -> bool:
    """Dates are written as strings, so either can be tested for the other, and `2024-03` can bound dates."""
    if operand.text is None:
        return False
    if operator == "$in":
        return Kind.STRING in held or Kind.DATE in held
    return Kind.DATE in held and bool(YEAR_OR_MONTH.fullmatch(operand.text))


def _key_ranges(condition: Condition, field: int) -> list[tuple[bytes, bytes]]:
    if condition.operator == "$exists":
        return [(key(field), key(field | Kind.NULL))]
    spans = [
        (key(field | each.kind, each.encoded), key(field | each.kind, each.end))
        for each in condition.operands
    ]
    if condition.operator == "$in":
        return sorted(set(spans))
    tag, [(start, end)] = field | condition.operands[0].kind, spans
    bound = end if condition.operator in ("$gt", "$lte") else start
    last = key(tag, UNORDERED) if condition.operands[0].kind == Kind.STRING else key(tag + 1)
    return [(bound, last)] if condition.operator in ("$gt", "$gte") else [(key(tag), bound)]


def _ranges_of_readings(condition: Condition, field: int) -> list[tuple[bytes, bytes]]:
    """The ambiguous strings that pass a bound however they are read."""
    least, greatest = reading_tags(field)
    return _key_ranges(condition, least if condition.operator in ("$gt", "$gte") else greatest)
