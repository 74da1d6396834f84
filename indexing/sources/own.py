"""The vectors that a document brings with it: reading them from a row, and carrying them in a table."""

import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from xxhash import xxh3_64

from lateshard.indexing.core.errors import InputError
from lateshard.indexing.core.ragged import Ragged, offsets_of
from lateshard.indexing.core.vectors import NO_TOKEN, as_ids, as_matrix, as_token_ids, as_weights

OWN_FIELDS = ("vectors", "token_ids", "sparse")
_CARRIED, _COUNT = "own", "own_vectors"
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


def are_vectors(value: Any) -> bool:
    """Whether a file's cell is meant as vectors. A column named `vectors` may as well list mosquitoes and ticks."""
    while isinstance(value, Mapping | list | tuple | np.ndarray) and len(value):
        cells = value.values() if isinstance(value, Mapping) else value
        value = next((cell for cell in cells if cell is not None), None)
        if isinstance(value, numbers.Real):
            return not isinstance(value, bool)
    return False


def read_own(id: str, vectors: Any = None, token_ids: Any = None, sparse: Any = None) -> Own:
    own, owner = Own(), f"document {id!r:.200}"
    if vectors is not None:
        matrix = as_matrix(vectors, owner)
        own = own._replace(vectors=matrix, token_ids=np.full(len(matrix), NO_TOKEN))
    if token_ids is not None:
        own = own._replace(token_ids=as_token_ids(token_ids, len(own.vectors), owner))
    if sparse is not None:
        try:
            pairs = _pairs(sparse)
            terms = [int(term) if isinstance(term, str) else term for term, _ in pairs]
            weights = np.fromiter((weight for _, weight in pairs), np.float64, len(pairs))
        except (TypeError, ValueError):
            raise InputError(
                f"{owner} has a `sparse` that does not map term ids to weights, as in {{17: 0.8}}."
            ) from None
        own = own._replace(
            terms=as_ids(terms, f"{owner} has `sparse` terms"), weights=as_weights(weights, owner)
        )
    return own


def _pairs(sparse: Any) -> list[tuple[Any, Any]]:
    """Arrow gives a map as pairs, and a struct with a null for each term that only other rows have."""
    cells = dict(sparse)
    if cells.keys() == {"indices", "values"}:
        return list(zip(cells["indices"], cells["values"], strict=True))
    return [(term, weight) for term, weight in cells.items() if weight is not None]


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
    return table.append_column(_CARRIED, carried).append_column(_COUNT, counts)


def without_own(table: pa.Table) -> pa.Table:
    return table.drop_columns([_CARRIED, _COUNT]) if _CARRIED in table.column_names else table


def own_in(table: pa.Table, unpack: Callable[[Any], Own]) -> list[Own | None]:
    if _CARRIED not in table.column_names:
        return [None] * len(table)
    return [unpack(cell.as_buffer()) if cell.is_valid else None for cell in table[_CARRIED]]


def brings_own(table: pa.Table) -> np.ndarray:
    return table[_COUNT].is_valid().to_numpy() if _COUNT in table.column_names else np.zeros(len(table), bool)


def vector_counts(table: pa.Table) -> np.ndarray:
    return (
        table[_COUNT].fill_null(0).to_numpy()
        if _COUNT in table.column_names
        else np.zeros(len(table), np.int64)
    )
