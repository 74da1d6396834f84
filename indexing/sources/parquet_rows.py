"""Rows of Parquet files."""

from collections.abc import Iterator, Sequence
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq

from lateshard.indexing.sources.fields import Field, MissingField
from lateshard.indexing.sources.files import Row, SourceFile, open_raw
from lateshard.indexing.sources.spellings import typed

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
        names = [name for name in parquet.schema_arrow.names if name != "__index_level_0__"]
        partition = {name: value for name, value in _partition(file).items() if name not in names}
        for field in wanted:
            if not field.find([*names, *partition]):
                raise MissingField(f"{file.at('')}: {field.missing(names)}")

        footer = parquet.metadata
        groups = range(footer.num_row_groups) if groups is None else groups
        number = sum(footer.row_group(group).num_rows for group in range(groups.start))
        for group in groups:
            sizes = footer.row_group(group)
            batch_rows = min(1024, 1 + sizes.num_rows * _BATCH_BYTES // (1 + sizes.total_byte_size))
            for batch in parquet.iter_batches(batch_rows, [group], use_threads=False):
                columns = [_values(batch.column(name)) for name in names]
                for values in zip(*columns, strict=True):
                    number += 1
                    yield f"row {number}", dict(zip(names, values, strict=True), **partition)


def without_nulls(cells: dict[str, Any]) -> dict[str, Any]:
    """Cells as metadata. A null is how Parquet says that a row, or a struct, lacks a field."""
    return {
        name: without_nulls(cell) if isinstance(cell, dict) else cell
        for name, cell in cells.items()
        if cell is not None
    }


def _partition(file: SourceFile) -> dict[str, Any]:
    """The columns that Spark and Arrow keep in folder names, such as `year=2024/`."""
    folders = (folder.partition("=") for folder in file.name.split("/")[:-1])
    return {
        unquote(name): None if value == "__HIVE_DEFAULT_PARTITION__" else typed(unquote(value))
        for name, equals, value in folders
        if equals
    }


def _values(column: pa.Array) -> list[Any]:
    if pa.types.is_float32(column.type):  # Through text, so that 0.1 does not become 0.10000000149.
        column = column.cast(pa.string()).cast(pa.float64())
    elif pa.types.is_timestamp(column.type):  # Python's datetime stops at microseconds.
        column = column.cast(pa.timestamp("us", column.type.tz), safe=column.type.unit != "ns")
    return column.to_pylist(maps_as_pydicts="lossy") if column.type.num_fields else column.to_pylist()
