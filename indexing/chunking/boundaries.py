"""The places inside a paragraph or a block where a chunk may end. Each pattern's matches end at one."""

import re
from collections.abc import Sequence

_JAPANESE_STOP = r"[。！？｡．][。！？」』）】”]{0,3}+"
_CLOSING = r"[\"'”’)\]]{0,3}"
_ABBREVIATIONS = (r"[A-Z]", "Dr|Mr|Ms|St|Co|No|vs|al|Jr|Mt", r"Mrs|Inc|Ltd|Fig|e\.g|i\.e", "Prof|Corp")
_NOT_ABBREVIATED = "".join(rf"(?<!\b(?:{words})\.)" for words in _ABBREVIATIONS)

DEFINITION = re.compile(r"\S(?=[^\S\n]*+\n(?:[^\S\n]*+\n)++\S)")
"""Before a line of code that follows a blank one, and is not indented."""
STANZA = re.compile(r"[^\s:{](?=[^\S\n]*+\n[^\S\n]*+\n)")
STATEMENT = re.compile(r"(?m:^)[^\S\n]*+(?![@#]|//)[^\n]*[^\s:{(\[,\\](?=[^\S\n]*+\n)")
"""A line that is no comment or decorator, and does not open or run on into the next."""
LINE = re.compile(r"\S(?=[^\S\n]*+[\n\r\u2028])")
SENTENCE = re.compile(rf"[.!?]{_NOT_ABBREVIATED}{_CLOSING}(?=\s++[^a-z])|{_JAPANESE_STOP}")
STOP = re.compile(rf"[.!?]{_CLOSING}(?=\s)|{_JAPANESE_STOP}")
"""Also ends an abbreviation, or a sentence in a text with no capitals."""
WORD = re.compile(r"\S(?=\s)|[、，]")
MARK = re.compile(r"[^\w\s]|[ぁ-ゖ](?=[ァ-ヺ一-鿿])")
"""Punctuation, or the likely end of a Japanese phrase."""

PROSE = (SENTENCE, STOP, LINE, WORD, MARK)
CODE = (DEFINITION, STANZA, STATEMENT, LINE, SENTENCE, STOP, WORD, MARK)
"""Best first."""

_LOOKS_AHEAD = 64
_NEWLINE = re.compile(r"[\n\r\u2028]")
_BLANK_LINE = re.compile(r"\n[^\S\n]*+\n")
_CODE_LINE = re.compile(r"^\s*(?:#|//|>>>|\$ |def |return\b)|[{};:(\[\]]\s*$| = |\w\(|\S\t|\|.*\|")


def boundaries(text: str, low: int, high: int, kind: re.Pattern[str]) -> list[int]:
    """Those in (low, high]."""
    return [end for match in kind.finditer(text, low, high + _LOOKS_AHEAD) if (end := match.end()) <= high]


def best_boundaries(
    text: str, low: int, high: int, kinds: Sequence[re.Pattern[str]]
) -> tuple[list[int], re.Pattern[str] | None]:
    """Those of the first kind that has any, and that kind."""
    has_lines = _NEWLINE.search(text, low, high + _LOOKS_AHEAD)
    has_blank_lines = has_lines and _BLANK_LINE.search(text, has_lines.start(), high + _LOOKS_AHEAD)
    # These patterns are tried at every character, so it pays to rule them out.
    absent = (
        ()
        if has_blank_lines
        else (DEFINITION, STANZA)
        if has_lines
        else (DEFINITION, STANZA, STATEMENT, LINE)
    )
    for kind in kinds:
        if kind not in absent and (found := boundaries(text, low, high, kind)):
            return found, kind
    return [], None


def looks_like_code(text: str) -> bool:
    """Or like the rows of a table. For text whose format does not say."""
    lines = text.split("\n")
    return len(lines) > 1 and 2 * sum(bool(_CODE_LINE.search(line[:200])) for line in lines) >= len(lines)
