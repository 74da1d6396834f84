"""Rows of CSV and TSV files. Every value is text here; `columns.py` says what it means."""

import csv
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, islice
from typing import IO

from lateshard.indexing.core.errors import InputError
from lateshard.indexing.sources import files
from lateshard.indexing.sources.fields import Field, MissingField
from lateshard.indexing.sources.files import Row, SourceFile, read_lines, utf8

Headerless = Callable[[list[str]], Sequence[str] | None]
"""Given the first row of a TSV file with no header, its columns' names if it is in a known form."""

HEADER_LINES = 50


class Cells(dict[str, str]):
    """A row, by its columns' names."""

    delimiter: str


def delimited_rows(
    text: IO[str],
    file: SourceFile,
    encoding: str | None,
    wanted: Sequence[Field],
    headerless: Headerless | None,
) -> Iterator[Row]:
    """The header is the first line that names all the wanted fields. It also settles the delimiter."""
    csv.field_size_limit(max(csv.field_size_limit(), files.MAX_ROW_CHARACTERS))
    lines = read_lines(text, file)
    head = list(islice(lines, HEADER_LINES))
    if not any(line.strip() for _, line in head):
        return
    start, delimiter, header = _find_header(head, file, encoding, wanted, headerless)
    names = [name or f"column {number}" for number, name in enumerate(header, 1)]
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"{file.at(start)}: the header has {twice[0]!r} twice; rename one of them")
    width = max(number for number, name in enumerate(header, 1) if name)
    for number, line in head[: max(start - 1, 0)]:
        if sum(map(bool, _cells(line, delimiter))) >= width:
            raise InputError(
                f"{file.at(number)} looks like a row, but the header is on line {start}; "
                "move the header to the top, or delete the lines above it"
            )

    records = _Records(chain(head[start:], lines), delimiter, head[start - 1][1] if start else None, encoding)
    for number, cells in records:
        if isinstance(cells, InputError):
            yield number, cells
        elif not any(map(str.strip, cells)) or (
            start and cells[0].strip() == header[0] and _trim(cells) == header
        ):
            continue  # A blank row, or the header again, as in files that were joined.
        elif len(cells) < width or any(map(str.strip, cells[len(names) :])):
            remedy = f"put double quotes round a value that holds {delimiter!r} or a line break"
            yield number, InputError(f"expected {width} values, found {len(cells)}; {remedy}")
        else:
            row = Cells(zip(names, cells, strict=False))
            row.delimiter = delimiter
            yield number, row


def _find_header(
    head: list[tuple[int, str]],
    file: SourceFile,
    encoding: str | None,
    wanted: Sequence[Field],
    headerless: Headerless | None,
) -> tuple[int, str, list[str]]:
    """How many lines precede the rows, the delimiter, and the columns' names."""
    delimiters = "\t,;|" if file.format == "tsv" else ",;\t|"
    candidates: list[tuple[int, list[str]]] = []
    for number, line in head:
        try:
            utf8(line, encoding)
        except InputError as error:
            if candidates:
                break  # A line further down is reported with the rows.
            raise InputError(f"{file.at(number)}: {error}") from None
        if not line.strip():
            continue
        for delimiter in delimiters:
            cells = _cells(line, delimiter)
            if all(field.find(cells) for field in wanted):
                return number, delimiter, cells
            candidates.append((number, cells))

    first = candidates[0][1]
    if len(first) > 2 and not first[-1]:
        first = first[:-1]  # A tab at the end of each line.
    is_data = file.format == "tsv" and not wanted[0].find(first)
    if is_data and headerless and (names := headerless(first)):
        return 0, "\t", list(names)

    def likeness(candidate: tuple[int, list[str]]) -> tuple[int, bool]:
        return sum(bool(field.find(candidate[1])) for field in wanted), len(candidate[1]) > 1

    number, cells = max(candidates, key=likeness)
    absent = next(field for field in wanted if not field.find(cells))
    raise MissingField(f"{file.at(number)}: {absent.missing(cells)}, or add a header line")


def _cells(line: str, delimiter: str) -> list[str]:
    return _trim(next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), []))


def _trim(cells: list[str]) -> list[str]:
    return [cell.strip() for cell in cells]


class _Records:
    """Cuts lines into cells. A bad quote spoils its own line only, and never swallows the next rows."""

    def __init__(
        self, lines: Iterator[tuple[int, str]], delimiter: str, header: str | None, encoding: str | None
    ) -> None:
        self._lines, self._delimiter, self._encoding = lines, delimiter, encoding
        self._has_header = header is not None
        self._delimiters = header.count(delimiter) if header else 1
        # `id, title, text` shows that the space belongs to the delimiter.
        self._is_spaced = header is not None and header.count(f"{delimiter} ") == self._delimiters
        self._put_back: deque[tuple[int, str]] = deque()

    def __iter__(self) -> Iterator[tuple[int, list[str] | InputError]]:
        while numbered := self._next():
            number, line = numbered
            try:
                cells = self._quoted(line) if self._may_quote(line) else self._plain(line)
                utf8("".join(cells), self._encoding)
            except InputError as error:
                yield number, error
            else:
                yield number, cells

    def _next(self) -> tuple[int, str] | None:
        return self._put_back.popleft() if self._put_back else next(self._lines, None)

    def _may_quote(self, line: str) -> bool:
        # MS MARCO's quotes are part of the text, unless a spreadsheet has saved the file.
        return '"' in line and (self._has_header or line[0] == '"' or '""' in line)

    def _plain(self, line: str) -> list[str]:
        cells = line.rstrip("\r\n").split(self._delimiter)
        return [cell.lstrip(" ") for cell in cells] if self._is_spaced else cells

    def _quoted(self, line: str) -> list[str]:
        taken: list[tuple[int, str]] = []

        def lines() -> Iterator[str]:
            yield line
            while numbered := self._next():
                taken.append(numbered)
                yield numbered[1]

        is_tsv = self._delimiter == "\t"
        try:
            cells = next(
                csv.reader(lines(), delimiter=self._delimiter, skipinitialspace=self._is_spaced, strict=True)
            )
        except csv.Error:
            self._put_back.extendleft(reversed(taken))
            if is_tsv:  # TSV is often written with no quoting at all.
                return self._plain(line)
            raise InputError('a quoted value does not end properly; write a quote inside it as ""') from None
        if is_tsv and taken and all(each.count("\t") == self._delimiters for _, each in [(0, line), *taken]):
            self._put_back.extendleft(reversed(taken))
            raise InputError(
                f"a quote runs on to line {taken[-1][0]}, over lines that look like rows of their own; "
                "remove the quote, or save the file as CSV or JSON Lines"
            )
        return cells
