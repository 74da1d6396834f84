"""A PDF page's lines of text, with where they lie. Lengths are in points, and heights count from the bottom."""

import ctypes
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

import pypdfium2.raw as pdfium

_MARGIN = 0.09
_FURTHEST_NUMBERING = 200
"""How far a page's printed number may be from its place in the file."""
_LINE = re.compile(r"\S(?:[^\r\n]*\S)?")
_SPLIT = "\ufffe"
"""The library's mark for a hyphen that ended a line."""
_WORD = re.compile(rf"[\w{_SPLIT}-]+")
_CONTROL = re.compile(r"[\x00-\x08\x0e-\x1f]")
_PAGING = re.compile(r"(?i)^\W*\d+\W*$|\b(page|p\.|seite)|ページ|頁|\d ?(/|of|\|) ?\d")
_NUMBER = re.compile(r"\d{1,5}")


class Line(NamedTuple):
    text: str
    left: float
    right: float
    first_height: float
    last_height: float
    """The two differ where the library has joined lines at a hyphen."""
    size: float


class Sheet(NamedTuple):
    lines: list[Line]
    width: float
    height: float


def read_sheet(page: Any) -> Sheet:
    characters = page.get_textpage()
    text, handle, box = characters.get_text_range(), characters.raw, pdfium.FS_RECTF()
    pointer, is_aligned = ctypes.byref(box), len(text) == characters.count_chars()

    def edges(at: int) -> tuple[float, float, float, float]:
        if not is_aligned:
            at = pdfium.FPDFText_GetCharIndexFromTextIndex(handle, len(text[:at].encode("utf-16-le")) // 2)
        pdfium.FPDFText_GetLooseCharBox(handle, at, pointer)
        return box.left, box.right, box.bottom, box.top - box.bottom

    lines = []
    for match in _LINE.finditer(text):
        first, last, words = edges(match.start()), edges(match.end() - 1), match[0]
        if not words.isprintable():
            words = _CONTROL.sub("", words.replace("\x02", _SPLIT)).strip()
        if words:
            lines.append(Line(words, first[0], last[1], first[2], last[2], min(first[3], last[3])))
    characters.close()
    return Sheet(lines, *page.get_size())


def unhyphenated(sheets: list[Sheet]) -> list[Sheet]:
    """A word that was split loses its hyphen, unless the rest of the text shows it to be a compound."""
    text = " ".join(line.text for sheet in sheets for line in sheet.lines)
    known = set(_WORD.findall(text.lower())) if _SPLIT in text else set()

    def whole(word: re.Match[str]) -> str:
        parts = word[0].split(_SPLIT)
        joined, compound = "".join(parts), "-".join(parts)
        are_words = all(len(part) > 2 and part.lower() in known for part in parts)
        is_compound = compound.lower() in known or are_words or not parts[-1][:1].islower()
        return compound if is_compound and joined.lower() not in known else joined

    def mended(line: Line) -> Line:
        return line._replace(text=_WORD.sub(whole, line.text) or "-") if _SPLIT in line.text else line

    return [sheet._replace(lines=[*map(mended, sheet.lines)]) for sheet in sheets]


def without_running_heads(sheets: list[Sheet]) -> list[Sheet]:
    """Drops the lines that most pages repeat in a margin, but for their own numbers. They would split sentences."""
    keys = [
        [set(_keys(line, sheet, number, len(sheets) >= 50)) for line in sheet.lines]
        for number, sheet in enumerate(sheets)
    ]
    counts = Counter(key for page in keys for key in set().union(*page))
    running = {key for key, count in counts.items() if count >= max(3, len(sheets) / 3)}
    seen: set[tuple] = set()

    def is_repeat(own: set[tuple]) -> bool:
        was_seen = not seen.isdisjoint(own)
        seen.update(own & running)
        return was_seen

    return [
        sheet._replace(
            lines=[line for line, own in zip(sheet.lines, page, strict=True) if not (own and is_repeat(own))]
        )
        for sheet, page in zip(sheets, keys, strict=True)
    ]


def _keys(line: Line, sheet: Sheet, number: int, is_long: bool) -> Iterator[tuple]:
    """What a running head has in common with those of other pages."""
    # On a page with few lines, the one at the top is more likely to be its subject.
    if (
        _MARGIN < line.first_height / sheet.height < 1 - _MARGIN
        or len(sheet.lines) < 4
        or len(line.text) > 200
    ):
        return
    yield round(line.first_height), line.text
    # In a short file, `Invoice 3` is more likely to be the page's subject than its number.
    for digits in _NUMBER.finditer(line.text) if is_long or _PAGING.search(line.text) else ():
        if abs(shift := int(digits[0]) - number) <= _FURTHEST_NUMBERING:
            yield round(line.first_height), line.text[: digits.start()], shift, line.text[digits.end() :]
