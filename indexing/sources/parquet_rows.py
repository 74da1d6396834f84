"""Rows of Parquet files."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from lateshard.indexing.core.errors import InputError
from lateshard.indexing.sources.fields import Field, MissingField, fold
from lateshard.indexing.sources.files import Row, SourceFile, open_raw
from lateshard.indexing.sources.partitions import partition_of

_BATCH_BYTES = 4 << 20


def row_group_sizes(file: SourceFile) -> list[int]:
    """Uncompressed bytes."""
    with open_raw(file) as raw:
        footer = pq.read_metadata(raw)
    return [footer.row_group(group).total_byte_size for group in range(footer.num_row_groups)]


def parquet_rows(file: SourceFile, wanted: Sequence[Field], groups: range | None) -> Iterator[Row]:
    with open_raw(file, in_spans=groups is not None) as raw:
        # Without a buffer size, Arrow holds a whole row group's column in memory.
        parquet = pq.ParquetFile(raw, buffer_size=1 << 20, pre_buffer=False)
        names = _names(parquet.schema_arrow)
        partition = {name: value for name, value in partition_of(file).items() if name not in names}
        for field in wanted:
            if not field.is_met([*names, *partition]):
                raise MissingField(f"{file.at('')}: {field.missing(names)}")

        footer = parquet.metadata
        groups = range(footer.num_row_groups) if groups is None else groups
        number = sum(footer.row_group(group).num_rows for group in range(groups.start))
        for group in groups:
            sizes = footer.row_group(group)
            at_once = min(1024, 1 + sizes.num_rows * _BATCH_BYTES // (1 + sizes.total_byte_size))
            for batch in parquet.iter_batches(at_once, [group], use_threads=False):
                for row in batch_rows(batch):
                    number += 1
                    yield f"row {number}", row | partition if partition else row


def batch_rows(batch: pa.RecordBatch) -> Iterator[dict[str, Any]]:
    names = _names(batch.schema)
    require_distinct(names)
    columns = [
        _matrices(batch[name]) if fold(name) == "vectors" else column_values(batch[name]) for name in names
    ]
    return (dict(zip(names, values, strict=True)) for values in zip(*columns, strict=True))


def require_distinct(columns: Iterable[Any]) -> None:
    for name, count in Counter(columns).items():
        if count > 1:
            raise InputError(f"The table has two columns named {name!r:.200}. Rename or drop one.")


def _names(schema: pa.Schema) -> list[str]:
    return [name for name in schema.names if name != "__index_level_0__"]


def without_nulls(cells: dict[str, Any]) -> dict[str, Any]:
    """Cells as metadata. A null is how Parquet says that a row, or a struct, lacks a field."""
    return {
        name: without_nulls(cell) if isinstance(cell, dict) else cell
        for name, cell in cells.items()
        if cell is not None
    }


def _matrices(column: pa.Array) -> list[Any]:
    """A column of token vectors as views of its buffer. As Python's floats they would take minutes a million."""
    if isinstance(column.type, pa.FixedShapeTensorType):
        return [cell.to_numpy() if cell.is_valid else None for cell in column]
    if not (_is_list(column.type) and _is_list(column.type.value_type)):
        return column_values(column)
    vectors = column.flatten()
    cells, widths = vectors.flatten(), vectors.value_lengths().unique()
    is_number = pa.types.is_floating(cells.type) or pa.types.is_integer(cells.type)
    if not is_number or len(widths) != 1 or vectors.null_count:
        return column.to_pylist()  # Row by row, so that the one at fault is named.
    matrix = cells.to_numpy(zero_copy_only=False).reshape(len(vectors), widths[0].as_py())
    lengths = column.value_lengths().fill_null(0).to_numpy()
    return [rows if len(rows) else None for rows in np.split(matrix, np.cumsum(lengths)[:-1])]


def _is_list(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType) and not pa.types.is_map(
        kind
    )


def column_values(column: pa.Array) -> list[Any]:
    if pa.types.is_float32(column.type):  # Through text, so that 0.1 does not become 0.10000000149.
        column = column.cast(pa.string()).cast(pa.float64())
    elif pa.types.is_timestamp(column.type):  # Python's datetime stops at microseconds.
        column = column.cast(pa.timestamp("us", column.type.tz), safe=column.type.unit != "ns")
    return column.to_pylist(maps_as_pydicts="lossy") if column.type.num_fields else column.to_pylist()
