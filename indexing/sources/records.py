"""Documents that a caller gives in Python: a list or a generator of dicts, a DataFrame, or an Arrow table."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice
from typing import Any

import numpy as np
import pyarrow as pa

from lateshard.indexing.core.errors import InputError
from lateshard.indexing.core.settings import SourceOptions
from lateshard.indexing.sources.document import Document, EncodedRow
from lateshard.indexing.sources.fields import DocumentFields, MissingField, text_names
from lateshard.indexing.sources.parquet_rows import batch_rows, column_values, require_distinct, without_nulls
from lateshard.indexing.sources.reader import BadRow, LeftOut, describe

Location = str | os.PathLike[str]

_ROWS_AT_ONCE = 1024


def paths_or_records(sources: Sequence[Any]) -> tuple[list[Location], Iterator[Any] | None]:
    """Each source is a path, a list of paths, or records. An empty list holds no records, and no paths either."""
    paths: list[Location] = []
    records = []
    for source in sources:
        first, items = peek(iter([source]) if _is_path(source) else each_record(source))
        if not _is_path(first):
            records.append(items)
        else:
            paths += items
    if (paths and records) or not all(map(_is_path, paths)):
        raise InputError("Give either paths or records, and not both in one call.")
    return paths, Records.from_iterable(records) if records else None


def _is_path(value: Any) -> bool:
    return isinstance(value, str | os.PathLike)


class Records(chain[Any]):
    """What `each_record` has made of a caller's records, so that it does so once."""


def peek(items: Iterator[Any]) -> tuple[Any, Records]:
    """The first item or None, and all of them."""
    first = list(islice(items, 1))
    return first[0] if first else None, Records(first, items)


def each_record(given: Any) -> Records:
    """One at a time, so that a generator or a stream is never held whole."""
    if isinstance(given, Records):
        return given
    if hasattr(given, "iloc") and hasattr(given, "columns"):
        return Records(_frame_records(given))
    if hasattr(given, "__arrow_c_stream__") and (hasattr(given, "schema") or not isinstance(given, Iterable)):
        return Records(_arrow_records(pa.RecordBatchReader.from_stream(given)))
    if isinstance(given, Mapping | str | bytes) or not isinstance(given, Iterable):
        raise InputError(
            "Give a list of documents, such as [{'id': 'a', 'text': '...'}], a DataFrame or a table."
        )
    return Records(map(_as_dict, given if isinstance(given, Sequence) else map(_detached, given)))


def _detached(record: Any) -> Any:
    """A generator may fill the same buffer again for its next record."""
    vectors = record.get("vectors") if isinstance(record, Mapping) else None
    if isinstance(vectors, np.ndarray) and vectors.flags.writeable:
        return {**record, "vectors": vectors.copy()}
    return (
        {**record, "vectors": vectors.clone()}
        if vectors is not None and hasattr(vectors, "clone")
        else record
    )


def _as_dict(record: Any) -> Any:
    if not isinstance(record, Document):
        return record
    return {"id": record.id, "text": record.text, "title": record.title, "metadata": record.metadata}


def _arrow_records(reader: pa.RecordBatchReader) -> Iterator[dict[str, Any]]:
    for batch in reader:
        for start in range(0, len(batch), _ROWS_AT_ONCE):
            yield from map(TableRow, batch_rows(batch.slice(start, _ROWS_AT_ONCE)))


def _frame_records(frame: Any) -> Iterator[dict[str, Any]]:
    """pandas, whose cells may be matrices or of mixed types, which Arrow would refuse."""
    require_distinct(frame.columns)
    index = [name for name in frame.index.names if name is not None and name not in frame.columns]
    for start in range(0, len(frame), _ROWS_AT_ONCE):
        rows = frame.iloc[start : start + _ROWS_AT_ONCE]
        rows = rows.reset_index(index) if index else rows
        for cells in zip(*(_series_values(series) for _, series in rows.items()), strict=True):
            yield TableRow(zip(rows.columns, cells, strict=True))


def _series_values(series: Any) -> list[Any]:
    if series.dtype.kind in "fM":  # Floats and times come out as they would from Parquet.
        return column_values(pa.array(series))
    return series.astype(object).where(series.notna(), None).tolist()


class TableRow(dict[str, Any]):
    """A record in which None says that the row lacks a field, as in Parquet."""


def fitted(stored: SourceOptions, record: Any) -> SourceOptions:
    """An index's field names are those of its source files. Records may use the usual names instead."""
    names = record if isinstance(record, Mapping) else {}
    present = [name in names for name in text_names(stored)]
    is_named = all(present) or (any(present) and "text" not in names)
    return stored.but(
        row_ids=None,
        id_field=stored.id_field if stored.id_field in names else None,
        text_field=stored.text_field if is_named else None,
        title_field=stored.title_field if stored.title_field in names else None,
    )


def read_records(
    records: Iterable[Any], options: SourceOptions, fields: DocumentFields, left_out: LeftOut
) -> Iterator[EncodedRow]:
    """By the same rules as the rows of a file."""
    position, lacking = -1, 0

    def row_id() -> str:
        return str(position + 1)

    for position, record in enumerate(records):
        try:
            if not isinstance(record, Mapping):
                raise InputError(
                    f"it is a {type(record).__name__}; pass a list of objects with an id and a text"
                )
            convert = without_nulls if isinstance(record, TableRow) else None
            if encoded := left_out.unless_blank(*fields.pick(dict(record), convert, row_id)):
                yield encoded
        except InputError as error:
            id_name = fields.id.find(record) if isinstance(record, Mapping) else None
            place = f"record {position} (id {record[id_name]!r:.200})" if id_name else f"record {position}"
            left_out.add_bad(BadRow(None, place, str(error)), options)
            lacking += isinstance(error, MissingField)
    # A wrong field name is no bad row: skipping would lose every record.
    if 0 < lacking == position + 1:
        raise InputError(*describe(left_out.bad_rows[:1]))
