"""Putting together the text and the outline of a file that is not plain text."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from lateshard.indexing.core.errors import InputError
from lateshard.indexing.formats.outline import LONGEST_NAME, Block, Outline, Role, heading

MAX_CHARACTERS = 32 << 20
MAX_PAGES = 10_000
PARAGRAPH = "\n\n"

_PLACEHOLDER = re.compile(
    r"\(?(untitled|anonymous|unspecified|unknown|title|document|presentation|slide|無題|スライド)( document)? ?\d*\)?"
    r"|(word document|powerpoint presentation|powerpoint プレゼンテーション)|microsoft (word|excel|powerpoint) - .*"
    r"|.*\.(docx?|pptx?|xlsx?|pdf|dvi|tex|rtf|indd)",
    re.IGNORECASE,
)
"""What programs write where their user has given no title."""


class Extracted(NamedTuple):
    title: str
    text: str
    outline: Outline
    caveat: str = ""
    """What the file holds that could not be read."""


def require_few_pages(count: int) -> None:
    if count > MAX_PAGES:
        raise InputError(f"it has {count:,} pages, over the limit of {MAX_PAGES:,}; split it")


def given_title(stated: str | None) -> str:
    title = " ".join((stated or "").split())
    return "" if _PLACEHOLDER.fullmatch(title) else title


class Composer:
    def __init__(self) -> None:
        self.blocks: list[Block] = []
        self._parts: list[str] = []
        self._length = 0
        self._pages: list[int] = []

    def start_page(self) -> None:
        self._pages.append(self._length)

    def paragraph(self, text: str) -> None:
        self._append(text.strip())

    def heading(self, level: int, name: str, anchor: str = "", shown: str | None = None) -> None:
        """`shown` is its text, if that is not its name."""
        start = self._append((name if shown is None else shown).strip())
        self.blocks.append(heading(start, self._length, level, name, anchor[:LONGEST_NAME]))

    def block(self, role: Role, text: str, anchor: str = "", joint: str = PARAGRAPH) -> None:
        if text.strip():
            start = self._append(text.rstrip(), joint)
            self.blocks.append(Block(role, start, self._length, anchor=anchor[:LONGEST_NAME]))

    def extend(self, text: str, joint: str) -> None:
        """More of the last block."""
        self._append(text, joint)
        last = self.blocks[-1]
        self.blocks[-1] = Block(last.role, last.start, self._length)

    def table(self, rows: Iterable[Sequence[str]]) -> None:
        """Each row is a line, as in Markdown. The first is taken to name the columns."""
        filled = [row for row in rows if any(map(str.strip, row))]
        for number, row in enumerate(filled):
            line = f"| {' | '.join(' '.join(cell.split()) for cell in row)} |"
            is_header = number == 0 and len(filled) > 1
            self.block(Role.HEADER if is_header else Role.ROW, line, joint="\n" if number else PARAGRAPH)

    def first_heading(self) -> str:
        return next((block.name for block in self.blocks if block.name), "")

    def finish(self, title: str, caveat: str = "") -> Extracted:
        return Extracted(title, "".join(self._parts), Outline(self.blocks, self._pages), caveat)

    def _append(self, text: str, joint: str = PARAGRAPH) -> int:
        if text:
            self._parts += (joint, text) if self._length else (text,)
            self._length += len(text) + len(joint) * bool(self._length)
        if self._length > MAX_CHARACTERS:
            raise InputError(f"its text is over the limit of {MAX_CHARACTERS >> 20} MiB; split it")
        return self._length - len(text)
