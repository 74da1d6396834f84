"""Which of a PDF's lines are headings: those that its bookmarks name, or else those in large type."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

import pypdfium2.raw as pdfium

from lateshard.indexing.formats.pdf_lines import Line, Sheet

_LARGE = 1.2
_LONGEST = 120
_NUMBERING = 24
_LABEL = re.compile(r"(?:[A-Z][a-z]+ )?(?:[\dA-Z]{1,4}(?:\.\d+)*)[.:)]?(?= |$)|第 ?\w{1,3} ?[章節]|付録 ?\w")
"""What a page may show before a bookmark's name, such as `Chapter 12` or `A.3`, and how long that may be."""
_TOP_IN_VIEW = {pdfium.PDFDEST_VIEW_XYZ: 1, pdfium.PDFDEST_VIEW_FITH: 0, pdfium.PDFDEST_VIEW_FITBH: 0}


class Headline(NamedTuple):
    level: int
    name: str
    lines: int
    """How many show it."""


Headlines = dict[tuple[int, int], list[Headline]]
"""By page and line."""


def from_bookmarks(pdf: Any, sheets: list[Sheet]) -> Headlines:
    found: Headlines = {}
    for level, name, page, top in _bookmarks(pdf, len(sheets)):
        lines = sheets[page].lines
        below = [at for at, line in enumerate(lines) if line.first_height <= top]
        free = [at for at in below if not any(each.lines for each in found.get((page, at), ()))]
        first, count = _shown(_letters(name), lines, free) or (below[0] if below else len(lines), 0)
        found.setdefault((page, first), []).append(Headline(level, name, count))
    return found


def _bookmarks(pdf: Any, pages: int) -> Iterator[tuple[int, str, int, float]]:
    for bookmark in pdf.get_toc():
        target = bookmark.get_dest()
        page = target.get_index() if target else None
        if page is not None and page < pages:
            view, numbers = target.get_view()
            top = numbers[_TOP_IN_VIEW[view]] if len(numbers) > _TOP_IN_VIEW.get(view, 4) else 0
            yield bookmark.level + 1, bookmark.get_title(), page, top + 1 if top else float("inf")


def _letters(text: str) -> str:
    return re.sub(r"\W", "", unicodedata.normalize("NFKC", text).casefold())


def _shown(name: str, lines: list[Line], starts: list[int]) -> tuple[int, int] | None:
    """The first of the lines that spell a name, and how many do."""
    longest = 2 * len(name) + _NUMBERING
    for first in starts if name else ():
        opening = lines[first].text[:longest]
        numbering = len(_letters(match[0])) if (match := _LABEL.match(opening)) else 0
        joined = ""
        for count, line in enumerate(lines[first : first + 3], 1):
            joined += _letters(line.text[:longest])
            if name in (joined, joined[numbering:]):
                return first, count
            if not name.startswith((joined, joined[numbering:])):
                break
    return None


def from_sizes(sheets: list[Sheet]) -> Headlines:
    letters: Counter[int] = Counter()
    for sheet in sheets:
        for line in sheet.lines:
            letters[round(line.size)] += len(line.text)
    body = max(letters, key=letters.__getitem__, default=0)
    sizes = sorted((size for size in letters if size >= _LARGE * body > 0), reverse=True)
    found: Headlines = {}
    for page, sheet in enumerate(sheets):
        lines, at = sheet.lines, 0
        while at < len(lines):
            size, first, at = round(lines[at].size), at, at + 1
            if size in sizes:
                while at < len(lines) and round(lines[at].size) == size:
                    at += 1
                name = " ".join(line.text for line in lines[first:at])
                if len(name) <= _LONGEST and any(map(str.isalpha, name)):
                    found[page, first] = [Headline(sizes.index(size) + 1, name, at - first)]
    return found
