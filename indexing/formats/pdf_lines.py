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
_HYPHENATED = re.compile(r"(\w{0,30})[\x02\ufffe](\w{0,30})")
_CONTROL = re.compile(r"[\x00-\x08\x0e-\x1f]")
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

    def unhyphenated(word: re.Match[str]) -> str:
        is_compound = not word[2][:1].islower() or f"{word[1]}-{word[2]}" in text
        return word[1] + "-" * is_compound + word[2]

    lines = []
    for match in _LINE.finditer(text):
        first, last, words = edges(match.start()), edges(match.end() - 1), match[0]
        if not words.isprintable():
            words = _CONTROL.sub("", _HYPHENATED.sub(unhyphenated, words)).strip()
        if words:
            lines.append(Line(words, first[0], last[1], first[2], last[2], min(first[3], last[3])))
    characters.close()
    return Sheet(lines, *page.get_size())


def without_running_heads(sheets: list[Sheet]) -> list[Sheet]:
    """Drops the lines that most pages repeat in a margin, but for their own numbers. They would split sentences."""
    keys = [[set(_keys(line, sheet, number)) for line in sheet.lines] for number, sheet in enumerate(sheets)]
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


def _keys(line: Line, sheet: Sheet, number: int) -> Iterator[tuple]:
    """What a running head has in common with those of other pages."""
    # On a page with few lines, the one at the top is more likely to be its subject.
    if (
        _MARGIN < line.first_height / sheet.height < 1 - _MARGIN
        or len(sheet.lines) < 4
        or len(line.text) > 200
    ):
        return
    yield round(line.first_height), line.text
    for digits in _NUMBER.finditer(line.text):
        if abs(shift := int(digits[0]) - number) <= _FURTHEST_NUMBERING:
            yield round(line.first_height), line.text[: digits.start()], shift, line.text[digits.end() :]
