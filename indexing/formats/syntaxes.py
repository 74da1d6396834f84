"""The outline of a text that is stored as it was written. It follows from the text and the suffix of its id."""

import re
from collections.abc import Iterator

from lateshard.indexing.formats.markdown import markdown_blocks
from lateshard.indexing.formats.outline import NO_OUTLINE, Block, Outline, Role
from lateshard.indexing.formats.rst import rst_blocks

_CODE = """
bash c cc cjs clj cpp cs cu cxx dart el erl ex exs f90 go groovy h hh hpp hs java jl js jsx kt kts lisp lua m mjs ml mm
nim php pl pm proto ps1 py pyi pyx r rb rs scala sh sol sql svelte swift tcl ts tsx vb vue zig zsh
"""
SYNTAXES = {
    **dict.fromkeys(("txt", "text"), "plain"),
    **dict.fromkeys(("md", "markdown", "mdx"), "markdown"),
    "rst": "rst",
    **dict.fromkeys(_CODE.split(), "code"),
}
"""By suffix."""

# Sphinx publishes each page's source as `page.rst.txt`.
_SUFFIX = re.compile(r"\.(?:(rst|md)\.txt|(\w+?))(?:\.(?:gz|gzip|bz2|xz|zst))?$")
_MARKUP = re.compile(r"\n(?:#{1,6} |\||```)")
_BLANK_LINE = re.compile(r"[ \t]*\r?\n")


def syntax_of(name: str) -> str | None:
    match = _SUFFIX.search(name[-24:].lower())
    return SYNTAXES.get(match[1] or match[2]) if match else None


def outline_of_code(text: str) -> Outline:
    return Outline([Block(Role.LINES, 0, len(text))], has_lines=True)


def outline_of_text(id: str, text: str) -> Outline:
    syntax = syntax_of(id) if "." in id else None
    syntax = None if syntax == "code" else syntax  # A record's id may be `Node.js`, or the address of a page.
    if syntax in ("markdown", "rst"):
        return Outline([*(rst_blocks if syntax == "rst" else markdown_blocks)(text)], has_lines=True)
    if text.startswith("#") or _MARKUP.search(text):
        return Outline([*_plainly_markdown(text)], has_lines=bool(syntax))
    return Outline(has_lines=True) if syntax else NO_OUTLINE


def _plainly_markdown(text: str) -> Iterator[Block]:
    """Records often hold Markdown. But an indented line may be prose there, and a `#` may start a comment."""
    for block in markdown_blocks(text):
        opening = text[block.start : block.start + 3]
        if block.role == Role.HEADING:
            is_first = not block.start or text.endswith(("\n\n", "\n\r\n"), 0, block.start)
            if opening[0] == "#" and (block.level > 1 or (is_first and _BLANK_LINE.match(text, block.end))):
                yield block
        elif block.role != Role.LINES or opening == "```":
            yield block
