"""Joining a PDF's lines into paragraphs again, by where they lie."""

import re
from collections import defaultdict
from itertools import pairwise
from statistics import median
from typing import NamedTuple

from lateshard.indexing.formats.composing import PARAGRAPH, Composer
from lateshard.indexing.formats.outline import Role
from lateshard.indexing.formats.pdf_headings import Headlines
from lateshard.indexing.formats.pdf_lines import Line, Sheet

_UNSPACED = re.compile("[\u3000-\u30ff\u3400-\u9fff\uff00-\uffef]")
_STOPS = (".", "!", "?", ":", "。", "！", "？")
_LEAST_COLUMN = 5
"""In lines."""


class _Above(NamedTuple):
    """The last line so far."""

    line: Line
    is_full: bool
    is_prose: bool
    """Whether it is also among other full lines, so that only their width can have ended it."""
    indent: float
    """Where the first of the lines that are joined to it began."""
    has_wrapped: bool


def compose(sheets: list[Sheet], headlines: Headlines) -> Composer:
    composer = Composer()
    above: _Above | None = None
    for page, sheet in enumerate(sheets):
        composer.start_page()
        lines, measure, at = sheet.lines, _Measure(sheet), 0
        while True:
            shown = 0
            for level, name, count in headlines.get((page, at), ()):
                composer.heading(level, name, shown=" ".join(each.text for each in lines[at : at + count]))
                above, shown = None, shown + count
            if shown:
                at += shown
                continue
            if at >= len(lines):
                break
            line = lines[at]
            joint = measure.joint(above, line, at == 0) if above else PARAGRAPH
            if joint == PARAGRAPH:
                composer.block(Role.LINES, line.text)
            else:
                composer.extend(line.text, joint)
            earlier = None if "\n" in joint else above
            indent, has_wrapped = (earlier.indent, earlier.is_prose) if earlier else (line.left, False)
            above, at = _Above(line, *measure.fullness(line), indent, has_wrapped), at + 1
    return composer


def _spread(line: Line, slack: float = 0) -> float:
    """Its width over that of its letters, taking a Latin one for half a square and a Japanese one for a whole."""
    squares = (len(line.text) + len(line.text.encode(errors="replace"))) / 4
    return ((line.right - line.left) / (line.size or 1) - slack) / squares


class _Measure:
    """A page's columns and the usual step between its lines."""

    def __init__(self, sheet: Sheet) -> None:
        lines = sheet.lines
        steps = [above.last_height - below.first_height for above, below in pairwise(lines)]
        self._step = median([step for step in steps if step > 1] or [0])
        spreads = sorted(_spread(line) for line in lines if len(line.text) > 20)
        self._widest_spread = min(1.2 * spreads[len(spreads) // 4], 1.35) if spreads else 1.35
        left, self._right = (
            min((line.left for line in lines), default=0),
            max((line.right for line in lines), default=0),
        )
        is_filled = self._right - left > 0.85 * (sheet.width - 2 * left)
        self._is_prose = len(lines) >= _LEAST_COLUMN and (
            is_filled or 3 * sum(line.text[0].islower() for line in lines) > len(lines)
        )

        by_left: defaultdict[int, list[float]] = defaultdict(list)
        for line in lines:
            by_left[round(line.left)].append(line.right)
        # A title may span the columns.
        edges = {
            start: sorted(ends)[len(ends) * 9 // 10]
            for start, ends in by_left.items()
            if len(ends) >= _LEAST_COLUMN
        }
        self._columns = sorted((start, edge) for start, edge in edges.items() if edge < max(edges))

    def fullness(self, line: Line) -> tuple[bool, bool]:
        """Whether it seems to end for lack of room, and whether it surely does. A table's row has gaps."""
        edges = (
            edge
            for start, edge in self._columns
            if start - 1 <= line.left < line.right < edge + 3 * line.size
        )
        edge = min(edges, default=self._right)
        is_long = line.right > edge - 7 * line.size and line.right - line.left > 7 * line.size
        is_full = is_long and _spread(line, slack=2) < self._widest_spread
        return is_full, is_full and self._is_prose

    def joint(self, above: _Above, line: Line, is_new_page: bool) -> str:
        """What goes between two lines."""
        last = above.line
        space = "" if _UNSPACED.match(last.text[-1]) and _UNSPACED.match(line.text) else " "
        step, has_stop = last.last_height - line.first_height, last.text.rstrip(")”」").endswith(_STOPS)
        runs_on = above.is_full and not has_stop and (line.text[0].islower() or not space)
        if is_new_page or step <= -1:
            return space if runs_on or (above.is_prose and above.has_wrapped) else PARAGRAPH
        if step > 1.3 * min(self._step, 2.5 * line.size):
            return space if runs_on and step < 2.5 * line.size else PARAGRAPH
        is_next_cell = step < 1 or line.left > above.indent + 6 * line.size
        is_indented = has_stop and line.left > last.left + line.size / 2
        if runs_on or is_next_cell or (above.is_prose and not is_indented):
            return space
        return PARAGRAPH if has_stop and above.has_wrapped else "\n"
