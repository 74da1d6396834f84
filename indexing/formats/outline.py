"""A document's structure, as spans of its text. Whatever lies in no block is paragraphs."""

from collections.abc import Sequence
from enum import IntEnum
from typing import Any, NamedTuple

import orjson

from lateshard.indexing.core.errors import InputError

LONGEST_NAME = 200
"""In characters. Every chunk of a section stores its headings and its anchor."""
DEEPEST = 10


class Role(IntEnum):
    """The numbers are stored. The first three stay with what follows them."""

    HEADING = 0
    LEAD = 1
    """Such as a function's signature, a defined term, or front matter."""
    HEADER = 2
    """The row that names a table's columns."""
    ROW = 3
    LINES = 4
    """Text whose line breaks mean something, as code's do."""
    ITEM = 5
    """An empty block, where an item of a list starts."""


class Block(NamedTuple):
    role: int
    start: int
    end: int
    level: int = 0
    name: str = ""
    """A heading's, without markup. One that the text does not show, such as a bookmark, has an empty span."""
    anchor: str = ""


class Outline(NamedTuple):
    blocks: Sequence[Block] = ()
    """In order, and none within another."""
    pages: Sequence[int] = ()
    """Where each starts."""
    has_lines: bool = False
    """Whether the text is that of a file, so that the number of a line says where it is."""


NO_OUTLINE = Outline()


def heading(start: int, end: int, level: int, name: str, anchor: str = "") -> Block:
    return Block(Role.HEADING, start, end, min(level, DEEPEST), " ".join(name.split())[:LONGEST_NAME], anchor)


def pack_outline(outline: Outline) -> bytes:
    return orjson.dumps(
        {"blocks": [*map(tuple, outline.blocks)], "pages": outline.pages, "lines": outline.has_lines}
    )


def unpack_outline(data: bytes) -> Outline:
    parts = orjson.loads(data)
    return Outline([*map(Block._make, parts["blocks"])], parts["pages"], parts["lines"])


def checked_outline(given: Any, text: str) -> Outline:
    """One from an export, which anyone may have edited."""
    try:
        outline = unpack_outline(orjson.dumps(given))
        edges = [edge for block in outline.blocks for edge in (block.start, block.end)]
        numbers = [*edges, *outline.pages, *(block.level for block in outline.blocks)]
        is_sound = (
            all(type(number) is int for number in numbers)
            and all(sorted(each) == each for each in ([0, *edges, len(text)], [0, *outline.pages, len(text)]))
            and all(Role(block.role) is not None and 0 <= block.level <= DEEPEST for block in outline.blocks)
            and all(
                len(name + "") <= LONGEST_NAME
                for block in outline.blocks
                for name in (block.name, block.anchor)
            )
        )
    except (LookupError, TypeError, ValueError):
        is_sound = False
    if not is_sound:
        raise InputError(
            "its outline does not fit its text; leave `lateshard_outline` out of a row that you edit"
        )
    return outline
