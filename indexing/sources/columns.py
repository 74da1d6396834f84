"""What the cells of a table mean. One cell may not say, so the whole of its column is asked."""

import re
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cached_property, lru_cache
from typing import Any

from lateshard.indexing.core.errors import InputError
from lateshard.indexing.sources.spellings import CURRENCY, MARKS, ORDERS, readings
from lateshard.indexing.sources.typed_values import boolean, exact

_CODE = re.compile(r"0[0-9]+([.,][0-9]+)?|[0-9]{3}( [0-9]{3}){2}|[0-9]{1,3}(\.[0-9]{3}){3}")
"""Such as a postcode, a diagnosis, a telephone number or an IP address."""
_DOTTED = re.compile(r"[0-9]+([.,][0-9]+)+")
_FRACTION = re.compile(r"[0-9]+[.,]([0-9]+)")
_NUMBERED = re.compile(r"[0-9]+(\.[0-9]{1,3})+")
_NUMBERING = re.compile(r"(?i)((?<!con)version|(?<![a-z])(ver|release|section|chapter|clause))(?![a-z])")


@dataclass
class _Column:
    declared: str | None
    ruled_out: set[str] = field(default_factory=set)  # The conventions that some cell does not fit.
    currencies: set[str] = field(default_factory=set)
    places: set[int] = field(default_factory=set)
    is_padded: bool = False
    has_codes: bool = False
    more_words: int = 0  # By how many its words outnumber its other values.

    def add(self, name: str, cell: str) -> None:
        if found := readings(cell):
            self.ruled_out |= (MARKS if MARKS & found.keys() else ORDERS) - found.keys()
            self.currencies.update(CURRENCY.findall(cell))
        self.more_words += 1 if not found and isinstance(boolean(cell), str) else -1
        self.has_codes |= bool((_CODE if found else _DOTTED).fullmatch(cell))
        self.has_codes |= bool(_NUMBERED.fullmatch(cell) and _NUMBERING.search(name))
        if (fraction := _FRACTION.fullmatch(cell)) and ("." in cell or len(found) == 1):
            self.places.add(len(fraction[1]))
            self.is_padded |= int(fraction[1][:9]) > 0 and cell.endswith("0")

    @cached_property
    def is_text(self) -> bool:
        """Whether typing the cells could lose something. A filter still finds the numbers and dates in text."""
        # Prices are padded to one length: 9.50, 4.25. Versions are not: 3.9, 3.10.
        is_numbering = self.is_padded and len(self.places) > 1
        seems_so = self.has_codes or is_numbering or len(self.currencies) > 1 or self.more_words > 0
        return self.declared == "text" if self.declared else seems_so


class Columns:
    """Surveys the metadata cells of all of a file's rows, and then converts those of any row."""

    def __init__(
        self,
        rows: Iterable[dict[str, Any]],
        delimiter: str,
        lenient: bool,
        declared: Callable[[str], str | None],
    ) -> None:
        """If `lenient`, a cell that can be read in two ways stays text."""
        self._lenient = lenient
        self._columns: dict[str, _Column] = {}
        for name, cell in (pair for cells in rows for pair in filled(cells).items()):
            column = self._columns.get(name) or self._columns.setdefault(name, _Column(declared(name)))
            for text in cell if isinstance(cell, list) else [cell]:
                if isinstance(text, str):
                    column.add(name, text)
        # Where commas are decimal marks, spreadsheets put something else between the cells.
        self._ruled_out = {"decimal comma"} if delimiter == "," else set()
        self._ruled_out.update(*(each.ruled_out for each in self._columns.values() if not each.is_text))
        if delimiter != ";" and "decimal point" in self._ruled_out:
            # Another column's `1,2` may be a list: too little to make 1.234 a thousand.
            self._ruled_out |= MARKS

    def convert(self, cells: dict[str, Any]) -> dict[str, Any]:
        """Cells as metadata: trimmed and typed, and absent where empty."""
        return {name: self._value(name, cell) for name, cell in filled(cells).items()}

    def _value(self, name: str, cell: Any) -> Any:
        if isinstance(cell, list):
            return [self._value(name, each) for each in cell]
        column = self._columns.get(name)
        if column is None or column.is_text or not isinstance(cell, str):
            return cell
        found = readings(cell)
        for ruled_out in (set(), column.ruled_out, self._ruled_out) if found else ():
            meanings = {value for convention, value in found.items() if convention not in ruled_out}
            if len(meanings) == 1:
                value = exact(only) if isinstance(only := meanings.pop(), Decimal) else only
                return cell if value is None else value
        if self._lenient or not found or any(map(str.isalpha, CURRENCY.findall(cell))):
            return boolean(cell)
        raise InputError(
            f"{cell!r} in the column {name!r} may be {' or '.join(sorted(set(map(str, found.values()))))}, and the "
            "other rows do not settle which; write dates as 2024-01-31, and numbers as 1234.5 or 1.2340, "
            f"or keep the column as it is with `--field {name}=text`"
        )


def filled(cells: dict[str, Any]) -> dict[str, Any]:
    """The cells that hold something, trimmed, under names such as `unit_price` for `Unit Price`."""
    trimmed = (cell.strip() if isinstance(cell, str) else cell for cell in cells.values())
    return {
        name: cell
        for name, cell in zip(_plain_names(tuple(cells)), trimmed, strict=True)
        if cell not in ("", [])
    }


@lru_cache(maxsize=64)
def _plain_names(names: tuple[str, ...]) -> list[str]:
    counts = Counter(plain := ["_".join(name.lower().split()) for name in names])
    return [new if counts[new] == 1 else old for old, new in zip(names, plain, strict=True)]
