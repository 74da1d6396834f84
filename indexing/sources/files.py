"""One source file: its format, its bytes and its lines."""

import bz2
import gzip
import io
import lzma
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import IO, Any

import fsspec
import pyarrow as pa
from fsspec.utils import read_block

from lateshard.indexing.core.errors import InputError, LateshardError
from lateshard.indexing.core.settings import OPTIONAL_FORMATS
from lateshard.indexing.formats.syntaxes import SYNTAXES

DATA_FORMATS = {
    **dict.fromkeys(("jsonl", "ndjson", "jsonlines"), "jsonl"),
    **dict.fromkeys(("parquet", "pq"), "parquet"),
    **dict.fromkeys(("xlsx", "xlsm"), "xlsx"),
    **{suffix: suffix for suffix in ("json", "csv", "tsv")},
}
"""By suffix, those whose files hold rows."""
EXTRACTED_FORMATS = {
    **dict.fromkeys(("html", "htm", "xhtml"), "html"),
    **{suffix: suffix for suffix in ("pdf", "docx", "pptx")},
}
FORMATS = {
    **DATA_FORMATS,
    **EXTRACTED_FORMATS,
    **{suffix: "code" if syntax == "code" else "text" for suffix, syntax in SYNTAXES.items()},
}
MAX_FILE_BYTES = {"html": 64 << 20, "code": 32 << 20} | dict.fromkeys(
    ("pdf", "docx", "pptx", "xlsx"), 256 << 20
)
DECOMPRESSORS: dict[str, Callable[[Any], Any]] = {
    "gz": gzip.open,
    "gzip": gzip.open,
    "bz2": bz2.open,
    "xz": lzma.open,
    # Arrow's reader notices a file that was cut short; the zstandard package's does not.
    "zst": lambda raw: io.BufferedReader(pa.CompressedInputStream(raw, "zstd")),
}
MAX_ROW_CHARACTERS = 200 << 20
"""Room for the largest document, though JSON may spend six characters on each of its bytes."""

Row = tuple[int | str, dict[str, Any] | InputError]
"""Where a row is (a line number, or words such as "row 7"), and its fields or what is wrong with it."""


class UnreachableFile(InputError):
    """A file cannot be listed, fetched or unpacked."""


@dataclass(frozen=True)
class SourceFile:
    url: str
    """An absolute path or a URL."""
    name: str
    """Its path within the source's folder, or else its own name."""
    size: int = 0
    stamp: str = field(default="", compare=False)
    """What its listing says of it that changes with its bytes, such as an ETag. Empty if there is no such thing."""
    is_found: bool = field(default=False, compare=False)
    """Whether a folder or a glob gave it."""

    @property
    def compression(self) -> str | None:
        suffix = self.name.rpartition(".")[2].lower()
        # `data.parquet.gzip` is Parquet that is compressed inside.
        return suffix if suffix in DECOMPRESSORS and self.format != "parquet" else None

    @property
    def suffix(self) -> str:
        """The suffix that names the format: `jsonl` for `corpus.JSONL.gz`."""
        suffixes = self.name.rpartition("/")[2].lower().split(".")[1:]
        if suffixes and suffixes[-1] in DECOMPRESSORS:
            suffixes.pop()
        return suffixes[-1] if suffixes else ""

    @cached_property
    def format(self) -> str | None:
        return FORMATS.get(self.suffix)

    @property
    def is_table(self) -> bool:
        """Whether its cells get their types from their columns."""
        return self.format in ("csv", "tsv", "xlsx")

    @property
    def is_extracted(self) -> bool:
        return self.format in EXTRACTED_FORMATS.values()

    @property
    def is_document(self) -> bool:
        """Whether it is one, whose id is its name."""
        return self.format in ("text", "code") or self.is_extracted

    @property
    def is_optional(self) -> bool:
        return self.format in OPTIONAL_FORMATS

    @property
    def is_http(self) -> bool:
        return self.url.startswith(("http://", "https://"))

    def at(self, place: int | str) -> str:
        """A row's position, for a message."""
        words = f"line {place}" if isinstance(place, int) else place
        return f"{without_secrets(self.url)}, {words}" if words else without_secrets(self.url)


def without_secrets(text: str) -> str:
    """Hide the password or token, and the query of any URL in a message."""
    text = re.sub(r"://[^\s/@]*:[^\s/]*@", "://", text)
    # Only for the web: Azure's URLs put a container's name there.
    text = re.sub(r"(https?://)[^\s/?]*@", r"\1", text)
    return re.sub(r"(https?://[^\s?]*)\?\S+", r"\1", text)


def locate(url: str) -> tuple[fsspec.AbstractFileSystem, str]:
    if "://" not in url:
        return fsspec.filesystem("file"), os.path.abspath(os.path.expanduser(url))
    return fsspec.url_to_fs(url, use_listings_cache=False)


@contextmanager
def reading(url: str) -> Iterator[None]:
    """Report any failure to list, fetch or unpack `url` as an `InputError`."""
    try:
        yield
    except (LateshardError, MemoryError):
        raise
    except FileNotFoundError as error:
        raise UnreachableFile(
            f"{without_secrets(error.filename or url)} does not exist; check the path"
        ) from None
    except UnicodeError as error:
        raise InputError(without_secrets(f"{url}: {error}; name its encoding with --encoding")) from None
    except Exception as error:  # Each driver and decompressor has an exception tree of its own.
        cause = str(error).rstrip(".") or type(error).__name__
        remedy = "Check that it is whole, readable, and in the format that its name says"
        raise UnreachableFile(without_secrets(f"Cannot read {url} ({cause}). {remedy}")) from None


@contextmanager
def open_raw(file: SourceFile, *, in_spans: bool = False) -> Iterator[IO[bytes]]:
    """Spans of a file fit together only while it stays as it was listed."""
    with reading(file.url):
        filesystem, path = locate(file.url)
        # Not every web server takes range requests, so stream where the format allows it.
        streamed = {"block_size": 0} if file.is_http and file.format != "parquet" else {}
        with filesystem.open(path, "rb", **streamed) as raw:
            if in_spans and raw.seek(0, os.SEEK_END) != file.size:
                raise InputError(f"{file.at('')} changed while it was being read; run again")
            yield raw


def require_small(file: SourceFile, size: int) -> None:
    if size > (limit := MAX_FILE_BYTES[file.format or ""]):
        raise InputError(f"it is over the limit of {limit >> 20} MiB; split it")


def read_bytes(file: SourceFile) -> bytes:
    """For a format whose library takes a file whole."""
    require_small(file, file.size)
    blocks, size = [], 0
    with open_raw(file) as raw:
        stream = DECOMPRESSORS[file.compression](raw) if file.compression else raw
        while block := stream.read(16 << 20):
            blocks.append(block)
            require_small(file, size := size + len(block))
    return b"".join(blocks)


@contextmanager
def open_text(file: SourceFile, encoding: str | None, span: range | None = None) -> Iterator[IO[str]]:
    """The file's text, or that of the whole lines in a range of its bytes.

    Bytes that do not decode become surrogates, so that `utf8` can report them with their row.
    """
    with open_raw(file, in_spans=span is not None) as raw:
        stream = DECOMPRESSORS[file.compression](raw) if file.compression else raw
        if span is not None:
            stream = io.BytesIO(read_block(raw, span.start, len(span), b"\n"))
        with io.TextIOWrapper(stream, encoding or "utf-8", "surrogateescape", newline="") as text:
            yield text


def read_lines(text: IO[str], file: SourceFile) -> Iterator[tuple[int, str]]:
    """Numbered lines with their endings, and without the byte-order marks that joined files leave."""
    for number, line in enumerate(iter(partial(text.readline, MAX_ROW_CHARACTERS), ""), 1):
        if len(line) == MAX_ROW_CHARACTERS:
            raise too_long(file)
        yield number, line.removeprefix("\ufeff")


def too_long(file: SourceFile) -> InputError:
    limit = f"{MAX_ROW_CHARACTERS:,} characters"
    return InputError(f"{file.at('')} has a row of over {limit}; save it as JSON Lines, one document a line")


def utf8(text: str, encoding: str | None) -> bytes:
    """Text from `open_text` as UTF-8, if all of it could be decoded."""
    try:
        return text.encode()
    except UnicodeEncodeError as error:
        byte = ord(text[error.start]) & 0xFF
        raise InputError(
            f"the byte {byte:#04x} is not valid {encoding or 'UTF-8'}; "
            "name the file's encoding with --encoding, such as cp1252, shift_jis or utf-16"
        ) from None
