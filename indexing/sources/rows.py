"""Rows with named fields from a file in any format: what corpora, queries and judgments are read from."""

import codecs
from collections.abc import Callable, Iterator, Sequence

from lateshard.indexing.core.errors import InputError
from lateshard.indexing.sources.delimited import Headerless, delimited_rows
from lateshard.indexing.sources.fields import Field
from lateshard.indexing.sources.files import Row, SourceFile, open_text
from lateshard.indexing.sources.ids import with_plain_ids
from lateshard.indexing.sources.json_rows import json_lines, json_values
from lateshard.indexing.sources.parquet_rows import parquet_rows
from lateshard.indexing.sources.workbooks import workbook_rows


def read_rows(
    file: SourceFile,
    wanted: Sequence[Field],
    *,
    encoding: str | None = None,
    headerless: Headerless | None = None,
    span: range | None = None,
    ids: int = 1,
    note: Callable[[str], None] | None = None,
) -> Iterator[Row]:
    """Stream a file's rows. A broken row comes as its error; a file that cannot be read on raises.

    `wanted` are the fields that a header must name, of which the first `ids` hold ids. `Field.find` gives
    their names in a row. `span` limits the reading to some row groups of Parquet, or bytes of JSON Lines,
    whose lines then count from the span's start. `note` is told of a part of the file that is passed over.
    """

    def table() -> Iterator[Row]:
        with open_text(file, encoding) as text:
            yield from delimited_rows(text, file, encoding, wanted, headerless)

    if file.format == "parquet":
        yield from parquet_rows(file, wanted, span)
    elif file.format == "xlsx":
        yield from with_plain_ids(lambda: workbook_rows(file, wanted, note), wanted[:ids])
    elif file.is_table:
        yield from with_plain_ids(table, wanted[:ids])
    else:
        with open_text(file, encoding, span) as text:
            if file.format == "jsonl":
                yield from json_lines(text, file, encoding)
            else:
                yield from json_values(text, file, encoding, wanted)


def count_lines(file: SourceFile, span: range) -> int:
    """How many lines `read_rows` finds in this span of bytes."""
    step = 16 << 20
    count = 0
    for start in span[::step]:
        with open_text(file, None, range(start, min(start + step, span.stop))) as text:
            count += sum(1 for _ in text)
    return count


def is_utf8(encoding: str | None) -> bool:
    """Raises for a name that is no text encoding."""
    try:
        "".encode(encoding or "utf-8")
    except LookupError:
        raise InputError(f"Unknown encoding {encoding!r}; use a name such as cp1252 or shift_jis") from None
    return codecs.lookup(encoding or "utf-8").name in ("utf-8", "utf-8-sig")
