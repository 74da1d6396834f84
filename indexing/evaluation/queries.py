"""Reading queries: any table with an id and a text, TREC topics, or one question a line."""

import csv
import html
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from lateshard.indexing.core.errors import InputError
from lateshard.indexing.sources.columns import filled
from lateshard.indexing.sources.fields import Field, MissingField, as_id, as_text
from lateshard.indexing.sources.files import Row, SourceFile, open_text, read_lines, utf8
from lateshard.indexing.sources.header import HEADER_LINES, Cells
from lateshard.indexing.sources.rows import is_utf8, read_rows

Location = str | os.PathLike[str]

_ID = Field("query id", ("query_id", "qid", "_id", "id", "question_id", "topic_id", "number"))
_TEXT = Field("query text", ("text", "query", "question", "query_text", "title", "質問"))
_METADATA = Field("metadata", ("metadata",))
_NUMBERED = re.compile(r"[\w.-]*\d[ ,;|:]", re.ASCII)
_NAMES = re.compile(r"[\w .-]+([,;|]\w[\w .-]*)+", re.ASCII)
_TOPIC = re.compile(r"<top(?:\s[^<>]*)?>", re.IGNORECASE)
_TAG = re.compile(r"<(\w+)>\s*(?:(?:Number|Topic|Description|Narrative):)?((?:[^<]|<(?!/?\w+>))*)")


@dataclass(frozen=True, slots=True)
class Topic:
    """A query as its file gives it."""

    id: str
    text: str
    fields: dict[str, Any] = field(default_factory=dict, compare=False)
    itself: int | None = None
    """The number of the document that this query is, which is left out of its hits."""

    def depth(self, hits: int) -> int:
        """How many hits to ask for, so that this many are left."""
        return hits + (self.itself is not None)


def table_file(location: Location, encoding: str | None) -> SourceFile:
    """TREC's files have any name or none, so one that names no kind of table is taken as tab-separated."""
    is_utf8(encoding)
    url = os.fspath(location)
    file = SourceFile(url, url.rpartition("/")[2])
    if file.is_http:
        file = SourceFile(url, url.partition("?")[0].rpartition("/")[2])
    if file.format and not file.is_document:
        return file
    return SourceFile(url, f"table.tsv.{file.compression}" if file.compression else "table.tsv")


def read_queries(location: Location, encoding: str | None = None) -> list[Topic]:
    file = table_file(location, encoding)
    topics: dict[str, Topic] = {}
    for place, row in _rows(file, encoding):
        try:
            topic = _topic(row)
            if topics.setdefault(topic.id, topic) != topic:
                raise InputError(f"an earlier query also has the id {topic.id!r:.200}; give each its own")
        except InputError as error:
            raise InputError(f"{file.at(place)}: {error}") from None
    if not topics:
        raise InputError(f"{file.at('')} holds no queries. Give a file with an id and a text for each.")
    return list(topics.values())


def _rows(file: SourceFile, encoding: str | None) -> Iterator[Row]:
    if file.format == "tsv":
        with open_text(file, encoding) as stream:
            head = stream.read(4096)
            if head.lstrip("\ufeff \t\r\n").startswith("<") and _TOPIC.search(head):
                yield from _trec_topics(head + stream.read(), encoding)
                return
    try:
        yield from read_rows(file, (_ID, _TEXT), encoding=encoding, headerless=_id_and_text)
    except MissingField:
        if file.format not in ("csv", "tsv") or not (questions := _questions(file, encoding)):
            raise
        yield from questions


def _questions(file: SourceFile, encoding: str | None) -> list[Row]:
    """Each has its place among them as its id. There are none if the lines seem to have other columns."""
    with open_text(file, encoding) as stream:
        lines = [(number, text) for number, line in read_lines(stream, file) if (text := line.strip())]
    texts = [text for _, text in lines]
    if file.format == "csv":
        cells = [[*filter(None, row)] for row in csv.reader(texts)]
        texts = [row[0] for row in cells if len(row) == 1]
    if len(texts) < len(lines) or any("\t" in text for text in texts) or _have_columns(texts):
        return []
    above = texts[: HEADER_LINES if file.format == "csv" else 1]
    first = next((at + 1 for at, text in enumerate(above) if _TEXT.find([text])), 0)
    rows: list[Row] = []
    for (number, _), text in [*zip(lines, texts, strict=True)][first:]:
        try:
            utf8(text, encoding)
            rows.append((number, {"id": len(rows) + 1, "text": text}))
        except InputError as error:
            rows.append((number, error))
    return rows


def _have_columns(lines: list[str]) -> bool:
    """An id before each text, a header of other names, or JSON."""
    is_numbered = len(lines) > 1 and all(map(_NUMBERED.match, lines))
    return not lines or is_numbered or bool(_NAMES.fullmatch(lines[0])) or lines[0].startswith(("{", "[{"))


def _id_and_text(cells: list[str]) -> tuple[str, str] | None:
    """MS MARCO's form, unless the cells could be a header's names."""
    is_data = len(cells) == 2 and (any(map(str.isdigit, cells[0])) or len(cells[1].split()) > 2)
    return ("id", "text") if is_data else None


def _trec_topics(text: str, encoding: str | None) -> Iterator[Row]:
    """The query is a topic's title. Closing tags are optional, as they are in TREC's own files."""
    for number, block in enumerate(_TOPIC.split(text)[1:], 1):
        try:
            utf8(block, encoding)
        except InputError as error:
            yield f"topic {number}", error
        row = {tag.lower(): " ".join(html.unescape(value).split()) for tag, value in _TAG.findall(block)}
        id = row.pop("num", "")
        # Early topics are numbered 051, and their judgments say 51.
        yield f"topic {number}", {**row, "id": re.sub(r"^0+(?=[0-9]+$)", "", id)}


def _topic(row: dict[str, Any] | InputError) -> Topic:
    if isinstance(row, InputError):
        raise row
    id = as_id(row.pop(_ID.require(row))).strip()
    text = as_text(row.pop(_TEXT.require(row)), "text", id)
    if isinstance(row, Cells):
        return Topic(id, text, filled(row))
    nested = row.get(_METADATA.find(row) or "")
    return Topic(id, text, {**nested, **row} if isinstance(nested, dict) else row)
