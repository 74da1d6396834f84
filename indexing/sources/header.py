"""A table's header, and its rows by the header's names, whether they are from text or from a workbook."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from lateshard.indexing.core.errors import InputError
from lateshard.indexing.sources.fields import Field, MissingField
from lateshard.indexing.sources.files import Row, SourceFile

HEADER_LINES = 50


class Cells(dict[str, Any]):
    """A row. A name that the header repeats has a list of the cells that hold something."""

    delimiter: str


class Header(NamedTuple):
    place: int | str
    delimiter: str
    names: list[str]

    def rows(self, records: Iterable[tuple[int | str, list[Any] | InputError]]) -> Iterator[Row]:
        names = [name or f"column {number}" for number, name in enumerate(self.names, 1)]
        repeated = [name for name, count in Counter(names).items() if count > 1]
        width = self.width()
        for place, cells in records:
            if isinstance(cells, InputError):
                yield place, cells
                continue
            texts = [str(cell).strip() for cell in cells]
            if not any(texts) or (self.place and texts == self.names):
                continue  # A blank row, or the header again, as in files that were joined.
            if len(cells) < width or any(texts[len(names) :]):
                remedy = f"put double quotes round a value that holds {self.delimiter!r} or a line break"
                yield place, InputError(f"expected {width} values, found {len(cells)}; {remedy}")
                continue
            row = Cells(zip(names, cells, strict=False))
            for name in repeated:
                own = zip(names, cells, texts, strict=False)
                row[name] = [
                    text if isinstance(cell, str) else cell
                    for each, cell, text in own
                    if each == name and text
                ]
            row.delimiter = self.delimiter
            yield place, row

    def width(self) -> int:
        return max((number for number, name in enumerate(self.names, 1) if name), default=0)


def find_header(candidates: Iterable[Header], file: SourceFile, wanted: Sequence[Field]) -> Header:
    """The first that names all the wanted fields."""
    above: list[Header] = []
    for header in candidates:
        if not all(field.is_met(header.names) for field in wanted):
            above.append(header)
            continue
        if header.names.count(id_name := wanted[0].find(header.names) or "\0") > 1:
            raise InputError(f"{file.at(header.place)}: the header has {id_name!r} twice; rename one of them")
        for line in above:
            is_alike = line.delimiter == header.delimiter and header.width() > wanted[0].is_optional
            if is_alike and sum(map(bool, line.names)) >= header.width():
                raise InputError(
                    f"{file.at(line.place)} looks like a row, but the header is below it; "
                    "move the header to the top, or delete the lines above it"
                )
        return header
    best = max(above, key=lambda each: (sum(field.is_met(each.names) for field in wanted), each.width() > 1))
    absent = next(field for field in wanted if not field.is_met(best.names))
    raise MissingField(f"{file.at(best.place)}: {absent.missing(best.names)}, or add a header line")
