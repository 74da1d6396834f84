"""A page, a PDF or an Office file as one document, and how a sync knows that it need not be extracted again."""

from collections.abc import Sequence
from importlib import import_module
from typing import NamedTuple, Protocol

import pyarrow as pa
from xxhash import xxh3_64_intdigest

from lateshard.indexing.core.errors import InputError, LateshardError
from lateshard.indexing.core.settings import SourceOptions
from lateshard.indexing.formats.composing import Extracted
from lateshard.indexing.sources.files import SourceFile

EDITION = 1
"""Of the readers. Raise it when they would give another text, and the next sync extracts every file again."""

_MODULES = {"html": "html", "pdf": "pdf", "docx": "word", "pptx": "slides"}


class Extraction(NamedTuple):
    """That a file gave a document."""

    key: int
    digest: int
    stamp: int = 0
    """A hash of what the file's listing said of it, or 0 if that would not show a change."""
    content: int = 0
    """A hash of its bytes."""


class Indexed(Protocol):
    """What an index holds of a source's files."""

    def find(self, ids: Sequence[str]) -> dict[str, Extraction]:
        """For each that has a document. It has the two hashes if the document is known to be from such a file."""

    def complete(self, table: pa.Table) -> pa.Table:
        """With the stored documents in place of their `held_row`s."""


def fingerprint(data: bytes, options: SourceOptions) -> int:
    """It also covers all else that decides what a file gives."""
    seed = xxh3_64_intdigest(ascii((EDITION, options.encoding, options.field)).encode())
    return xxh3_64_intdigest(data, seed) if data else 0


def extract(file: SourceFile, data: bytes, encoding: str | None) -> Extracted:
    """Each library is imported by the first file that needs it."""
    read = getattr(
        import_module(f"lateshard.indexing.formats.{_MODULES[file.format or '']}"), f"read_{file.format}"
    )
    try:
        return read(data, encoding) if file.format == "html" else read(data)
    except (LateshardError, MemoryError):
        raise
    except Exception as error:  # Each library has an exception tree of its own.
        cause = str(error).rstrip(".")[:200] or type(error).__name__
        raise InputError(f"it is damaged, or not in the format that its name says ({cause})") from None
