"""Ids in CSV and TSV, which a spreadsheet may have taken for numbers."""

import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from functools import cache

from lateshard.indexing.core.errors import InputError
from lateshard.indexing.sources.fields import Field, as_id
from lateshard.indexing.sources.files import Row

_WHOLE = re.compile(r"(-?(?:[0-9]+|[1-9][0-9]{0,2}(?:[, ][0-9]{3})+))([.,]00?)?")
_ROUNDED = re.compile(r"[0-9]([.,][0-9]+)?[eE]\+[0-9]{2}")


def with_plain_ids(read: Callable[[], Iterator[Row]], fields: Sequence[Field]) -> Iterator[Row]:
    """The rows of a table, with an id such as `7.0` as `7` if every id in its column is a whole number."""

    @cache
    def is_numeric(name: str) -> bool:
        return _in_one_format(row[name] for _, row in read() if isinstance(row, dict))

    def plain(name: str, id: str) -> str:
        if _ROUNDED.fullmatch(id):
            raise InputError(
                f"a spreadsheet has rounded the id {id!r}; format its column as text, and export it again"
            )
        whole = None if id.isascii() and id.isdigit() else _whole(id)
        if not whole or not is_numeric(name):
            return id
        digits = re.sub("[, ]", "", whole[1])
        # It has been a float, which from 2^53 on no longer says which number was meant.
        return as_id(float(digits)) if whole[2] else digits

    names = None
    for place, row in read():
        if isinstance(row, dict):
            names = names or [each.require(row) for each in fields]
            try:
                for name in names:
                    row[name] = plain(name, row[name].strip())
            except InputError as error:
                row = error
        yield place, row


def _whole(cell: str) -> re.Match[str] | None:
    return _WHOLE.fullmatch(unicodedata.normalize("NFKC", cell).strip())


def _in_one_format(cells: Iterator[str]) -> bool:
    """Whether all are whole numbers, written alike. Where `1` is beside `1.0`, they may be different ids."""
    pointed, grouped = set(), set()
    for cell in filter(str.strip, cells):
        whole = _whole(cell)
        if not whole or (whole[2] and len(whole[1]) > 1 and whole[1].startswith("0")):
            return False
        pointed.add(bool(whole[2]))
        if len(digits := whole[1].lstrip("-")) > 3:
            grouped.add(not digits.isdigit())
    return len(pointed) < 2 and len(grouped) < 2
