"""Finds metadata that a filter could read in two ways, so that its writer can be told."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa

from lateshard.indexing.core.values import MAX_EXAMPLES
from lateshard.indexing.filters.keys import meanings
from lateshard.indexing.sources.document import decode_metadata


def ambiguous_values(documents: pa.Table, rows: np.ndarray) -> tuple[str, ...]:
    """The first few in some rows, each with its field and its document's id."""
    found = (
        f"{text!r} in {path!r:.100} of {documents['id'][row].as_py()!r:.200}"
        for row, metadata in zip(rows.tolist(), documents["metadata"].take(rows).to_pylist(), strict=True)
        for path, text in _ambiguous(decode_metadata(metadata), "")
    )
    return tuple(islice(found, MAX_EXAMPLES))


def _ambiguous(value: Any, path: str) -> Iterator[tuple[str, str]]:
    if isinstance(value, str):
        if len(meanings(value)) > 1:
            yield path[1:], value
    elif isinstance(value, dict):
        for name, each in value.items():
            yield from _ambiguous(each, f"{path}.{name}")
    elif isinstance(value, list):
        for each in value:
            yield from _ambiguous(each, path)
