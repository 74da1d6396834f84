"""Cutting a section that is too long for one chunk.

A cut depends only on the text of its own chunk. Of the best kind of boundary in the chunk's last part, it
takes the one whose preceding characters hash highest. After an edit the old and the new cuts therefore soon
meet, and agree from there on.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple
from zlib import crc32

from lateshard.indexing.chunking import boundaries as kinds
from lateshard.indexing.chunking.boundaries import best_boundaries, boundaries, looks_like_code
from lateshard.indexing.chunking.ruler import Ruler
from lateshard.indexing.chunking.sections import Sections, Span, next_visible, visible_end
from lateshard.indexing.core.settings import Overlap
from lateshard.indexing.formats.outline import Role

LEAST_FILL = 0.6
"""A chunk may end at any boundary once it has used this share of its room."""
LEAST_FILL_AT_WORDS = 0.8
"""There are many more words to choose from, and each cut between them repeats a phrase."""
PHRASE_SHARE, PHRASE_TOKENS = 0.1, 12
"""A cut inside a sentence repeats this share of a chunk, and at least so many tokens."""
LINE_SHARE = 0.5
"""A cut between lines repeats the last, unless it is over this share of a chunk."""


class _Cut(NamedTuple):
    end: int
    kind: re.Pattern[str] | None = None
    """None at the end of a paragraph or a block."""
    in_code: bool = False


@dataclass
class Cutter:
    sections: Sections
    ruler: Ruler
    limit: int
    overlap: Overlap
    title: str
    preamble_at: Callable[[int], str]
    length: Callable[[str, str], int]
    """That of the input for a preamble and a text. The ruler only estimates, so this has the last word."""

    def spans(self, start: int, last: int) -> Iterator[Span]:
        text, covered, due = self.sections.text, start, 0
        waiting: Span | None = None
        room_after = cache(lambda preamble: max(1, self.limit - self.length(preamble, "")))
        while covered < last:
            preamble = self.preamble_at(start)
            room = room_after(preamble)
            cut = self._cut(preamble, start, covered, due, self.ruler.move(start, room), last)
            if cut.end <= covered:  # The overlap alone filled the chunk.
                start, due = next_visible(text, covered), 0
                continue
            if waiting and waiting[0] < start:  # Otherwise this chunk holds all of that one.
                yield waiting
            waiting, covered = (start, cut.end), cut.end
            start, due = self._following(start, cut, room) if covered < last else (last, 0)
        yield from filter(None, [waiting])

    def _cut(self, preamble: str, start: int, covered: int, due: int, reach: int, last: int) -> _Cut:
        text, reach = self.sections.text, max(reach, due, start + 1)
        while True:
            cut = _Cut(last) if reach >= last else self._best(start, covered, reach)
            if cut.kind and (row_end := self._sparing_a_row(start)) > covered:
                return _Cut(row_end)
            end = max(start + 1, visible_end(text, cut.end))
            length = self.length(preamble, text[start:end])
            if length <= self.limit or end == start + 1:
                return cut._replace(end=end)
            estimate = self.ruler.between(start, end, self.limit / length)
            reach = max(start + 1, min(end - 1, max(due, estimate)))

    def _best(self, start: int, covered: int, reach: int) -> _Cut:
        sections, text = self.sections, self.sections.text
        body = sections.body(start)
        low = max(covered, body if body < reach else sections.after_headings(start, reach))
        found, kind, in_code = sections.breaks(low, reach), None, False
        if not found:
            block = sections.block_at(low)
            in_code = block.role != Role.ROW if block else looks_like_code(text[body:reach])
            found, kind = best_boundaries(text, low, reach, kinds.CODE if in_code else kinds.PROSE)
        if not found:
            return _Cut(reach, kinds.MARK)

        def rank(cut: int) -> tuple[int, int]:
            return crc32(text[max(0, cut - 24) : cut].encode("utf-8", "surrogatepass")), cut

        fill = LEAST_FILL_AT_WORDS if kind in (kinds.WORD, kinds.MARK) else LEAST_FILL
        earliest = self.ruler.between(start, reach, fill)
        return _Cut(max((cut for cut in found if cut > earliest), key=rank, default=found[-1]), kind, in_code)

    def _sparing_a_row(self, start: int) -> int:
        """An end that leaves a table's row whole, or 0. The models then read less of its headings and header."""
        sections = self.sections
        row = sections.block_at(sections.body(start))
        if not row or row.role != Role.ROW or start > row.start:
            return 0
        if self._fits(self.title, start, row.end):
            return row.end
        above = sections.block_before(row)
        if above and above.role == Role.HEADER and start <= above.start:
            fit_apart = self._fits(self.title, start, above.end) and self._fits(
                self.title, row.start, row.end
            )
            return above.end if fit_apart else 0
        return 0

    def _fits(self, preamble: str, start: int, end: int) -> bool:
        is_near = end <= self.ruler.move(start, 2 * self.limit)
        return is_near and self.length(preamble, self.sections.text[start:end]) <= self.limit

    def _following(self, start: int, cut: _Cut, room: int) -> tuple[int, int]:
        """Where the next chunk starts, and an end that is known to fit it."""
        text, end = self.sections.text, cut.end
        low = max([min(self.sections.body(start), end), *self.sections.breaks(start, end - 1)])
        if self.overlap != "auto":
            block = self.sections.block_at(end - 1)
            is_row = block is not None and block.role == Role.ROW and block.end == end
            position = self._repeating(start, end, 0 if is_row else min(self.overlap, room // 2), cut.in_code)
        elif cut.kind in (None, kinds.DEFINITION, kinds.STANZA):
            position = end
        elif (
            cut.in_code
            and cut.kind in (kinds.STATEMENT, kinds.LINE)
            and (line := self._short_line(start, end, room))
        ):
            position = line
        elif pair := self._sentences_around(low, cut):
            return pair
        else:
            tokens = min(max(PHRASE_SHARE * self.limit, PHRASE_TOKENS), room // 3)
            position = self._repeating(max(low - 1, start), end, tokens, False, (kinds.WORD, kinds.MARK))
        return next_visible(text, position), 0

    def _short_line(self, start: int, end: int, room: int) -> int:
        """Where a chunk's last line starts, or 0 if it is too long to repeat."""
        line = self.sections.text.rfind("\n", start, end)
        return line if line > max(start, self.ruler.move(end, -LINE_SHARE * room)) else 0

    def _sentences_around(self, low: int, cut: _Cut) -> Span | None:
        """The sentence before a cut and the one after it, if they fit a chunk."""
        text, end = self.sections.text, cut.end
        limit = min(self.sections.next_break(end), self.ruler.move(end, 2 * self.limit))
        for kind in (kinds.SENTENCE, kinds.STOP) if cut.kind not in (kinds.WORD, kinds.MARK) else ():
            after = kind.search(text, end, limit)
            stop = after.end() if after else limit
            earlier = [low, *boundaries(text, low, end - 1, kind)]
            # A sentence of a word or two may be no sentence, and is no phrase.
            short = self.ruler.move(end, -PHRASE_TOKENS / 2)
            for first in dict.fromkeys([*[at for at in earlier if at <= short][-1:], earlier[-1]]):
                first = next_visible(text, first)
                if first < end and self._fits(self.preamble_at(first), first, stop):
                    return first, stop
        return None

    def _repeating(
        self,
        start: int,
        end: int,
        tokens: float,
        in_code: bool,
        among: tuple[re.Pattern[str], ...] = kinds.PROSE,
    ) -> int:
        """Where to start so as to repeat from half to all of so many tokens."""
        if not tokens:
            return end
        text = self.sections.text
        low = max(start, self.ruler.move(end, -tokens) - 1)
        high = min(end, max(low + 1, self.ruler.move(end, -tokens / 2)))
        found = boundaries(text, low, end, kinds.LINE) if in_code else []
        # When a single word is longer than the overlap, repeat less rather than a part of that word.
        found = found or best_boundaries(text, low, high, among)[0] or boundaries(text, low, end, kinds.WORD)
        return found[0] if found else low + 1
