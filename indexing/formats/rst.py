"""The outline of reStructuredText.

It is read line by line. docutils drops what is inside the directives that it does not know, and those of Sphinx hold
most of a manual.
"""

import re
from collections.abc import Callable, Iterator
from itertools import pairwise

from lateshard.indexing.formats.markdown import HEAD, LINE_END
from lateshard.indexing.formats.outline import Block, Role, heading

_LONGEST_LEAD = 1000
_ADORNMENT = re.compile(r"([!-/:-@\[-`{-~])\1*")
_SIMPLE_BORDER = re.compile(r"=+(?: +=+)+")
_DIRECTIVE = re.compile(r"\.\. +([\w:.+-]+?)::")
_CODE = ("code", "code-block", "sourcecode", "doctest", "testcode", "productionlist", "math", "csv-table")
_UNSHOWN = ("index", "highlight", "currentmodule", "module", "moduleauthor", "sectionauthor", "title")
_SIGNATURE = re.compile(
    r".*(function|method|class|data|attribute|exception|decorator|member|macro|type|var|option)"
)
_INLINE = re.compile(r"``(.+?)``|(?::[\w:.-]+:)?`[~!]?([^`]+?)(?: <[^`]*>)?`_{0,2}|\*\*?(\w[^*]*)\*\*?|\\(.)")
_TITLE_DIRECTIVE = re.compile(r"^\.\. title:: +(.+)", re.MULTILINE)


def rst_title(text: str) -> str:
    if stated := _TITLE_DIRECTIVE.search(text, 0, HEAD):
        return stated[1].strip()
    return next((block.name for block in rst_blocks(text[:HEAD]) if block.name), "")


def rst_blocks(text: str) -> Iterator[Block]:
    return _Reader(text).blocks()


def _shown(markup: re.Match[str]) -> str:
    text = markup[markup.lastindex or 0]
    if markup[0].startswith((":rfc:", ":pep:")) and text.isdigit():
        return f"{markup[0][1:4].upper()} {text}"
    return text.rpartition(".")[2] if "`~" in markup[0] else text


class _Reader:
    def __init__(self, text: str) -> None:
        self._starts = [0, *(end.end() for end in LINE_END.finditer(text)), len(text)]
        raw = [text[start:end].rstrip().expandtabs() for start, end in pairwise(self._starts)]
        self._count = len(raw)
        # The empty lines at the end let any line look two ahead.
        self._lines = [*map(str.lstrip, raw), "", "", ""]
        self._indents = [len(whole) - len(line) for whole, line in zip(raw, self._lines, strict=False)] + [
            0
        ] * 3
        self._styles: dict[tuple[str, bool], int] = {}
        """A heading's level is the order in which its style first came."""

    def blocks(self) -> Iterator[Block]:
        lines, at = self._lines, self._next_text(0)
        while at < self._count:
            if title := self._title(at):
                end = title + 1
                level = self._styles.setdefault((lines[title][0], title > at + 1), len(self._styles) + 1)
                name = _INLINE.sub(_shown, lines[title - 1][:_LONGEST_LEAD])
                yield heading(self._starts[at], self._starts[end], level, name)
            else:
                end, found = self._paragraph(at)
                yield from found
            at = self._next_text(end)

    def _title(self, at: int) -> int:
        """The line that underlines a heading which starts here, or 0."""
        first, second, third = self._lines[at : at + 3]
        if self._indents[at]:
            return 0
        if _ADORNMENT.fullmatch(first):
            return at + 2 if second and third == first else 0
        is_underlined = _ADORNMENT.fullmatch(second) and len(second) >= min(len(first), 4)
        return at + 1 if is_underlined and not self._indents[at + 1] else 0

    def _paragraph(self, at: int) -> tuple[int, list[Block]]:
        """Where the paragraph ends, with any literal block that it opens, and the blocks in all that."""
        lines, indents = self._lines, self._indents
        end = self._until(
            at + 1, lambda line: not lines[line] or (lines[at][:2] == ".." and self._title(line))
        )
        following = self._next_text(end)
        if lines[at].startswith("+-"):
            ruled = [line + 1 for line in range(at + 1, end - 1) if not lines[line].strip("+-=")]
            has_header = any(lines[line - 1].startswith("+=") for line in ruled)
            return end, self._table([at, *ruled, end], has_header)
        if _SIMPLE_BORDER.fullmatch(lines[at]):
            return self._simple_table(at)

        name = directive[1] if (directive := _DIRECTIVE.match(lines[at])) else ""
        has_body = indents[following] > indents[at]
        if has_body and (name in (*_CODE, "list-table") or (not name and lines[end - 1].endswith("::"))):
            stop = self._until(following, lambda line: lines[line] and indents[line] < indents[following])
            rows = [
                row for row in range(following, stop) if indents[row] == indents[following] and lines[row]
            ]
            is_table = name == "list-table"
            body = (
                self._table([*rows, stop], True) if is_table else [self._block(Role.LINES, following, stop)]
            )
            return stop, [*self._lead(at, end, _LONGEST_LEAD // 4), *body]

        is_unshown = name in _UNSHOWN if name else lines[at].startswith((".. ", ":orphan:", ":tocdepth:"))
        is_stacked = _SIGNATURE.fullmatch(name) and not (
            self._title(following) or lines[following][:4] == ".. _"
        )
        is_note = lines[at].startswith(".. [") or "://" in lines[at]
        is_lead = (name and has_body) or (is_unshown and not is_note) or is_stacked
        return end, self._lead(at, end) if is_lead and following < self._count else []

    def _simple_table(self, at: int) -> tuple[int, list[Block]]:
        lines, indents = self._lines, self._indents
        last = self._until(
            at + 1, lambda line: (lines[line] == lines[at] and not lines[line + 1]) or self._title(line)
        )
        rule = next((line for line in range(at + 1, last) if lines[line] == lines[at]), at)
        # A line whose first column is empty continues a row.
        second_column = indents[at] + lines[at].index(" ")
        rows = [line for line in range(rule + 1, last) if lines[line] and indents[line] < second_column]
        end = last + (lines[last] == lines[at])
        return end, self._table([at, *rows[rule == at :], end], rule > at)

    def _table(self, edges: list[int], has_header: bool) -> list[Block]:
        is_named = has_header and len(edges) > 2
        return [
            self._block(Role.HEADER if is_named and first == edges[0] else Role.ROW, first, end)
            for first, end in pairwise(edges)
        ]

    def _lead(self, first: int, end: int, longest: int = _LONGEST_LEAD) -> list[Block]:
        block = self._block(Role.LEAD, first, end)
        return [block] if block.end - block.start <= longest else []

    def _block(self, role: Role, first: int, end: int) -> Block:
        return Block(role, self._starts[first], self._starts[end])

    def _next_text(self, at: int) -> int:
        return self._until(at, self._lines.__getitem__)

    def _until(self, at: int, is_end: Callable[[int], object]) -> int:
        return next(filter(is_end, range(at, self._count)), self._count)
