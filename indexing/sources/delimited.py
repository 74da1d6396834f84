"""Rows of CSV and TSV files. Every value is text here; `columns.py` says what it means."""

import csv
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, islice
from typing import IO

from lateshard.indexing.core.errors import InputError
from lateshard.indexing.sources import files
from lateshard.indexing.sources.fields import Field, MissingField
from lateshard.indexing.sources.files import Row, SourceFile, read_lines, utf8
from lateshard.indexing.sources.header import HEADER_LINES, Header, find_header

Headerless = Callable[[list[str]], Sequence[str] | None]
"""Given the first row of a TSV file with no header, its columns' names if it is in a known form."""


def delimited_rows(
    text: IO[str],
    file: SourceFile,
    encoding: str | None,
    wanted: Sequence[Field],
    headerless: Headerless | None,
) -> Iterator[Row]:
    """The header also settles the delimiter."""
    csv.field_size_limit(max(csv.field_size_limit(), files.MAX_ROW_CHARACTERS))
    lines = read_lines(text, file)
    head = list(islice(lines, HEADER_LINES))
    if not (filled := [(number, line) for number, line in head if line.strip()]):
        return
    try:
        utf8(filled[0][1], encoding)
    except InputError as error:
        raise InputError(f"{file.at(filled[0][0])}: {error}") from None
    delimiters = "\t,;|" if file.format == "tsv" else ",;\t|"
    try:
        candidates = (
            Header(number, each, _cells(line, each)) for number, line in filled for each in delimiters
        )
        header = find_header(candidates, file, wanted)
    except MissingField:
        first = _cells(filled[0][1], "\t")
        first = first[:-1] if len(first) > 2 and not first[-1] else first  # A tab at the end of each line.
        if not (
            file.format == "tsv" and not wanted[0].find(first) and headerless and (names := headerless(first))
        ):
            raise
        header = Header(0, "\t", list(names))
    start = int(header.place)
    below, line = chain(head[start:], lines), head[start - 1][1] if start else None
    yield from header.rows(_Records(below, header.delimiter, line, encoding))


def _cells(line: str, delimiter: str) -> list[str]:
    return [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])]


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
