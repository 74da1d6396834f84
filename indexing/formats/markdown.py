"""The outline of Markdown."""

import re
from collections.abc import Iterator
from functools import cache
from typing import TYPE_CHECKING

from lateshard.indexing.formats.outline import LONGEST_NAME, Block, Role, heading

if TYPE_CHECKING:
    from markdown_it import MarkdownIt

HEAD = 1 << 16
"""Front matter and the title are looked for in this many characters."""
LINE_END = re.compile(r"\r\n?|\n")

_FRONT_MATTER = re.compile(
    r"(---|\+\+\+)[ \t]*(?:\r\n?|\n)(.*?[\r\n])??(?:\1|\.\.\.)[ \t]*(?=[\r\n]|\Z)", re.DOTALL
)
_HEADING_ID = re.compile(r" \{#([\w-]+)\}$")


def front_matter(text: str) -> re.Match[str] | None:
    """Its groups are the fence, which is `+++` round TOML, and what is within."""
    return _FRONT_MATTER.match(text, 0, HEAD)


@cache
def _parser() -> "MarkdownIt":
    from markdown_it import MarkdownIt

    parser = MarkdownIt("commonmark").enable("table").disable(["inline", "text_join", "html_block"])
    parser.parse("|a|\n|-|")  # It orders its rules at first use, which two threads must not do at once.
    return parser


def markdown_blocks(text: str) -> Iterator[Block]:
    first = front.end() if (front := front_matter(text)) else 0
    if first:
        yield Block(Role.LEAD, 0, first)
    lines = [first, *(end.end() for end in LINE_END.finditer(text, first)), len(text)]
    tokens = _parser().parse(text[first:])
    for at, token in enumerate(tokens):
        if token.map is None:
            continue
        start, end = lines[token.map[0]], lines[token.map[1]]
        if token.type == "heading_open" and token.level == 0:
            name = tokens[at + 1].content.rpartition("\n")[
                2
            ]  # Badges often lie just above an underlined one.
            id = _HEADING_ID.search(name[-LONGEST_NAME:])
            yield heading(
                start, end, int(token.tag[1]), name.removesuffix(id[0]) if id else name, id[1] if id else ""
            )
        elif token.type == "tr_open" and tokens[at - 1].type == "thead_open":
            yield Block(Role.HEADER, start, lines[token.map[1] + 1])
        elif token.type == "tr_open":
            yield Block(Role.ROW, start, end)
        elif token.type in ("fence", "code_block"):
            yield Block(Role.LINES, start, end)
        elif token.type == "list_item_open":
            yield Block(Role.ITEM, start, start)


def markdown_title(text: str) -> str:
    """The first heading. It is nearly always near the top, and the parser is slow."""
    for length in (1024, HEAD):
        head = text[:length]
        if front_matter(head) or not front_matter(text):
            for block in markdown_blocks(head):
                if block.name and (block.end < len(head) or len(head) == len(text)):
                    return block.name
    return ""
