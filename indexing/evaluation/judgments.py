"""Reading judgments: BEIR's table, TREC's four columns, or JSON of the form {query: {document: grade}}."""

import csv
import re
from collections.abc import Iterator
from functools import partial
from typing import Any

from lateshard.indexing.core.errors import InputError
from lateshard.indexing.evaluation.queries import Location, table_file
from lateshard.indexing.sources.fields import ID_NAMES, Field, MissingField, as_id
from lateshard.indexing.sources.files import Row, SourceFile, open_text, read_lines, utf8
from lateshard.indexing.sources.ids import with_plain_ids
from lateshard.indexing.sources.rows import read_rows

Grades = dict[str, int]
"""One query's judgments, by document id. A grade of 1 or more is relevant."""

MAX_GRADE = 1000

_QUERY = Field("query id", ("query-id", "qid", "question_id", "topic_id", "topic", "query"))
_DOCUMENT = Field("document id", ("corpus-id", *ID_NAMES[2:], "document", "doc", *ID_NAMES[:2]))
_GRADE = Field("grade", ("score", "relevance", "rel", "grade", "label", "rating", "judgment", "judgement"))
# Not `1,000` or `1.000`, which may be a thousand.
_WHOLE = re.compile(r"([-+]?\d{1,9})([.,]00?)?([eE]\+00)?")
_ITERATION = re.compile(r"Q?[0-9.]+", re.IGNORECASE)


def read_judgments(location: Location, encoding: str | None = None) -> dict[str, Grades]:
    file = table_file(location, encoding)
    judgments: dict[str, Grades] = {}
    for place, row in _rows(file, encoding):
        try:
            for query, document, grade in _judgments(row):
                if judgments.setdefault(query, {}).setdefault(document, grade) != grade:
                    raise InputError(
                        f"query {query!r:.200} already has another grade for {document!r:.200}; keep one"
                    )
        except InputError as error:
            raise InputError(f"{file.at(place)}: {error}") from None
    if not judgments:
        raise InputError(f"{file.at('')} holds no judgments. Give rows of query id, document id and grade.")
    return judgments


def _rows(file: SourceFile, encoding: str | None) -> Iterator[Row]:
    try:
        yield from read_rows(file, (_QUERY, _DOCUMENT), encoding=encoding, ids=2)
    except MissingField as no_header:
        if file.format != "tsv":
            raise
        yield from with_plain_ids(partial(_headerless, file, encoding, no_header), (_QUERY, _DOCUMENT))


def _headerless(file: SourceFile, encoding: str | None, no_header: MissingField) -> Iterator[Row]:
    """TREC's `query iteration document grade`, or the same with no iteration."""
    width = 0
    with open_text(file, encoding) as text:
        for number, line in read_lines(text, file):
            cells = _cells(line)
            if not cells or cells[0].startswith("#"):
                continue
            is_known = len(cells) == 3 or (len(cells) == 4 and _ITERATION.fullmatch(cells[1]))
            if not width and not (is_known and _WHOLE.fullmatch(cells[-1])):
                raise InputError(f"{no_header}. With no header, each line must read `query 0 document grade`")
            width = width or len(cells)
            try:
                utf8(line, encoding)
                if len(cells) != width:
                    raise InputError(f"expected {width} values, found {len(cells)}; correct the line")
            except InputError as error:
                yield number, error
            else:
                yield number, {"qid": cells[0], "doc_id": cells[-2], "score": cells[-1]}


def _cells(line: str) -> list[str]:
    line = line.rstrip()
    if line.count("\t") < 2:
        return line.split()
    # A spreadsheet may have quoted every cell.
    cells = next(csv.reader([line], delimiter="\t")) if line.startswith('"') else line.split("\t")
    return [cell.strip() for cell in cells]


def _judgments(row: dict[str, Any] | InputError) -> Iterator[tuple[str, str, int]]:
    if isinstance(row, InputError):
        raise row
    if row and all(isinstance(grades, dict) for grades in row.values()):
        for query, grades in row.items():
            yield from ((query.strip(), document, _grade(grade)) for document, grade in grades.items())
        return
    query, document = as_id(row[_QUERY.require(row)]).strip(), as_id(row[_DOCUMENT.require(row)])
    # A bare list of pairs names the relevant documents. Any further column could be the grades.
    grade = 1 if len(row) == 2 else _grade(row[_GRADE.require(row)])
    yield query, document, grade


def _grade(value: Any) -> int:
    text = str(value).strip().lower()
    whole = _WHOLE.fullmatch({"true": "1", "false": "0"}.get(text, text))
    if not whole or abs(int(whole[1])) > MAX_GRADE:
        raise InputError(
            f"the grade {value!r:.50} is not a whole number up to {MAX_GRADE}; "
            "write 0 for not relevant, and 1 or more for relevant"
        )
    return int(whole[1])
