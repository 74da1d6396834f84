"""The vectors that a document brings with it: reading them from a row, and carrying them in a table."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from numbers import Number
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from xxhash import xxh3_64

from lateshard.indexing.core.errors import InputError
from lateshard.indexing.core.ragged import Ragged, offsets_of
from lateshard.indexing.core.vectors import NO_TOKEN, as_matrix, as_token_ids, as_weights, as_whole_numbers
from lateshard.indexing.sources.jsontext import parse_json

OWN_FIELDS = ("vectors", "token_ids", "sparse")
_Cells = list | tuple | np.ndarray
_WRITTEN_OUT = re.compile(r"\s*(\[[\s\[(]*(array\(\[)?\s*[-\d.]|\{\s*[\"']?(\d|indices)|\{\s*\}\s*$)")
"""The start of a matrix or a mapping of terms, as text."""
_CARRIED, _COUNT, _TERMS = "own", "own_vectors", "own_terms"
"""Columns that a table of documents has only if some of them bring vectors. They are null for the others."""


class Own(NamedTuple):
    """What one document brings. Whatever it lacks is empty."""

    vectors: np.ndarray = np.zeros((0, 0), np.float32)
    token_ids: np.ndarray = np.zeros(0, np.int64)
    terms: np.ndarray = np.zeros(0, np.int64)
    weights: np.ndarray = np.zeros(0, np.float64)

    @property
    def size(self) -> int:
        return sum(array.nbytes for array in self)

    def digest(self, of_text: int) -> int:
        digest = xxh3_64(repr(self.vectors.shape).encode(), seed=of_text)
        for array in self:
            digest.update(array.data)
        return digest.intdigest()


IsOwn = Callable[[str, Any], bool]
"""Given a field's name and its value: whether that is a document's own, rather than metadata."""


def in_records(name: str, value: Any) -> bool:
    """Records reserve the names."""
    return name in OWN_FIELDS or without_model(name, value)


def without_model(_name: str, value: Any) -> bool:
    """Whatever could be meant as vectors. A column named `vectors` may as well list mosquitoes and ticks."""
    if isinstance(value, str):
        return bool(_WRITTEN_OUT.match(value))
    if not isinstance(value, Mapping | _Cells):
        return isinstance(value, bytes) or hasattr(value, "detach")
    if isinstance(value, Mapping) and str(next(iter(value), "")).isdigit():
        return True
    cells = [
        cell for cell in (value.values() if isinstance(value, Mapping) else value[:1]) if cell is not None
    ]
    return not cells or any(
        isinstance(cell, _Cells | Number) and not isinstance(cell, bool) for cell in cells
    )


def with_model(name: str, value: Any) -> bool:
    """Such an index takes no vectors, so only a matrix of them is picked out, to be refused."""
    first = value[0] if name.casefold() == "vectors" and isinstance(value, _Cells) and len(value) else None
    return isinstance(first, _Cells) and any(isinstance(cell, Number) for cell in first[:1])


def take_own(row: dict[str, Any], names: Mapping[str, str], is_own: IsOwn) -> dict[str, Any]:
    """Takes them out of a row, by field. `names` has its spelling of some of the `OWN_FIELDS`."""
    taken: dict[str, Any] = {}
    for field, name in names.items():
        value = row[name]
        is_gap = value is None or (isinstance(value, float) and value != value)  # pandas fills one with NaN.
        # An empty sparse vector is a vector all the same.
        is_gap = is_gap or (field != "sparse" and _is_empty(value))
        is_taken = is_own(name, [] if is_gap else value)
        # Token ids with no vectors are just another column.
        if is_taken and (is_gap or field != "token_ids" or "vectors" in taken or is_own is in_records):
            del row[name]
            if not is_gap:
                taken[field] = value
    return taken


def _is_empty(value: Any) -> bool:
    return (
        value.shape == (0,)
        if isinstance(value, np.ndarray)
        else isinstance(value, list | tuple) and not value
    )


def read_own(id: str, given: Mapping[str, Any]) -> Own:
    matrix, _, terms, weights = Own()
    owner = f"document {id!r:.200}"
    vectors, token_ids, sparse = map(_parsed, map(given.get, OWN_FIELDS))
    if vectors is not None:
        matrix = as_matrix(vectors, owner)
    tokens = (
        np.full(len(matrix), NO_TOKEN) if token_ids is None else as_token_ids(token_ids, len(matrix), owner)
    )
    if sparse is not None:
        try:
            terms, weights = _terms_and_weights(sparse)
        except (AttributeError, OverflowError, TypeError, ValueError):
            raise InputError(
                f"{owner} has a `sparse` that does not map term ids to weights, as in {{17: 0.8}}."
            ) from None
        terms, weights = as_whole_numbers(terms, f"{owner} has `sparse` terms"), as_weights(weights, owner)
    return Own(matrix, tokens, terms, weights)


def _parsed(value: Any) -> Any:
    """A table's cell may hold JSON. Any other text is refused later, by its field's own check."""
    if isinstance(value, str):
        with suppress(ValueError, RecursionError):
            return parse_json(value.encode())
    return value


def _terms_and_weights(sparse: Any) -> tuple[np.ndarray, np.ndarray]:
    """Arrow gives a map as tuples, and a struct with a null for each term that only other rows have."""
    if isinstance(sparse, list) and all(isinstance(pair, tuple) for pair in sparse):
        sparse = dict(sparse)
    if sparse.keys() == {"indices", "values"}:
        terms, weights = np.asarray(sparse["indices"]), np.asarray(sparse["values"], np.float64)
    else:
        if None in sparse.values():
            sparse = {term: weight for term, weight in sparse.items() if weight is not None}
        terms, weights = np.array([*sparse.keys()]), np.fromiter(sparse.values(), np.float64, len(sparse))
    if terms.shape != weights.shape:
        raise ValueError
    return terms.astype(np.int64) if terms.dtype.kind == "U" else terms, weights


def joined(own: Sequence[Own | None], *fields: str) -> Ragged | None:
    """Some fields of equal length, with a row for each document. None if no document has any."""
    lengths = [len(getattr(each, fields[0])) if each else 0 for each in own]
    present = [each for each, length in zip(own, lengths, strict=True) if length]
    if not present:
        return None
    columns = {name: np.concatenate([getattr(each, name) for each in present]) for name in fields}
    return Ragged(offsets_of(lengths), columns)


def pack_own(own: Own) -> bytes:
    return b"".join(array.data for array in (np.array([*own.vectors.shape, len(own.terms)], np.int64), *own))


def unpack_own(data: bytes) -> Own:
    count, dimensions, terms = np.frombuffer(data, np.int64, 3).tolist()
    arrays, start = [], 24
    for empty, length in zip(Own(), (count * dimensions, count, terms, terms), strict=True):
        arrays.append(np.frombuffer(data, empty.dtype, length, start))
        start += arrays[-1].nbytes
    return Own(arrays[0].reshape(count, dimensions), *arrays[1:])


def with_own(table: pa.Table, own: Sequence[Own | None], pack: Callable[[Own], bytes]) -> pa.Table:
    if not any(own):
        return table
    carried = pa.array([each and pack(each) for each in own], pa.large_binary())
    counts = pa.array([each and len(each.vectors) for each in own], pa.int64())
    terms = pa.array([each and len(each.terms) for each in own], pa.int64())
    return table.append_column(_CARRIED, carried).append_column(_COUNT, counts).append_column(_TERMS, terms)


def without_own(table: pa.Table) -> pa.Table:
    return table.drop_columns([_CARRIED, _COUNT, _TERMS]) if _CARRIED in table.column_names else table


def own_in(table: pa.Table, unpack: Callable[[Any], Own]) -> list[Own | None]:
    if _CARRIED not in table.column_names:
        return [None] * len(table)
    return [unpack(cell.as_buffer()) if cell.is_valid else None for cell in table[_CARRIED]]


def brings_own(table: pa.Table) -> np.ndarray:
    return table[_COUNT].is_valid().to_numpy() if _COUNT in table.column_names else np.zeros(len(table), bool)


def vector_counts(table: pa.Table) -> np.ndarray:
    return _counts(table, _COUNT)


def term_counts(table: pa.Table) -> np.ndarray:
    return _counts(table, _TERMS)


def _counts(table: pa.Table, column: str) -> np.ndarray:
    return (
        table[column].fill_null(0).to_numpy()
        if column in table.column_names
        else np.zeros(len(table), np.int64)
    )
