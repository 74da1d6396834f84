"""The text of a PDF, with its lines joined into paragraphs again."""

import re
import threading
import zlib
from contextlib import closing, suppress
from itertools import pairwise
from statistics import median
from typing import Any

import pypdfium2
import pypdfium2.raw as pdfium

from lateshard.indexing.core.errors import InputError
from lateshard.indexing.core.forking import hold_across_forks
from lateshard.indexing.formats.composing import (
    PARAGRAPH,
    Composer,
    Extracted,
    given_title,
    require_few_pages,
)
from lateshard.indexing.formats.outline import LONGEST_NAME, Role
from lateshard.indexing.formats.pdf_headings import Headlines, from_bookmarks, from_sizes
from lateshard.indexing.formats.pdf_lines import Line, Sheet, read_sheet, without_running_heads

MAX_STREAM_BYTES = 128 << 20

_LIBRARY = threading.Lock()
"""PDFium may be used by one thread at a time."""
hold_across_forks(_LIBRARY)
_STREAM = re.compile(rb"stream\r?\n(?=[\x48\x68\x78])")
_UNSPACED = re.compile("[\u3000-\u30ff\u3400-\u9fff\uff00-\uffef]")
_STOPS = (".", "!", "?", ":", "。", "！", "？")
_STAMP = 40
"""A scanner may put this many characters on a page, such as its number."""


def read_pdf(data: bytes) -> Extracted:
    with _LIBRARY, closing(_open(data)) as pdf:
        require_few_pages(len(pdf))
        _require_small_streams(data)
        sheets, scanned = [], []
        for number, page in enumerate(pdf, 1):
            sheets.append(read_sheet(page))
            if _is_scan(page, sheets[-1]):
                scanned.append(number)
            page.close()
        if scanned and not any(sheet.lines for sheet in sheets):
            raise InputError("its pages are images with no text, as a scan's are; run OCR on it first")
        sheets = without_running_heads(sheets)
        marked = from_bookmarks(pdf, sheets)
        # A preface often comes before the first bookmark.
        first = min(marked, default=(len(sheets), 0))[0]
        headlines = {place: each for place, each in from_sizes(sheets).items() if place[0] < first} | marked
        title = given_title(pdf.get_metadata_value("Title")) or _largest_line(sheets)
    listed = ", ".join(map(str, scanned[:10])) + ", ..." * (len(scanned) > 10)
    caveat = f"these pages are images, whose text needs OCR: {listed}" if scanned else ""
    return _compose(sheets, headlines).finish(title, caveat)


def _open(data: bytes) -> Any:
    try:
        return pypdfium2.PdfDocument(data)
    except pypdfium2.PdfiumError as error:
        if error.err_code in (pdfium.FPDF_ERR_PASSWORD, pdfium.FPDF_ERR_SECURITY):
            raise InputError("it is encrypted; save a copy with no password") from None
        raise


def _require_small_streams(data: bytes) -> None:
    """The library unpacks a stream whole. Images are never unpacked, and nothing grows over 1,032 times."""
    for stream in _STREAM.finditer(data):
        start = stream.end()
        if data.find(b"endstream", start, start + MAX_STREAM_BYTES // 1032) >= 0:
            continue
        if b"/Image" in data[max(start - 512, 0) : start].rpartition(b" obj")[2]:
            continue
        unpacker, size = zlib.decompressobj(), 0
        with suppress(zlib.error):
            while start < len(data) and not unpacker.eof:
                size, start = size + len(unpacker.decompress(data[start : start + 4096])), start + 4096
                if size > MAX_STREAM_BYTES:
                    raise InputError(
                        f"a part of it unpacks to over the limit of {MAX_STREAM_BYTES >> 20} MiB"
                    )


def _is_scan(page: Any, sheet: Sheet) -> bool:
    if sum(len(line.text) for line in sheet.lines) > _STAMP:
        return False
    boxes = (image.get_bounds() for image in page.get_objects([pdfium.FPDF_PAGEOBJ_IMAGE]))
    area = sum((right - left) * (top - bottom) for left, bottom, right, top in boxes)
    return area > (sheet.width * sheet.height / 2 if sheet.lines else 0)


def _largest_line(sheets: list[Sheet]) -> str:
    """Of the first page that has any. Where the type is all of one size, that is the first line."""
    lines = next((sheet.lines for sheet in sheets if sheet.lines), [])
    largest = max((line.size for line in lines), default=0)
    large = [at for at, line in enumerate(lines) if line.size >= 0.9 * largest]
    count = (
        1 if len(large) in (0, len(lines)) else sum(at - large[0] == place for place, at in enumerate(large))
    )
    title = " ".join(lines[at].text for at in large[: count if count <= 3 else 1])
    return title[:LONGEST_NAME]


def _compose(sheets: list[Sheet], headlines: Headlines) -> Composer:
    composer = Composer()
    previous: Line | None = None
    is_wrapped, indent = False, 0.0
    for page, sheet in enumerate(sheets):
        composer.start_page()
        lines, measure, at = sheet.lines, _Measure(sheet), 0
        while True:
            shown = 0
            for level, name, count in headlines.get((page, at), ()):
                composer.heading(level, name, shown=" ".join(each.text for each in lines[at : at + count]))
                previous, shown = None, shown + count
            if shown:
                at += shown
                continue
            if at >= len(lines):
                break
            line = lines[at]
            joint = measure.joint(previous, line, is_wrapped, indent, at == 0) if previous else PARAGRAPH
            if joint == PARAGRAPH:
                composer.block(Role.LINES, line.text)
            else:
                composer.extend(line.text, joint)
            indent = line.left if "\n" in joint else indent
            previous, is_wrapped, at = line, measure.is_full(line), at + 1
    return composer


def _spread(line: Line) -> float:
    """Its width over that of its letters, taking a Latin one for half a square and a Japanese one for a whole."""
    squares = (len(line.text) + len(line.text.encode(errors="replace"))) / 4
    return (line.right - line.left) / (line.size or 1) / squares


class _Measure:
    """A page's columns and the usual step between its lines."""

    def __init__(self, sheet: Sheet) -> None:
        lines, self._middle = sheet.lines, sheet.width / 2
        steps = [above.last_height - below.first_height for above, below in pairwise(lines)]
        self._step = median([step for step in steps if step > 1] or [0])
        self._left = min((line.left for line in lines), default=0)
        self._right = max((line.right for line in lines), default=0)
        self._has_columns = sum(line.left >= self._middle for line in lines) > len(lines) / 3
        spreads = sorted(_spread(line) for line in lines if len(line.text) > 40)
        self._widest_spread = min(1.2 * spreads[len(spreads) // 4], 1.35) if spreads else 1.35
        self._is_filled = self._right - self._left > 0.85 * (sheet.width - 2 * self._left)

    def is_full(self, line: Line) -> bool:
        """Whether it ends for lack of room. A table's row may be as wide, but has gaps."""
        edge = self._middle if self._has_columns and line.right <= self._middle else self._right
        is_long = line.right > edge - 7 * line.size and line.right - line.left > 10 * line.size
        return is_long and _spread(line) < self._widest_spread

    def joint(self, above: Line, line: Line, is_wrapped: bool, indent: float, is_new_page: bool) -> str:
        """What goes between two lines. `indent` is where the first of those joined so far began."""
        space = "" if _UNSPACED.match(above.text[-1]) and _UNSPACED.match(line.text) else " "
        step, has_stop = above.last_height - line.first_height, above.text.rstrip(")”」").endswith(_STOPS)
        runs_on = is_wrapped and not has_stop and (line.text[0].islower() or not space)
        if is_new_page or not -1 < step <= 1.3 * min(self._step, 2.5 * line.size):
            return space if runs_on and (is_new_page or step < 2.5 * line.size) else PARAGRAPH
        is_next_cell = step < 1 or line.left > indent + 6 * line.size
        starts_paragraph = has_stop and line.left > above.left + line.size / 2
        return (
            space
            if runs_on or is_next_cell or (is_wrapped and self._is_filled and not starts_paragraph)
            else "\n"
        )
