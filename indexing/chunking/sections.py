"""What an outline means for chunks: where they must end, where they may, and where each one is."""

import re
from bisect import bisect_left, bisect_right
from functools import cached_property
from itertools import pairwise
from typing import Any

from lateshard.indexing.formats.outline import Block, Outline, Role

Span = tuple[int, int]

_VISIBLE = re.compile(r"\S")
_BLANK_LINE = re.compile(r"\n[^\S\n]*+\n\s*+|\u2029\s*+")
_RULE = re.compile(r"[|+]?[-=+:|]{3,}|\| *:?-+:? *(?=\|)")
_LONGEST_HEADER = 2000


def next_visible(text: str, position: int) -> int:
    match = _VISIBLE.search(text, position)
    return match.start() if match else len(text)


def visible_end(text: str, position: int) -> int:
    while position and text[position - 1].isspace():
        position -= 1
    return position


class Sections:
    """A heading, a lead and a table's header open what follows them, and a run of them is never parted from it."""

    def __init__(self, text: str, outline: Outline) -> None:
        self.text = text
        self._blocks = [*map(self._trimmed, outline.blocks)]
        self._starts = [block.start for block in self._blocks]
        self._pages = [next_visible(text, start) for start in outline.pages]
        self._line = (0, 1) if outline.has_lines else None
        """The last position whose line was counted, and its number."""
        self._newline = "\n" if "\n" in text else "\r"

        self._run_start: dict[int, int] = {}
        """For each position that follows an opening block, where their run starts."""
        self._states: list[tuple[tuple[Block, ...], str, Block | None]] = []
        """For each block: the headings, the anchor and the table's header that hold from it on."""
        path: tuple[Block, ...] = ()
        anchor, header, following = "", None, -1
        for block in self._blocks:
            if block.role == Role.HEADING:
                path, anchor = (*(each for each in path if each.level < block.level), block), ""
            if block.role != Role.ROW or block.start != following:
                header = block if block.role == Role.HEADER else None
            anchor, following = block.anchor or anchor, next_visible(text, block.end)
            self._states.append((path, anchor, header))
            if block.role <= Role.HEADER:
                self._run_start[following] = self._run_start.get(block.start, block.start)
        self._run_end = {start: end for end, start in self._run_start.items()}

    def _trimmed(self, block: Block) -> Block:
        start = next_visible(self.text, block.start)
        end = visible_end(self.text, block.end) if block.end > start else start
        return Block(block.role, start, end, block.level, block.name, block.anchor)

    def parts(self) -> list[Span]:
        """The sections, pages and entries with an anchor. A paragraph that runs over the end of a page stays whole."""
        text, found = self.text, 0
        starts = [block.start for block in self._blocks if block.role == Role.HEADING or block.anchor]
        for page in self._pages:
            if page > found:
                found = gap.end() if (gap := _BLANK_LINE.search(text, visible_end(text, page))) else len(text)
                starts.append(found)
        edges = sorted(
            {next_visible(text, 0), *(self._run_start.get(each, each) for each in starts), len(text)}
        )
        return [(start, visible_end(text, end)) for start, end in pairwise(edges)]

    @cached_property
    def _breaks(self) -> list[int]:
        """The ends of paragraphs and blocks."""
        text = self.text
        gaps = (match.end() for match in _BLANK_LINE.finditer(text))
        starts = {at for at in gaps if not self._blocks or not self.block_at(at)}
        starts.update(self._starts, (next_visible(text, block.end) for block in self._blocks))
        return sorted({visible_end(text, at) for at in starts if self._run_start.get(at, at) == at})

    def breaks(self, low: int, high: int) -> list[int]:
        """Those in (low, high]."""
        return self._breaks[bisect_right(self._breaks, low) : bisect_right(self._breaks, high)]

    def next_break(self, position: int) -> int:
        at = bisect_right(self._breaks, position)
        return self._breaks[at] if at < len(self._breaks) else visible_end(self.text, len(self.text))

    def block_at(self, position: int) -> Block | None:
        at = bisect_right(self._starts, position) - 1
        return self._blocks[at] if at >= 0 and position < self._blocks[at].end else None

    def block_before(self, block: Block) -> Block | None:
        at = bisect_left(self._starts, block.start)
        return self._blocks[at - 1] if at else None

    def body(self, start: int) -> int:
        """Where the text begins that the blocks at `start` open, if they do."""
        block = self.block_at(start)
        if not block or block.role > Role.HEADER:
            return start
        return self._run_end[self._run_start.get(block.start, block.start)]

    def after_headings(self, start: int, limit: int) -> int:
        """For a run of openings that passes `limit`: where its headings end, or `start` if they pass it too."""
        position = start
        while position < limit and (block := self.block_at(position)) and block.role == Role.HEADING:
            position = next_visible(self.text, block.end)
        return position if position < limit else start

    def _state(self, position: int) -> tuple[tuple[Block, ...], str, Block | None]:
        at = bisect_right(self._starts, position)
        return self._states[at - 1] if at else ((), "", None)

    def caption(self, start: int) -> list[str]:
        """The headings, and any table's header, that a chunk from `start` lies under and does not show."""
        path, _, header = self._state(self.body(start))
        unshown = [each.name for each in path if each.name and (each.start < start or each.start == each.end)]
        if header and header.start < start and self.block_at(start):
            names = _RULE.sub(" ", self.text[header.start : min(header.end, header.start + _LONGEST_HEADER)])
            unshown.append(" ".join(names.split()).strip("| "))
        return unshown

    def location(self, start: int, end: int) -> dict[str, Any]:
        """To be asked in the order of the chunks."""
        body = min(self.body(next_visible(self.text, start)), max(start, end - 1))
        path, anchor, _ = self._state(body)
        location = {
            "section": [each.name for each in path if each.name],
            "page": bisect_right(self._pages, body),
            "anchor": anchor,
        }
        if self._line:
            counted, number = self._line
            self._line = start, number + self.text.count(self._newline, counted, start)
            location["line"] = self._line[1]
        return {name: value for name, value in location.items() if value}
