"""The text of a PDF, with its lines joined into paragraphs again."""

import re
import threading
import zlib
from contextlib import closing, suppress
from typing import Any

import pypdfium2
import pypdfium2.raw as pdfium

from lateshard.indexing.core.errors import InputError
from lateshard.indexing.core.forking import hold_across_forks
from lateshard.indexing.formats.composing import (
    Extracted,
    given_title,
    require_few_pages,
)
from lateshard.indexing.formats.outline import LONGEST_NAME
from lateshard.indexing.formats.pdf_headings import from_bookmarks, from_sizes
from lateshard.indexing.formats.pdf_lines import Sheet, read_sheet, unhyphenated, without_running_heads
from lateshard.indexing.formats.pdf_paragraphs import compose

MAX_STREAM_BYTES = 128 << 20

_LIBRARY = threading.Lock()
"""PDFium may be used by one thread at a time."""
hold_across_forks(_LIBRARY)
_STREAM = re.compile(rb"stream\r?\n(?=[\x48\x68\x78])")
_STAMP_LINES, _STAMP_CHARACTERS = 2, 160
"""A scanner or a signing service may put so much text on a page."""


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
        sheets = without_running_heads(unhyphenated(sheets))
        marked = from_bookmarks(pdf, sheets)
        # A preface often comes before the first bookmark.
        first = min(marked, default=(len(sheets), 0))[0]
        headlines = {place: each for place, each in from_sizes(sheets).items() if place[0] < first} | marked
        title = given_title(pdf.get_metadata_value("Title")) or _largest_line(sheets)
        has_form = pdf.get_formtype() != pdfium.FORMTYPE_NONE and b"/FT" in data
    listed = ", ".join(map(str, scanned[:10])) + ", ..." * (len(scanned) > 10)
    caveats = [f"these pages are images, whose text needs OCR: {listed}"] * bool(scanned)
    caveat = "; ".join(caveats + ["what was typed into its form is not read"] * has_form)
    return compose(sheets, headlines).finish(title, caveat)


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
    if len(sheet.lines) > _STAMP_LINES or sum(len(line.text) for line in sheet.lines) > _STAMP_CHARACTERS:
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
