"""Ids in a table, which a spreadsheet may have taken for numbers."""

import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from functools import cache

from lateshard.indexing.core.errors import InputError
from lateshard.indexing.sources.fields import Field, as_id
from lateshard.indexing.sources.files import Row

_WHOLE = re.compile(r"(-?(?:0|0[0-9]+$|[1-9][0-9]*|[1-9][0-9]{0,2}(?:[, ][0-9]{3})+))([.,]00?)?")
_ROUNDED = re.compile(r"[0-9]([.,][0-9]+)?[eE]\+[0-9]{2}")


def with_plain_ids(read: Callable[[], Iterator[Row]], fields: Sequence[Field]) -> Iterator[Row]:
    """The rows of a table, with an id such as `7.0` as `7` if every id in its column is a whole number."""

    @cache
    def is_numeric(name: str) -> bool:
        """And written alike: where `1` is beside `1.0`, they may be different ids."""
        ids = (str(row.get(name, "")) for _, row in read() if isinstance(row, dict))
        forms = {
            whole and (bool(whole[2]), _grouping(whole[1])) for whole in map(_whole, filter(str.strip, ids))
        }
        points, groupings = zip(*filter(None, forms), strict=True)
        return None not in forms and len({*points}) < 2 and len({*groupings} - {None}) < 2

    def plain(name: str, id: str) -> str:
        if _ROUNDED.fullmatch(id):
            raise InputError(
                f"a spreadsheet has rounded the id {id!r}; format its column as text, and save it"
            )
        if (id.isascii() and id.isdigit()) or not (whole := _whole(id)) or not is_numeric(name):
            return id
        digits = re.sub("[, ]", "", whole[1])
        return as_id(float(digits)) if whole[2] else digits  # From 2^53 on, a float has lost digits.

    find_names = cache(lambda *names: [*filter(None, (field.find(names) for field in fields))])
    for place, row in read():
        try:
            if isinstance(row, dict):
                row.update({name: plain(name, str(row[name]).strip()) for name in find_names(*row)})
        except InputError as error:
            row = error
        yield place, row


def _whole(cell: str) -> re.Match[str] | None:
    return _WHOLE.fullmatch(unicodedata.normalize("NFKC", cell).strip())


def _grouping(number: str) -> bool | None:
    return not digits.isdigit() if len(digits := number.lstrip("-")) > 3 else None
