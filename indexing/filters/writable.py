"""Which documents a caller who is restricted to a filter may write, and may replace."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from lateshard.indexing.core.errors import ForbiddenError
from lateshard.indexing.filters.keys import filter_arrays, loose_tag
from lateshard.indexing.filters.syntax import Condition, Group, Restriction, conditions_of
from lateshard.indexing.sources.document import decode_metadata, encode_text

Metadata = dict[str, Any]


def require_replaceable(restriction: Restriction, documents: pa.Table) -> None:
    """Ids are shared by all callers, so the refusal has to tell that one is in use."""
    ids = documents["id"].to_pylist()
    for at in _failing(restriction, ids, _metadata(documents)):
        raise ForbiddenError(
            f"The id {ids[at]!r:.200} is taken, outside this token's filter. Choose another."
        )


def require_writable(restriction: Restriction, documents: pa.Table, before: pa.Table | None = None) -> None:
    """One value of a list is enough to pass a filter, so the others could put a document before other callers.

    Each has to pass by itself, unless the document held it `before`.
    """
    ids, metadata = documents["id"].to_pylist(), _metadata(documents)
    for at in _failing(restriction, ids, metadata):
        raise ForbiddenError(
            f"Document {ids[at]!r:.200} would lie outside this token's filter. Give it metadata that passes."
        )
    earlier = [{} for _ in ids] if before is None else _metadata(before)
    for tag, conditions in _by_field(restriction).items():
        field, added = conditions[0].field, []
        for id, new, old in zip(ids, metadata, earlier, strict=True):
            values, held = _values(new, tag), set(_values(old, tag))
            added += [(id, value) for value in values if len(values) > 1 and value not in held]
        any_condition = Restriction.to(Group("$or", tuple(conditions)))
        alone = [{each.field: value for each in conditions} for _, value in added]
        for at in _failing(any_condition, [id for id, _ in added], alone):
            raise ForbiddenError(
                f"Document {added[at][0]!r:.200} has {added[at][1]!r:.200} in {field!r}, which this token's "
                "filter does not allow. Remove that value."
            )


def _metadata(documents: pa.Table) -> list[Metadata]:
    return [*map(decode_metadata, documents["metadata"].to_pylist())]


def _failing(restriction: Restriction, ids: Sequence[str], metadata: Sequence[Metadata]) -> list[int]:
    # It loads numba, which a write with no restriction should not wait for before its source is checked.
    from lateshard.indexing.filters.masks import FilterIndex

    def find_ids(wanted: Sequence[str]) -> np.ndarray:
        return np.flatnonzero([*map(set(wanted).__contains__, ids)])

    def all_ids() -> pa.ChunkedArray:
        return pa.chunked_array([[*map(encode_text, ids)]], pa.large_binary())

    index = FilterIndex([filter_arrays(metadata)], np.array([0, len(ids)]), find_ids, all_ids)
    return np.flatnonzero(~index.mask(restriction)).tolist()


def _by_field(restriction: Restriction) -> dict[int, list[Condition]]:
    conditions = defaultdict(list)
    for condition in conditions_of(restriction):
        if condition.field != "id":
            conditions[loose_tag(condition.field)].append(condition)
    return conditions


def _values(metadata: Metadata, field: int) -> list[Any]:
    """Under every spelling of the field's name."""
    return [
        value
        for name, content in metadata.items()
        for path, value in _leaves(name, content)
        if value is not None and loose_tag(path) == field
    ]


def _leaves(path: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        for name, each in value.items():
            yield from _leaves(f"{path}.{name}", each)
    elif isinstance(value, list):
        for each in value:
            yield from _leaves(path, each)
    else:
        yield path, value
