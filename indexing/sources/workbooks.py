"""Rows of Excel workbooks. A formula gives the value that Excel last saved for it."""

import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from datetime import datetime
from itertools import chain, groupby, islice
from typing import Any

from lateshard.indexing.core.errors import InputError
from lateshard.indexing.formats.office import MAX_UNPACKED_BYTES, checked_archive
from lateshard.indexing.sources.fields import Field, MissingField
from lateshard.indexing.sources.files import Row, SourceFile, UnreachableFile, read_bytes, reading
from lateshard.indexing.sources.header import HEADER_LINES, Header, find_header
from lateshard.indexing.sources.typed_values import spelled_date


def workbook_rows(
    file: SourceFile, wanted: Sequence[Field], note: Callable[[str], None] | None
) -> Iterator[Row]:
    """Those of each sheet that is not hidden, and that has a header with the wanted fields."""
    lacking: list[MissingField] = []
    has_rows = False
    with reading(file.url), closing(_open(file)) as book:
        for sheet in book.worksheets:
            sheet.reset_dimensions()  # Some programs state them wrongly.
            records = _records(sheet) if sheet.sheet_state == "visible" else iter(())
            head = list(islice(records, HEADER_LINES))
            if not head:
                continue
            try:
                header = find_header(
                    (Header(place, "", [*map(_name, cells)]) for place, cells in head), file, wanted
                )
            except MissingField as error:
                lacking.append(error)
                continue
            has_rows = True
            below = chain(head[[place for place, _ in head].index(str(header.place)) + 1 :], records)
            yield from _rows(header, below)
    if lacking and not has_rows:
        raise lacking[0]
    if note:
        for cause in lacking:
            note(f"{cause}. The sheet is left out.")


def _rows(header: Header, records: Iterator[tuple[str, list[Any]]]) -> Iterator[Row]:
    """Unlike a line of text, a row cannot be cut wrongly, so a note beside the table is just a cell."""
    for width, rows in groupby(records, lambda record: max(len(record[1]), len(header.names))):
        wider = header._replace(names=header.names + [""] * (width - len(header.names)))
        yield from wider.rows((place, cells + [""] * (width - len(cells))) for place, cells in rows)


def _open(file: SourceFile) -> Any:
    import openpyxl

    try:
        archive = checked_archive(read_bytes(file), MAX_UNPACKED_BYTES)
    except UnreachableFile:
        raise
    except InputError as error:
        raise InputError(f"{file.at('')}: {error}") from None
    warnings.filterwarnings("ignore", module="openpyxl")  # They tell of what it could not save again.
    return openpyxl.load_workbook(archive, read_only=True, data_only=True, keep_links=False)


def _records(sheet: Any) -> Iterator[tuple[str, list[Any]]]:
    for number, row in enumerate(sheet.iter_rows(), 1):
        cells = [*map(_value, row)]
        while cells and cells[-1] == "":
            cells.pop()
        if cells:
            yield f"sheet {sheet.title!r}, row {number}", cells


def _name(cell: Any) -> str:
    return str(cell).strip()


def _value(cell: Any) -> Any:
    value = cell.value
    if isinstance(value, datetime):
        return spelled_date(value)
    if isinstance(value, str):
        return re.sub("_x(00[01][0-9A-F])_", lambda code: chr(int(code[1], 16)), value)
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        value = int(value)
    if type(value) is int and re.fullmatch("00+", cell.number_format or ""):
        return f"{value:0{len(cell.number_format)}}"  # A postcode or an id, shown with its zeros.
    return "" if value is None else value
