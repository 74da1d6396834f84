"""The text of a PowerPoint file. Each slide is a page, and a section under its title."""

from collections.abc import Iterator
from typing import Any

import pptx
from pptx.enum.shapes import PP_PLACEHOLDER
from pptx.shapes.group import GroupShape

from lateshard.indexing.formats.composing import Composer, Extracted, given_title, require_few_pages
from lateshard.indexing.formats.office import checked_archive
from lateshard.indexing.formats.outline import Role

_RUNNING = (PP_PLACEHOLDER.SLIDE_NUMBER, PP_PLACEHOLDER.FOOTER, PP_PLACEHOLDER.DATE)
_WITH_EQUATIONS = ".//*[local-name() = 'Choice']//a:p"
"""The library does not list the shapes that hold these paragraphs."""


def read_pptx(data: bytes) -> Extracted:
    deck, composer = pptx.Presentation(checked_archive(data)), Composer()
    require_few_pages(len(deck.slides))
    for slide in deck.slides:
        composer.start_page()
        title = slide.shapes.title
        name = _text(title.text_frame) if title is not None and title.has_text_frame else ""
        contents = [*filter(None, _contents(shape for shape in slide.shapes if shape != title))]
        contents += filter(None, map(_letters, slide.element.xpath(_WITH_EQUATIONS)))
        if slide.has_notes_slide and (notes := slide.notes_slide.notes_text_frame) and notes.text.strip():
            contents.append(_text(notes))
        # A title with nothing under it must not join the next slide, as a heading would.
        composer.heading(1, name, shown=name if contents else "")
        for content in contents or [name]:
            if isinstance(content, str):
                composer.block(Role.LINES, content)
            else:
                composer.table(content)
    return composer.finish(given_title(deck.core_properties.title) or composer.first_heading())


def _contents(shapes: Any) -> Iterator[str | list[list[str]]]:
    for shape in shapes:
        if isinstance(shape, GroupShape):
            yield from _contents(shape.shapes)
        elif getattr(shape, "has_table", False):
            yield [[cell.text for cell in row.cells] for row in shape.table.rows]
        elif shape.has_text_frame and not (
            shape.is_placeholder and shape.placeholder_format.type in _RUNNING
        ):
            yield _text(shape.text_frame)


def _letters(paragraph: Any) -> str:
    return "".join(run.text or "" for run in paragraph.iter("{*}t"))


def _text(frame: Any) -> str:
    return frame.text.replace("\v", "\n").strip()
