"""A document, and the Arrow table in which documents travel between stages."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
from xxhash import xxh3_64_intdigest

from lateshard.indexing.core.errors import InputError
from lateshard.indexing.sources.jsontext import canonical_json, parse_json
from lateshard.indexing.sources.own import Own, pack_own, with_own

MAX_ID_BYTES = 2048
MAX_DOCUMENT_BYTES = 32 << 20
"""Title, text and metadata together, in UTF-8."""
OUTLINE_FIELD = "lateshard_outline"
"""Where a row of an export has its outline."""

SCHEMA = pa.schema(
    [
        ("key", pa.uint64()),
        ("id", pa.string()),
        ("digest", pa.uint64()),
        # Binary, because Arrow's strings cannot hold a lone surrogate.
        ("title", pa.large_binary()),
        ("text", pa.large_binary()),
        ("metadata", pa.large_binary()),
        # Empty where it follows from the id and the text.
        ("outline", pa.large_binary()),
    ]
)

_SURROGATE = re.compile("[\ud800-\udfff]")

EncodedRow = tuple[int, bytes, int, bytes, bytes, bytes, bytes, Own | None]
"""One document, in the order of `SCHEMA`, and the vectors that it brings."""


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


def digest_of(title: bytes, text: bytes, metadata: bytes, outline: bytes) -> int:
    # UTF-8 never holds the byte FF, so text cannot move between the parts unnoticed.
    digest = xxh3_64_intdigest(b"\xff".join((title, text, metadata)))
    return xxh3_64_intdigest(outline, digest) if outline else digest


def encode_row(
    id: str, text: str, title: str, metadata: dict[str, Any], own: Own | None = None, outline: bytes = b""
) -> EncodedRow:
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
    digest = digest_of(title_bytes, text_bytes, metadata_bytes, outline)
    digest = own.digest(digest) if own else digest
    return (
        xxh3_64_intdigest(id_bytes),
        id_bytes,
        digest,
        title_bytes,
        text_bytes,
        metadata_bytes,
        outline,
        own,
    )


def held_row(id: str, digest: int) -> EncodedRow:
    """Stands for a document that the index has. Any other row's metadata is at least `{}`."""
    return id_key(id), id.encode(), digest, b"", b"", b"", b"", None


def are_held(table: pa.Table) -> np.ndarray:
    import pyarrow.compute as pc

    return pc.binary_length(table["metadata"]).to_numpy() == 0


def table_of_rows(rows: Sequence[EncodedRow], pack: Callable[[Own], bytes] = pack_own) -> pa.Table:
    columns = [pa.array([row[at] for row in rows], type) for at, type in enumerate(SCHEMA.types)]
    return with_own(pa.Table.from_arrays(columns, schema=SCHEMA), [row[-1] for row in rows], pack)


def concat(tables: Sequence[pa.Table]) -> pa.Table:
    """Some may lack the columns of `own.with_own`."""
    return pa.concat_tables(tables, promote_options="default")


def from_table(table: pa.Table) -> list[Document]:
    columns = (table[name].to_pylist() for name in ("id", "text", "title", "metadata"))
    return [
        Document(id, decode_text(text), decode_text(title), decode_metadata(metadata))
        for id, text, title, metadata in zip(*columns, strict=True)
    ]
