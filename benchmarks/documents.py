"""Real manuals through the readers and the chunker: whether titles, cuts and locations are right, and the speed.

python -m benchmarks.documents [quality|speed|sync]

Download the packages into the cache's `debian` folder first:

    apt-get download python3.11-doc debian-reference-en debian-reference-ja

Nothing is judged by our own readers. Titles are compared with those of Sphinx's pages, sections with the pages as lxml
reads them, and page numbers with PDFium's plain text.
"""

import html
import random
import re
import subprocess
import sys
import tempfile
import time
import unicodedata
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path

import lxml.html
import pypdfium2

import lateshard
from benchmarks.common import one_thread, print_table
from benchmarks.real_text import FOLDER
from lateshard.indexing.core.settings import BuildOptions
from lateshard.indexing.formats.outline import Role, unpack_outline
from lateshard.indexing.formats.syntaxes import outline_of_text
from lateshard.indexing.models.loaded import Models
from lateshard.indexing.modes.resolve import resolve_settings
from lateshard.indexing.shards.catalog import Catalog
from lateshard.indexing.sources.extraction import extract
from lateshard.indexing.sources.files import SourceFile
from lateshard.indexing.storage.log import Log
from lateshard.indexing.storage.store import Store
from tests.formats.files import pdf
from tests.indexes import run, sentence

PYTHON = FOLDER / "files/usr/share/doc/python3.11/html"
REFERENCE = FOLDER / "files/usr/share/debian-reference"
MANUALS = {
    "Python, HTML": (PYTHON, "**/*.html"),
    "Python, reStructuredText": (PYTHON / "_sources", "**/*.rst.txt"),
    "Debian, PDF, English": (REFERENCE, "*.en.pdf"),
    "Debian, PDF, Japanese": (REFERENCE, "*.ja.pdf"),
}
WORDS, SAMPLED, PDFS = 128, 50, 10_000
_HEADINGS = ("h1", "h2", "h3", "h4", "h5", "h6")


def letters(text: str) -> str:
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", text).casefold())


def unnumbered(heading: str) -> str:
    return letters(
        re.sub(r"^\s*(?:(?:Chapter|Appendix|第)\s*\w+\s*章?\.?|[\dA-Z]+(?:\.\d+)*\.)\s", "", heading)
    )


@cache
def sections_of(page: Path) -> list[tuple[str, str]]:
    """Each heading of a page, with the letters from it to the next."""
    sections = [["", ""]]
    for text in lxml.html.fromstring(page.read_bytes()).xpath("//body//text()"):
        parent = text.getparent()
        if not text.is_tail or parent.tag not in _HEADINGS:
            within = [*parent.iterancestors(*_HEADINGS), *[parent] * (parent.tag in _HEADINGS)]
            if within and within[0].get("seen") is None:
                within[0].set("seen", "")
                sections.append([within[0].text_content(), ""])
        sections[-1][1] += letters(text)
    return [(unnumbered(heading), body) for heading, body in sections]


def page_of(id: str) -> Path:
    return PYTHON / id.replace(".rst.txt", ".html")


def is_titled_rightly(id: str, title: str) -> bool | None:
    if id.endswith(".pdf"):
        return title == {"en": "Debian Reference", "ja": "Debian リファレンス"}[id[-6:-4]]
    if not page_of(id).exists():
        return None
    stated = html.unescape(re.search("<title>(.*?)</title>", page_of(id).read_text(), re.DOTALL)[1])
    own = re.sub(r"( — Python)? ?3[\d.]* [dD]ocumentation$", "", stated).replace("<no title>", "")
    return unnumbered(title) in (unnumbered(own), unnumbered(stated))


def is_located_rightly(hit: lateshard.Hit) -> bool | None:
    """None where the reference has too little of the hit's text to tell."""
    pages = [page_of(hit.id)]
    if hit.id.endswith(".pdf"):
        pages = sorted(REFERENCE.glob(f"*.{hit.id[-6:-4]}.html"))
        pdf, number = pypdfium2.PdfDocument(REFERENCE / hit.id), hit.location["page"] - 1
        shown = letters(pdf[number].get_textpage().get_text_range())
        starts = [letters(each)[:12] for each in hit.text.split("\n\n")[:2]]
        if not any(start in shown for start in starts):
            return False
    own = letters(hit.text)
    pieces = [own[at : at + 40] for at in range(0, len(own) - 40, 40)]
    votes = [
        (sum(each in body for each in pieces), name) for page in pages for name, body in sections_of(page)
    ]
    most = max(votes)[0]
    return (
        unnumbered(hit.location.get("section", [""])[-1]) in {name for count, name in votes if count == most}
        if most
        else None
    )


def bad_ends(catalog: Catalog) -> Iterator[str]:
    """The chunks that end on a heading that has text after it, or inside a row that would fit."""
    for shard in catalog.shards:
        rows = shard.rows(shard.part("keys")["sorted_rows"].astype(int))
        for number, document in enumerate(rows.documents.to_pylist()):
            text = document["text"].decode()
            outline = (
                unpack_outline(document["outline"])
                if document["outline"]
                else outline_of_text(document["id"], text)
            )
            ends = rows.spans["ends"][
                rows.spans.offsets[number] : rows.spans.offsets[number + 1] - 1
            ].tolist()
            for block in outline.blocks:
                own = text[block.start : block.end].rstrip()
                if block.role == Role.HEADING and own and block.start + len(own) in ends:
                    yield f"{document['id']}: {own}"
                fits = block.role == Role.ROW and len(f"{document['title'].decode()} {own}".split()) <= WORDS
                if fits and any(block.start < end < block.start + len(own) for end in ends):
                    yield f"{document['id']}: {own}"


def judged(name: str, scratch: Path) -> list[object]:
    folder, pattern = MANUALS[name]
    run("build", scratch, f"{folder}/{pattern}", model="none", chunk_tokens=WORDS)
    log = Log(Store(scratch))
    index, catalog, chooser = lateshard.open(scratch), Catalog(log.store, log.head()), random.Random(1)
    documents = [index.get(id) for shard in catalog.shards for id in shard.ids.to_pylist()]
    titles = {each.id: is_titled_rightly(each.id, each.title) for each in documents}
    located: dict[str, bool] = {}
    while len(located) < SAMPLED:
        [document] = chooser.choices(documents, [len(each.text) for each in documents])
        query = document.text[(start := chooser.randrange(len(document.text))) : start + 80]
        for hit in index.search(query, k=1) if query.strip() else ():
            if (verdict := is_located_rightly(hit)) is not None:
                located[f"{hit.id}:{hit.start} {hit.place}"] = verdict
    ends = list(bad_ends(catalog))
    for fault in [*ends, *(each for found in (titles, located) for each in found if found[each] is False)]:
        print(f"{name}: {fault!r:.200}", file=sys.stderr)
    known = [each for each in titles.values() if each is not None]
    return [
        name,
        f"{sum(known)} of {len(known)}",
        f"{len(ends)} of {index.info()['chunks']:,}",
        f"{sum(located.values())} of {SAMPLED}",
    ]


def cpu_seconds(work: Callable[[], object]) -> tuple[float, object]:
    began = time.process_time()
    result = work()
    return time.process_time() - began, result


def timed(name: str) -> list[object]:
    """The best of three runs. Each has a new chunker and tokenizer, which remember no word."""
    folder, pattern = MANUALS[name]
    files = [(SourceFile(str(path), path.name), path.read_bytes()) for path in sorted(folder.glob(pattern))]
    settings, runs = resolve_settings(BuildOptions(), None), []
    for _ in range(3):
        models = Models(settings)
        tokenizer = models.maxsim.checkpoint.document_tokenizer
        tokenizer._known.clear()
        reading, found = cpu_seconds(lambda: [extract(file, data, None)[:3] for file, data in files])
        chunking, _ = cpu_seconds(
            lambda models=models, found=found: models.chunk_many(*zip(*found, strict=True))
        )
        runs.append((reading + chunking, reading))
    tokens, (seconds, reading) = sum(tokenizer.count([text for _, text, _ in found])), min(runs)
    return [name, f"{tokens:,}", f"{tokens / seconds:,.0f}", f"{reading / seconds:.0%}"]


def synced(scratch: Path) -> list[object]:
    """A build of many small PDFs and then a sync, in one process. Python's audit hook counts the files opened."""
    (scratch / "source").mkdir()
    for number in range(PDFS):
        (scratch / f"source/{number}.pdf").write_bytes(pdf(f"Report {number}\n{sentence(number)}"))
    opened, row = [], []
    sys.addaudithook(
        lambda event, given: event == "open" and str(given[0]).endswith(".pdf") and opened.append(1)
    )
    for operation, settings in [("build", {"model": "none"}), ("sync", {})]:
        opened.clear()
        seconds, _ = cpu_seconds(partial(run, operation, scratch / "index", scratch / "source", **settings))
        row += [f"{seconds:.1f} s", len(opened)]
    return row


if __name__ == "__main__":
    for package in [*FOLDER.glob("debian-reference*.deb"), *FOLDER.glob("python3*.deb")]:
        subprocess.run(["dpkg", "-x", package, FOLDER / "files"], check=True)
    with one_thread(), tempfile.TemporaryDirectory() as temporary:
        asked = sys.argv[1:] or ["quality", "speed", "sync"]
        if "quality" in asked:
            table = [judged(name, Path(temporary, str(at))) for at, name in enumerate(MANUALS)]
            print_table(["Manual", "Titles right", "Chunks that end badly", "Hits located rightly"], table)
        if "speed" in asked:
            table = [timed(name) for name in MANUALS if "reStructuredText" not in name]
            print_table(["Manual", "Tokens", "Tokens a CPU-second", "Of the time, extraction"], table)
        if "sync" in asked:
            print_table(
                [f"A build of {PDFS:,} PDFs", "Opened", "A sync", "Opened"], [synced(Path(temporary))]
            )
