"""The documents in a source file, with a count of the rows that give none."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from itertools import chain, islice
from typing import Any

from lateshard.indexing.core.errors import InputError
from lateshard.indexing.core.settings import SourceOptions
from lateshard.indexing.core.values import MAX_EXAMPLES
from lateshard.indexing.formats.outline import checked_outline, pack_outline
from lateshard.indexing.sources.columns import Columns
from lateshard.indexing.sources.document import OUTLINE_FIELD, EncodedRow, encode_row, is_blank
from lateshard.indexing.sources.fields import DocumentFields, MissingField
from lateshard.indexing.sources.files import Row, SourceFile
from lateshard.indexing.sources.header import Cells
from lateshard.indexing.sources.own import Own
from lateshard.indexing.sources.parquet_rows import without_nulls
from lateshard.indexing.sources.partitions import with_partition
from lateshard.indexing.sources.rows import count_lines, read_rows

MAX_NOTES = 1000


@dataclass(frozen=True)
class Extent:
    """A whole file, or a span of it: bytes of JSON Lines, or row groups of Parquet."""

    file: SourceFile
    size: int
    """Estimated uncompressed bytes."""
    span: range | None = None


@dataclass(frozen=True)
class BadRow:
    extent: Extent | None
    """None for a caller's record."""
    place: int | str
    cause: str


def describe(bad_rows: Iterable[BadRow]) -> Iterator[str]:
    """The file, line and cause of rows in source order.

    A line's number in a span takes reading the file up to there, so it is worked out only when shown.
    """
    counted: dict[SourceFile, tuple[int, int]] = {}
    for row in bad_rows:
        if row.extent is None:
            yield f"{row.place}: {row.cause}"
            continue
        file, span, place = row.extent.file, row.extent.span, row.place
        if isinstance(place, int) and span is not None:
            offset, lines = counted.get(file, (0, 0))
            lines += count_lines(file, range(offset, span.start))
            counted[file] = span.start, lines
            place += lines
        yield f"{file.at(place)}: {row.cause}"


@dataclass
class LeftOut:
    """The rows that gave no document: how many, and the first few."""

    blank: int = 0
    blank_ids: list[str] = field(default_factory=list)
    bad: int = 0
    bad_rows: list[BadRow] = field(default_factory=list)
    unread: int = 0
    """Files."""
    notes: dict[str, None] = field(default_factory=dict)
    """Sentences about those, and about parts of files."""

    def note(self, sentence: str) -> None:
        self.notes[
            sentence if len(self.notes) < MAX_NOTES else "More files were left out than are named here."
        ] = None

    def unless_blank(
        self, id: str, text: str, title: str, metadata: dict[str, Any], own: Own | None, outline: bytes = b""
    ) -> EncodedRow | None:
        encoded = encode_row(id, text, title, metadata, own, outline)
        if own or not is_blank(text, title):
            return encoded
        self.blank += 1
        if len(self.blank_ids) < MAX_EXAMPLES:
            self.blank_ids.append(id)
        return None

    def add_bad(self, row: BadRow, options: SourceOptions) -> None:
        """Raises, unless bad rows are to be skipped."""
        if not options.skip_bad_rows:
            raise InputError(*describe([row])) from None
        self.bad += 1
        if len(self.bad_rows) < MAX_EXAMPLES:
            self.bad_rows.append(row)


def read_extent(
    extent: Extent, options: SourceOptions, fields: DocumentFields, left_out: LeftOut, *, typed: bool = True
) -> Iterator[EncodedRow]:
    """Of a file of rows. Unless `typed`, a table's cells stay text, which spares a pass over all of it."""
    file, convert = extent.file, _converter(extent, fields, options) if typed else None
    found_fields = False
    first_missing = None
    number = 0

    def row_id() -> str:
        return f"{file.name}#{number}"

    for place, row in _rows(extent, fields, options.encoding, left_out.note):
        number += 1
        try:
            if isinstance(row, InputError):
                raise row
            stated = row.pop(OUTLINE_FIELD, None)
            id, text, title, metadata, own = fields.pick(row, convert, row_id)
            outline = b"" if stated is None else pack_outline(checked_outline(stated, text))
            found_fields = True
            if "=" in file.name:
                metadata = fields.declared(with_partition(metadata, file))
            if file.is_table:
                fields.note_types(metadata)
            if encoded := left_out.unless_blank(id, text, title, metadata, own, outline):
                yield encoded
        except InputError as error:
            bad_row = BadRow(extent, place, str(error))
            left_out.add_bad(bad_row, options)
            if isinstance(error, MissingField):
                first_missing = first_missing or bad_row
    # A wrong field name is no bad row: skipping would lose the whole file.
    if first_missing and not found_fields and (extent.span is None or extent.span.start == 0):
        raise InputError(*describe([first_missing]))


def _converter(
    extent: Extent, fields: DocumentFields, options: SourceOptions
) -> Callable[[dict[str, Any]], dict[str, Any]] | None:
    """How a row's other fields become metadata. A table that has any is read once more, to learn their types."""
    if not extent.file.is_table:
        return without_nulls if extent.file.format == "parquet" else None
    rows = (row for _, row in _rows(extent, fields, options.encoding) if isinstance(row, Cells))
    first = next(rows, None)
    if first is None or (extent.file.format != "xlsx" and first.keys() <= fields.taken(first)):
        return None
    taken = cache(lambda *names: fields.taken(names))
    cells = (
        {name: row[name] for name in row if name not in own}
        for row in chain([first], rows)
        for own in [taken(*row)]
    )
    return Columns(cells, first.delimiter, options.skip_bad_rows, fields.type_of).convert


def holds_documents(file: SourceFile, options: SourceOptions) -> bool:
    """False for a file that reads well but is about something else, such as `package.json`."""
    fields = DocumentFields(options)
    # Among other files, a workbook that cannot be opened is left out as a damaged document is.
    with suppress(InputError if file.is_optional else MissingField):
        for _, row in islice(_rows(Extent(file, 0), fields, options.encoding), 100):
            if isinstance(row, dict) and fields.id.is_met(row) and fields.text.is_met(row):
                return True
            if not isinstance(row, dict | MissingField):
                return True  # A broken row, under a header that names the fields.
    return False


def _rows(
    extent: Extent, fields: DocumentFields, encoding: str | None, note: Callable[[str], None] | None = None
) -> Iterator[Row]:
    named = fields.id.names[0] != "id" or fields.text.names[0] != "text"
    headerless = None if named else _ms_marco
    return read_rows(
        extent.file,
        (fields.id, fields.text),
        encoding=encoding,
        headerless=headerless,
        span=extent.span,
        note=note,
    )


def _ms_marco(cells: list[str]) -> tuple[str, ...] | None:
    """The columns of MS MARCO's passages or documents, unless the cells could be a header's names."""
    if len(cells) == 4 and "://" in cells[1]:
        return "id", "url", "title", "text"
    if len(cells) != 2:
        return None
    id, text = cells
    is_data = any(map(str.isdigit, id)) or len(text.split()) > 3 or text.endswith((".", "?", "!", "。"))
    return ("id", "text") if is_data else None
