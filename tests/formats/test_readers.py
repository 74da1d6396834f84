"""What each reader makes of a file, and what it refuses."""

import gzip
import io
import random
import socket
import zipfile
import zlib
from itertools import pairwise

import pytest
from docx.oxml import parse_xml
from docx.oxml.ns import nsdecls
from pptx.util import Inches

from lateshard.indexing.core.errors import InputError
from lateshard.indexing.formats import composing, office
from lateshard.indexing.formats import pdf as pdf_reader
from lateshard.indexing.sources import files
from tests import indexes
from tests.formats.files import pdf, saved, slides, typeset, word
from tests.sources.reading import stage, write
from tests.sources.test_chunking import sentence

PAGE = """<!doctype html><title>Backups — Acme docs</title><style>p { color: red }</style>
<header><a href="/">Acme</a></header><nav><h2>Menu</h2><a href="/x">Pricing</a></nav>
<h1>Backups<a class="headerlink" href="#">¶</a></h1><script>track("secret")</script><!-- draft -->
<p>Copy the <b>in</b>dex
   nightly.<br>Then <ruby>確認<rt>かくにん</rt></ruby> &amp; relax.</p><p hidden>Unseen</p>
<section id="restoring"><h2>Restoring</h2>Loose zebra text<ul><li>One<li><p>Two</ul>
<pre>def f():
    return 1</pre>
<table><tr><th>Part<th>Maker<tr><td>P24<td><p>Acme Inc.<p>Osaka</table>
<dl><dt id="verify">verify(index)<dd>Checks every walrus.</dl></section><footer>Copyright</footer>
"""


def read(tmp_path, name, content, **options):
    content = content if isinstance(content, str | bytes) else saved(content)
    return stage(write(tmp_path / name, content), **options).documents[name]


def located(index, query):
    hit = index.search(query)[0]
    assert index.get(hit.id).text[hit.start : hit.end] == hit.text
    return hit.location


def test_a_page_keeps_its_content_alone(folder):
    index = folder.build({"a.html": PAGE})
    document = index.get("a.html")
    assert document.title == "Backups"
    assert document.text.split("\n\n") == [
        "Backups",
        "Copy the index nightly.\nThen 確認 & relax.",
        "Restoring",
        "Loose zebra text",
        "One",
        "Two",
        "def f():\n    return 1",
        "| Part | Maker |\n| P24 | Acme Inc. Osaka |",
        "verify(index)",
        "Checks every walrus.",
    ]
    assert located(index, "nightly") == {"section": ["Backups"]}
    assert located(index, "zebra") == {"section": ["Backups", "Restoring"], "anchor": "restoring"}
    assert located(index, "walrus")["anchor"] == "verify"


@pytest.mark.parametrize(
    ("page", "title", "text"),
    [
        ("<title>Guide</title><h1>Other</h1>x", "Guide", "Other\n\nx"),
        ("<title>Go further</title><h1>Go</h1>x", "Go further", "Go\n\nx"),
        ("<p>ad</p><main><header><h1>T</h1></header><aside>note</aside></main>", "T", "T\n\nnote"),
        ('<div class="sidebar"><h1>T</h1>all</div>', "T", "T\n\nall"),
        ("<table><tr><td><h1>T</h1>left<td>right</table>", "T", "T\n\nleft\n\nright"),
        ("<title>Acme - Leave</title><header><h1>Acme</h1></header>x", "Acme - Leave", "Acme\n\nx"),
        (
            "<aside>Never unplug.</aside><aside><a href=x>Ads</a></aside><p><b class=menu>File",
            "",
            "Never unplug.\n\nFile",
        ),
        (
            '<title/><script src="a.js"/><main>one</main>ad<div role=main>10<sup>6</sup></div>',
            "",
            "one\n\n10^6",
        ),
        ("<pre><div>a</div><div>b</div></pre>", "", "a\nb"),
        ("<table><tr><td rowspan=2>a<td colspan=2>b<td>c<tr><td>d</table>", "", "| a | b |  | c |\n|  | d |"),
        ("<div>" * 3000 + "deep", "", "deep"),
    ],
    ids=range(11),
)
def test_pages_of_other_shapes(tmp_path, page, title, text):
    document = read(tmp_path, "a.htm", page)
    assert (document.title, document.text) == (title, text)


def test_a_page_is_read_in_the_encoding_that_it_declares(tmp_path):
    assert read(tmp_path, "a.html", '<meta charset="shift_jis">表示'.encode("shift_jis")).text == "表示"
    assert (
        read(tmp_path, "a.html.gz", gzip.compress("表示".encode("euc_jp")), encoding="euc_jp").text == "表示"
    )
    assert read(tmp_path, "a.html", '<meta charset="Shift_JIS">①髙'.encode("cp932")).text == "①髙"
    assert read(tmp_path, "a.html", '<meta charset="iso-8859-1">don’t'.encode("cp1252")).text == "don’t"
    assert read(tmp_path, "a.html", '<meta charset="utf-8">表示', encoding="cp1252").text == "表示"
    with pytest.raises(InputError, match=r"a\.html: .*`encoding`"):
        read(tmp_path, "a.html", "表示".encode("shift_jis"))


def test_a_pdf_gives_pages_and_the_sections_of_its_bookmarks(folder):
    pages = "1 Pumps\nThey leak.", "Still about gaskets.\n1.1 Seals\nUse rubber.", "", "The final walrus."
    marks = [(0, 0, "Pumps"), (1, 1, "Seals"), (3, 0, "Appendix")]
    index = folder.build(
        {"a.pdf": pdf(*pages, title="Manual", bookmarks=marks), "b.pdf": pdf("First line\nMore")}
    )
    assert (index.get("a.pdf").title, index.get("b.pdf").title) == ("Manual", "First line")
    assert [located(index, word) for word in ("leak", "gaskets", "rubber", "walrus")] == [
        {"section": ["Pumps"], "page": 1},
        {"section": ["Pumps"], "page": 2},
        {"section": ["Pumps", "Seals"], "page": 2},
        {"section": ["Appendix"], "page": 4},
    ]


def test_a_typeset_pdf_gives_back_its_paragraphs_without_its_running_heads(folder):
    paragraphs = [indexes.sentence(seed, 150).capitalize() for seed in range(24)]

    def head(canvas, _):
        canvas.drawString(72, 810, f"Pump manual, page {canvas.getPageNumber()}")

    flow = [("Title", "Pumps"), ("Heading2", "Gaskets"), *(("BodyText", each) for each in paragraphs)]
    index = folder.build({"a.pdf": typeset(*flow, on_each_page=head)})
    document = index.get("a.pdf")
    assert (document.title, document.text.count("Pump manual")) == ("Pumps", 1)
    assert [each for each in document.text.split("\n") if each][-24:] == paragraphs
    last = index.search(paragraphs[-1], must=paragraphs[-1][:60])[0].location
    assert last["section"] == ["Pumps", "Gaskets"] and last["page"] > 2


@pytest.mark.parametrize("columns", [1, 2, 3])
def test_no_pair_of_sentences_is_lost_at_the_end_of_a_column_or_a_page(folder, columns):
    rng = random.Random(columns)
    sentences = [f"{sentence(rng)[:-1]} Officer {number}." for number in range(200)]
    index = folder.build(
        {"a.pdf": typeset(("BodyText", " ".join(sentences)), columns=columns)}, chunk_tokens=80
    )
    chunks = [" ".join(hit.text.split()) for hit in index.search("officer", k=999, per="chunk")]
    assert [pair for pair in pairwise(sentences) if not any(" ".join(pair) in each for each in chunks)] == []


def test_a_word_document_reads_as_with_its_changes_accepted(folder):
    document = word(("Title", "Leave"), ("Heading 1", "Rules"), ("Normal", "Ask "), ("Heading 2", "Days"))
    changes = (
        "<w:del {0}><w:r><w:delText>never</w:delText></w:r></w:del>",
        "<w:ins {0}><w:r><w:t>early.</w:t></w:r></w:ins>",
    )
    hidden = "<w:r {0}><w:rPr><w:vanish/></w:rPr><w:t>secret</w:t></w:r>"
    document.paragraphs[2]._p.extend(parse_xml(each.format(nsdecls("w"))) for each in (*changes, hidden))
    table = document.add_table(2, 2)
    for cell, text in zip(table._cells, ["Kind", "Count", "Sick", "10"], strict=True):
        cell.text = text
    control = "<w:sdt {}><w:sdtContent><w:p><w:r><w:t>Signed.</w:t></w:r></w:p></w:sdtContent></w:sdt>"
    table._tbl.addnext(parse_xml(control.format(nsdecls("w"))))
    index = folder.build({"a.docx": document, "~$a.docx": "a lock"})
    assert index.get("a.docx").title == "Leave" and not index.report.warnings
    assert (
        index.get("a.docx").text
        == "Leave\n\nRules\n\nAsk early.\n\nDays\n\n| Kind | Count |\n| Sick | 10 |\n\nSigned."
    )
    assert located(index, "sick") == {"section": ["Rules", "Days"]}


def test_each_slide_is_a_page_with_its_tables_and_notes(folder):
    deck = slides(("Plans", "Grow\nHire"), ("Interlude", ""), ("", "Untitled walrus"))
    deck.slides[0].notes_slide.notes_text_frame.text = "Mention zebras."
    shapes = deck.slides[2].shapes
    shapes.add_table(2, 1, 0, 0, Inches(2), Inches(2)).table.cell(1, 0).text = "Osaka"
    shapes.add_group_shape().shapes.add_textbox(0, 0, 9, 9).text_frame.text = "Grouped"
    index = folder.build({"a.pptx": deck})
    assert index.get("a.pptx").title == "Plans"
    assert [located(index, word) for word in ("zebras", "interlude", "walrus", "osaka", "grouped")] == [
        {"section": ["Plans"], "page": 1},
        {"section": ["Interlude"], "page": 2},
        *[{"page": 3}] * 3,
    ]


def padded_archive(size):
    with zipfile.ZipFile(
        out := io.BytesIO(saved(word(("Normal", "x")))), "a", zipfile.ZIP_DEFLATED
    ) as archive:
        archive.writestr("word/padding.xml", b" " * size)
    return out.getvalue()


def padded_pdf(size):
    return pdf("x") + b"9 0 obj <</Filter/FlateDecode>> stream\n" + zlib.compress(b" " * size) + b"endstream"


UNREADABLE = {
    "scan.pdf": (lambda: pdf(None, None), "OCR"),
    "locked.pdf": (lambda: pdf("x", encrypt="password"), "encrypted"),
    "cut.pdf": (lambda: pdf("x")[:300], "damaged"),
    "empty.pdf": (bytes, "damaged"),
    "long.pdf": (lambda: pdf(*"abcd"), "4 pages, over the limit of 3"),
    "packed.pdf": (lambda: padded_pdf(8 << 20), "unpacks to over the limit of 2 MiB"),
    "large.html": (lambda: b"x" * (3 << 20), "over the limit of 2 MiB"),
    "large.html.gz": (lambda: gzip.compress(b"x" * (3 << 20)), "over the limit of 2 MiB"),
    "packed.docx": (lambda: padded_archive(3 << 20), "unpacks to over the limit of 2 MiB"),
    "locked.docx": (lambda: bytes.fromhex("d0cf11e0a1b11ae1"), "encrypted"),
    "cut.pptx": (lambda: saved(slides(("a", "b")))[:900], "damaged"),
    "latin.py": (lambda: "é".encode("latin-1"), "`encoding`"),
}


@pytest.mark.parametrize("name", UNREADABLE)
def test_an_unreadable_file_is_named_and_stops_only_a_job_that_names_it(folder, monkeypatch, name):
    monkeypatch.setattr(composing, "MAX_PAGES", 3)
    monkeypatch.setattr(pdf_reader, "MAX_STREAM_BYTES", 2 << 20)
    monkeypatch.setattr(office, "MAX_UNPACKED_BYTES", 2 << 20)
    monkeypatch.setitem(files.MAX_FILE_BYTES, "html", 2 << 20)
    make, cause = UNREADABLE[name]
    with pytest.raises(InputError, match=f"No file could be read.*{name}.*{cause}"):
        folder.build({name: make()})
    index = folder.build({"a.md": "x"})
    [warning] = index.report.warnings
    assert name in warning and cause in warning and (len(index), index.report.skipped) == (1, 1)
    with pytest.raises(InputError, match=f"{name}.*{cause}"):
        stage(folder.source / name)


def test_scanned_pages_and_files_with_no_text_are_named(folder):
    index = folder.build(
        {"part.pdf": pdf("Typed.", None), "app.html": "<title>App</title><script>run()</script>"}
    )
    assert [warning.partition("source/")[2] for warning in index.report.warnings] == [
        "app.html: it has no text. It is left out.",
        "part.pdf: these pages are images, whose text needs OCR: 2.",
    ]
    assert len(index) == 1


def test_no_reader_follows_a_link(folder, tmp_path):
    secret = write(tmp_path / "secret.txt", "walrus")
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"http://127.0.0.1:{server.getsockname()[1]}/"
        with zipfile.ZipFile(io.BytesIO(saved(word(("Normal", "Before MARK"))))) as plain:
            parts = {name: plain.read(name) for name in plain.namelist()}
        entities = f'<!DOCTYPE d [<!ENTITY a SYSTEM "{url}"><!ENTITY b SYSTEM "file://{secret}">]><w:document'
        xml = (
            parts["word/document.xml"]
            .replace(b"<w:document", entities.encode(), 1)
            .replace(b"MARK", b"&a;&b;")
        )
        with zipfile.ZipFile(out := io.BytesIO(), "w") as archive:
            for name, data in (parts | {"word/document.xml": xml}).items():
                archive.writestr(name, data)
        page = f'<link rel=stylesheet href="{url}"><iframe src="{url}"></iframe><img src="{url}">Before'
        index = folder.build(
            {"a.docx": out.getvalue(), "a.html": page, "a.rst": f"Before\n\n.. include:: {secret}"}
        )
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()
    assert len(index.search("before")) == 3 and not index.search("walrus")
