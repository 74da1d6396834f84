"""Just over a million short passages of real text, from Debian's packages and the English collections.

Download the packages into the cache's `debian` folder first:

    apt-get download dict-gcide wordnet-base linux-doc-6.1 python3.11-doc postgresql-doc-15 linux-source-6.1

The passages are the collections' sentences, two dictionaries, three manuals, and the comments of Linux's source. Each
of the packages' passages is a run of 28 words, and none occurs twice.
"""

import gzip
import html
import json
import re
import subprocess
import tarfile
from collections.abc import Iterator
from functools import cache
from itertools import chain
from pathlib import Path

from benchmarks.common import CACHE, records

FOLDER = CACHE / "debian"
WORDS = 28
SMALL_MODEL = CACHE / "splade-tiny"
COLLECTIONS = ("cranfield", "scifact", "vaswani", "squad-long")
QUERIES_EACH = 300
_COMMENT = re.compile(r"/\*(.*?)\*/", re.DOTALL)
_TAG = re.compile(r"<[^>]*>")
_WORD = re.compile(r"(?<!\S)\S{0,3}[A-Za-z]\S{0,24}(?!\S)")


@cache
def real_texts(data: Path) -> dict[str, list[str]]:
    """Every distinct sentence of the English collections, and some queries from each collection."""
    passages, queries = [], []
    for name in COLLECTIONS:
        for document in records(data / name / "corpus.jsonl.gz"):
            passages += re.split(r"(?<=[.?!])\s+", document["text"])
        asked = [query["text"] for query in records(data / name / "queries.jsonl.gz")]
        queries += asked[:: max(1, len(asked) // QUERIES_EACH)][:QUERIES_EACH]
    sentences = [text for text in dict.fromkeys(passages) if len(text.split()) >= 3]
    return {"passages": sentences, "queries": queries}


def _texts(root: Path) -> Iterator[str]:
    yield gzip.decompress((root / "dictd/gcide.dict.dz").read_bytes()).decode("latin-1")
    for path in sorted(root.glob("wordnet/data.*")):
        yield " ".join(line.partition("|")[2] for line in path.read_text().splitlines())
    for path in sorted(root.glob("doc/*/html/_sources/**/*.txt")):
        yield path.read_text()
    for path in sorted(root.glob("doc/postgresql*/html/*.html")):
        yield html.unescape(_TAG.sub(" ", path.read_text()))
    with tarfile.open(root.parent / "src/linux-source-6.1.tar.xz", "r|xz") as source:
        for member in source:
            if (
                member.name.endswith((".c", ".h"))
                and member.isfile()
                and (file := source.extractfile(member))
            ):
                comments = _COMMENT.findall(file.read().decode("latin-1"))
                yield " ".join(each for each in comments if "Copyright" not in each and "SPDX" not in each)


def _passages(data: Path) -> Iterator[str]:
    for package in sorted(FOLDER.glob("*.deb")):
        subprocess.run(["dpkg", "-x", package, FOLDER / "files"], check=True)
    runs = (
        " ".join(words[first : first + WORDS])
        for words in map(_WORD.findall, _texts(FOLDER / "files/usr/share"))
        for first in range(0, len(words) - WORDS + 1, WORDS)
    )
    seen = set()
    for passage in chain(real_texts(data)["passages"], runs):
        if passage not in seen:
            seen.add(passage)
            yield passage


def corpus(data: Path) -> Path:
    """A file of JSON lines, each with a number as its `id`, and a `text`."""
    path = FOLDER / "corpus.jsonl.gz"
    if not path.exists():
        with gzip.open(path.with_suffix(".part"), "wt", compresslevel=1) as file:
            for number, text in enumerate(_passages(data)):
                print(json.dumps({"id": str(number), "text": text}), file=file)
        path.with_suffix(".part").rename(path)
    return path
