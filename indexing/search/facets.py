"""How many documents have each value of a field. It is read from the sorted keys that filters use."""

from collections.abc import Iterator
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa

from lateshard.indexing.core.errors import InputError
from lateshard.indexing.core.ragged import Arrays
from lateshard.indexing.filters import keys
from lateshard.indexing.filters.keys import Kind
from lateshard.indexing.filters.ranges import keys_between
from lateshard.indexing.filters.syntax import Restriction
from lateshard.indexing.search.snapshot import Snapshot
from lateshard.indexing.sources.document import decode_text
from lateshard.indexing.sources.typed_values import meanings

DEFAULT_VALUES, MAX_VALUES = 1000, 100_000

Value = str | int | float | bool


def facets(snapshot: Snapshot, field: str, filter: Any, limit: int) -> dict[Value, int]:
    """The most common first, and then in the order of the values."""
    if type(limit) is not int or not 1 <= limit <= MAX_VALUES:
        raise InputError(f"The limit must be from 1 to {MAX_VALUES:,}, not {limit!r:.50}.")
    if not isinstance(field, str) or field == "id":
        raise InputError("Give the name of a metadata field. Every document has an id of its own.")
    passing = snapshot.passing(filter)
    if not len(passing):
        return {}
    if not isinstance(filter, Restriction):
        snapshot.filters.require(field)
    tags = snapshot.filters.tags_of(field)
    counted = {kind: _counted(snapshot, [tag | kind for tag in tags], passing) for kind in _KINDS}
    _drop_spelled_numbers(counted[Kind.STRING][0], counted[Kind.STRING][1], *counted[Kind.NUMBER][:2])

    best = [
        (-int(counts[at]), kind, values[at].as_py(), int(holders[at]))
        for kind, (values, counts, holders) in counted.items()
        for at in _most(values, counts, limit).tolist()
    ]
    return {_value(snapshot, *rest): -negated for negated, *rest in sorted(best)[:limit]}


def as_rows(counts: dict[Value, int]) -> list[dict[str, Any]]:
    """For JSON, whose keys can only be strings."""
    return [{"value": value, "count": count} for value, count in counts.items()]


_KINDS = (Kind.STRING, Kind.NUMBER, Kind.BOOLEAN)


def _counted(
    snapshot: Snapshot, tags: list[int], passing: np.ndarray
) -> tuple[pa.Array, np.ndarray, np.ndarray]:
    """The distinct values under some tags, how many passing documents have each, and any one document that has it."""
    catalog = snapshot.catalog
    parts = [(pa.array([], pa.large_binary()), np.zeros(0, np.int64), np.zeros(0, np.int64))]
    for shard, base in zip(catalog.shards, catalog.document_base.tolist(), strict=False):
        parts += (part for tag in tags for part in _in_shard(shard.filters, tag, passing[base:], base))
    values, counts, holders = zip(*parts, strict=True)
    encoded = pa.concat_arrays(values).dictionary_encode()
    numbers, holder = encoded.indices.to_numpy(), np.zeros(len(encoded.dictionary), np.int64)
    holder[numbers] = np.concatenate(holders)
    return encoded.dictionary, np.bincount(numbers, np.concatenate(counts)).astype(np.int64), holder


def _in_shard(
    filters: Arrays, tag: int, passing: np.ndarray, base: int
) -> Iterator[tuple[pa.Array, np.ndarray, np.ndarray]]:
    import pyarrow.compute as pc

    first, end = keys_between(filters, keys.key(tag), keys.key(tag + 1))
    if first < end:
        starts = filters["document_offsets"][first : end + 1]
        documents = filters["documents"][starts[0] : starts[-1]]
        counts = np.add.reduceat(passing.take(documents), starts[:-1] - starts[0], dtype=np.int32)
        buffers = [None, pa.py_buffer(filters["key_offsets"][first : end + 1]), pa.py_buffer(filters["keys"])]
        found = np.flatnonzero(counts)
        values = pa.Array.from_buffers(pa.large_binary(), end - first, buffers).take(found)
        holders = base + filters["documents"][starts[found]].astype(np.int64)
        yield pc.binary_slice(values, 8, 1 << 20), counts[found], holders


def _drop_spelled_numbers(
    strings: pa.Array, times: np.ndarray, numbers: pa.Array, counts: np.ndarray
) -> None:
    """A string such as `007` has a number's key too, and counts only as itself."""
    if len(strings) and len(numbers):
        places = {value: at for at, value in enumerate(numbers.to_pylist())}
        for text, count in zip(strings.to_pylist(), times.tolist(), strict=True):
            meant = [*meanings(text.decode(errors="replace"))]
            if len(meant) == 1 and isinstance(meant[0], Decimal) and (typed := keys.typed_bytes(meant[0])):
                counts[places[typed[1]]] -= count


def _most(values: pa.Array, counts: np.ndarray, limit: int) -> np.ndarray:
    import pyarrow.compute as pc

    least = max(np.partition(counts, -limit)[-limit], 1) if len(counts) > limit else 1
    places = np.flatnonzero(counts >= least)
    table = pa.table({"count": counts[places], "value": values.take(places)})
    return (
        places[
            pc.select_k_unstable(table, limit, [("count", "descending"), ("value", "ascending")]).to_numpy()
        ]
        if len(places)
        else places
    )


def _value(snapshot: Snapshot, kind: Any, encoded: Any, holder: Any) -> Value:
    if kind == Kind.BOOLEAN:
        return bool(encoded[0])
    if kind == Kind.NUMBER:
        return keys.number_of(encoded)
    encoded = encoded.removeprefix(keys.UNORDERED)
    if len(encoded) <= keys.ORDERED_BYTES:
        return decode_text(encoded)
    # A key has only the start of a long string, and a hash.
    [(number, _, [row])] = snapshot.catalog.by_shard(np.array([holder]))
    strings = _strings_in(snapshot.catalog.shards[number].document(row).metadata)
    return next(text for text in strings if keys.string_bytes(text) == encoded)


def _strings_in(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _strings_in(each)
