"""The text of a Word document, as it reads with its tracked changes accepted."""

import re
from collections.abc import Iterator
from typing import Any

import docx
from docx.oxml import parse_xml
from docx.oxml.ns import qn

from lateshard.indexing.formats.composing import Composer, Extracted, given_title
from lateshard.indexing.formats.office import checked_archive
from lateshard.indexing.formats.outline import DEEPEST

_PARAGRAPH, _TABLE, _ROW, _CELL = map(qn, ("w:p", "w:tbl", "w:tr", "w:tc"))
_TEXTS = qn("w:t"), qn("m:t")
_CHARACTERS = {qn("w:tab"): "\t", qn("w:br"): "\n", qn("w:cr"): "\n", qn("w:noBreakHyphen"): "-"}
_UNSHOWN = (
    ".//w:del | .//w:moveFrom | .//w:rt | .//w:tabs | .//*[local-name() = 'Fallback']"
    " | .//w:r[w:rPr/w:vanish[not(@w:val = '0' or @w:val = 'false')]]"
    " | .//w:sdt[w:sdtPr//w:docPartGallery/@w:val = 'Table of Contents']"
)
_TITLE = 0
"""The level of a paragraph in the Title style."""
_WIDEST_SPAN = 63
_BODY_LEVEL = "9"


def read_docx(data: bytes) -> Extracted:
    document = docx.Document(checked_archive(data))
    body, composer, title = document.element.body, Composer(), ""
    for element in body.xpath(_UNSHOWN):
        element.getparent().remove(element)
    levels = {style.style_id: _level(style) for style in document.styles}
    for element in _outermost(body, _PARAGRAPH, _TABLE):
        if element.tag == _TABLE:
            composer.table([*_cells(row)] for row in _outermost(element, _ROW))
            continue
        text, level = _text(element), _outline_level(element) or levels.get(element.style)
        if level and text:
            composer.heading(level, text)
        else:
            composer.paragraph(text)
            title = title or (" ".join(text.split()) if level == _TITLE else "")
    if notes := [*filter(None, _notes(document))]:
        composer.heading(1, "")  # They belong to no section.
        composer.paragraph("\n\n".join(notes))
    return composer.finish(title or given_title(document.core_properties.title) or composer.first_heading())


def _outermost(parent: Any, *tags: str) -> Iterator[Any]:
    """The library's own lists pass over whatever is in a content control or a tracked insertion."""
    for child in parent:
        if child.tag in tags:
            yield child
        else:
            yield from _outermost(child, *tags)


def _cells(row: Any) -> Iterator[str]:
    for cell in _outermost(row, _CELL):
        yield _text(cell)
        yield from [""] * (min(cell.grid_span, _WIDEST_SPAN) - 1)


def _text(element: Any) -> str:
    parts = element.iter(*_TEXTS, _PARAGRAPH, *_CHARACTERS)
    return "".join(
        part.text or "" if part.tag in _TEXTS else _CHARACTERS.get(part.tag, "\n") for part in parts
    ).strip()


def _level(style: Any) -> int | None:
    for _ in range(DEEPEST):
        name = (style.name or "").lower()
        if name == "title":
            return _TITLE
        if level := _outline_level(style.element) or int((re.findall(r"^heading (\d)$", name) or [0])[0]):
            return level
        if name.startswith("toc") or (style := getattr(style, "base_style", None)) is None:
            break
    return None


def _outline_level(element: Any) -> int:
    stated = element.find(f"{qn('w:pPr')}/{qn('w:outlineLvl')}")
    level = _BODY_LEVEL if stated is None else stated.get(qn("w:val"))
    return 0 if level == _BODY_LEVEL else int(level) + 1


def _notes(document: Any) -> Iterator[str]:
    for link in document.part.rels.values():
        if link.reltype.endswith(("/footnotes", "/endnotes")) and not link.is_external:
            yield from map(_text, parse_xml(link.target_part.blob))
