"""Small documents in each format, written by libraries other than those that read them, where there are any."""

import io

import docx
import openpyxl
import pptx
from PIL import Image
from reportlab.lib.styles import getSampleStyleSheet
from reportlab.lib.utils import ImageReader
from reportlab.pdfgen.canvas import Canvas
from reportlab.platypus import BaseDocTemplate, Frame, PageTemplate, Paragraph

import lateshard
from tests import indexes
from tests.sources.reading import write


def saved(document):
    out = io.BytesIO()
    document.save(out)
    return out.getvalue()


def pdf(*pages, title=None, bookmarks=(), **options):
    """A page is its lines, or None for a scanned one. A bookmark is a page from 0, a level from 0 and a name."""
    canvas = Canvas(out := io.BytesIO(), invariant=True, **options)
    if title:
        canvas.setTitle(title)
    for number, lines in enumerate(pages):
        if lines is None:
            canvas.drawImage(ImageReader(Image.new("L", (8, 8))), 0, 0, 595, 842)
        for at, line in enumerate(lines.split("\n") if lines else ()):
            canvas.drawString(72, 720 - 15 * at, line)
        for _, level, name in (each for each in bookmarks if each[0] == number):
            canvas.bookmarkPage(name)
            canvas.addOutlineEntry(name, name, level)
        canvas.showPage()
    canvas.save()
    return out.getvalue()


def typeset(*paragraphs, columns=1, on_each_page=lambda canvas, _: None):
    """Each is a style's name and a text. They wrap, and run over the ends of pages."""
    styles, out = getSampleStyleSheet(), io.BytesIO()
    flow = [Paragraph(text, styles[style]) for style, text in paragraphs]
    frames = [Frame(72 + 450 * at / columns, 72, 450 / columns, 700) for at in range(columns)]
    BaseDocTemplate(out, pageTemplates=[PageTemplate(frames=frames, onPage=on_each_page)]).build(flow)
    return out.getvalue()


def word(*paragraphs):
    document = docx.Document()
    for style, text in paragraphs:
        document.add_paragraph(text, style)
    return document


def slides(*contents):
    deck = pptx.Presentation()
    for title, body in contents:
        slide = deck.slides.add_slide(deck.slide_layouts[1])
        slide.shapes.title.text, slide.placeholders[1].text = title, body
    return deck


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    return book


class Folder:
    """A source folder, and an index beside it."""

    def __init__(self, path):
        self.source, self.url = path / "source", path / "index"

    def write(self, files):
        for name, content in files.items():
            write(self.source / name, content if isinstance(content, str | bytes) else saved(content))

    def run(self, operation, files=None, **settings):
        self.write(files or {})
        defaults = {"model": "none"} if operation == "build" else {}
        return indexes.run(operation, self.url, self.source, **defaults | settings)

    def build(self, files, **settings):
        report = self.run("build", files, **settings)
        index = self.open()
        index.report = report
        return index

    def open(self):
        return lateshard.open(self.url)
