"""A document, and the Arrow table in which documents travel between stages."""

import re
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
from xxhash import xxh3_64_intdigest

from lateshard.indexing.core.errors import InputError
from lateshard.indexing.core.settings import SourceOptions
from lateshard.indexing.sources.fields import DocumentFields
from lateshard.indexing.sources.jsontext import canonical_json, parse_json

MAX_ID_BYTES = 2048
MAX_DOCUMENT_BYTES = 32 << 20
"""Title, text and metadata together, in UTF-8."""

SCHEMA = pa.schema(
    [
        ("key", pa.uint64()),
        ("id", pa.string()),
        ("digest", pa.uint64()),
        # Binary, because Arrow's strings cannot hold a lone surrogate.
        ("title", pa.large_binary()),
        ("text", pa.large_binary()),
        ("metadata", pa.large_binary()),
    ]
)

_SURROGATE = re.compile("[\ud800-\udfff]")

EncodedRow = tuple[int, bytes, int, bytes, bytes, bytes]
"""One document, in the order of `SCHEMA`."""


@dataclass(frozen=True, slots=True)
class Document:
    id: str
    text: str
    title: str = ""
    metadata: dict[str, Any] = field(default_factory=dict)


def encode_text(text: str) -> bytes:
    return text.encode("utf-8", "surrogatepass")


def decode_text(data: bytes | memoryview) -> str:
    return str(data, "utf-8", "surrogatepass")


def encodable(text: str) -> str:
    """The same length, with no lone surrogates."""
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


def decode_metadata(data: bytes | memoryview) -> dict[str, Any]:
    return parse_json(bytes(data))


def id_key(id: str) -> int:
    """Where an id sorts. Two ids may share a key, so a lookup compares the ids too."""
    return xxh3_64_intdigest(encode_text(id))


def id_keys(ids: Iterable[str]) -> np.ndarray:
    return np.fromiter(map(id_key, ids), np.uint64)


def is_blank(text: str, title: str) -> bool:
    return (not text or text.isspace()) and (not title or title.isspace())


def encode_row(id: str, text: str, title: str, metadata: dict[str, Any]) -> EncodedRow:
    """Hash a document, and hold it to the limits."""
    try:
        id_bytes = id.encode()
    except UnicodeEncodeError:
        raise InputError(f"the id {id!r:.200} holds a lone surrogate; give it a valid Unicode id") from None
    if len(id_bytes) > MAX_ID_BYTES:
        raise InputError(f"the id {id[:40]!r}... is over the limit of {MAX_ID_BYTES:,} bytes; shorten it")

    title_bytes, text_bytes = encode_text(title), encode_text(text)
    metadata_bytes = canonical_json(metadata) if metadata else b"{}"
    if len(title_bytes) + len(text_bytes) + len(metadata_bytes) > MAX_DOCUMENT_BYTES:
        raise InputError(f"document {id!r} is over the limit of {MAX_DOCUMENT_BYTES >> 20} MiB; split it")
    # UTF-8 never holds the byte FF, so text cannot move between the parts unnoticed.
    digest = xxh3_64_intdigest(b"\xff".join((title_bytes, text_bytes, metadata_bytes)))
    return xxh3_64_intdigest(id_bytes), id_bytes, digest, title_bytes, text_bytes, metadata_bytes


def table_of_rows(rows: Sequence[EncodedRow]) -> pa.Table:
    columns = [pa.array([row[at] for row in rows], type) for at, type in enumerate(SCHEMA.types)]
    return pa.Table.from_arrays(columns, schema=SCHEMA)


def to_table(documents: Iterable[Document]) -> pa.Table:
    """One row for each document, in the order given."""
    return table_of_rows([encode_row(each.id, each.text, each.title, each.metadata) for each in documents])


def from_table(table: pa.Table) -> list[Document]:
    columns = (table[name].to_pylist() for name in ("id", "text", "title", "metadata"))
    return [
        Document(id, decode_text(text), decode_text(title), decode_metadata(metadata))
        for id, text, title, metadata in zip(*columns, strict=True)
    ]


def parse_records(
    records: Iterable[Mapping[str, Any]],
    options: SourceOptions | None = None,
    *,
    textless: Container[int] = (),
) -> tuple[list[Document | None], list[str]]:
    """Documents from a caller's records, by the same rules as rows of a file.

    Gives one entry for each record, None where it is blank, and the ids of those blank ones.
    The records at the positions in `textless` bring their own vectors, and may have no text.
    """
    fields = DocumentFields(options or SourceOptions())
    documents: list[Document | None] = []
    blank_ids = []
    for position, record in enumerate(records):
        if not isinstance(record, Mapping):
            kind = type(record).__name__
            raise InputError(f"record {position} is a {kind}; pass a list of objects with an id and a text")
        try:
            id, text, title, metadata = fields.pick(dict(record), needs_text=position not in textless)
            metadata = decode_metadata(encode_row(id, text, title, metadata)[-1])
        except InputError as error:
            id_name = fields.id.find(record)
            known_id = f" (id {record[id_name]!r:.200})" if id_name else ""
            raise InputError(f"record {position}{known_id}: {error}") from None
        if is_blank(text, title) and position not in textless:
            documents.append(None)
            blank_ids.append(id)
        else:
            documents.append(Document(id, text, title, metadata))
    return documents, blank_ids
