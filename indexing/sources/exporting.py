"""Documents as JSON Lines from which a build makes them again."""

import json
import os
import re
from contextlib import AbstractContextManager, nullcontext
from typing import IO

import fsspec
import orjson
import pyarrow as pa

from lateshard.indexing.sources.document import OUTLINE_FIELD, decode_text

_SURROGATE = re.compile(rb"\xed[\xa0-\xbf]")


Destination = str | os.PathLike[str] | IO[bytes]


def opened(to: Destination) -> AbstractContextManager[IO[bytes]]:
    """A path's or URL's suffix may ask for compression. A caller's own file stays open."""
    return (
        fsspec.open(os.fspath(to), "wb", compression="infer")
        if isinstance(to, str | os.PathLike)
        else nullcontext(to)
    )


def as_json_lines(documents: pa.Table, with_outlines: bool = True) -> bytes:
    columns = [documents[name].to_pylist() for name in ("id", "title", "text", "metadata")]
    columns.append(documents["outline"].to_pylist() if with_outlines else [b""] * len(documents))
    more = b',"%s":' % OUTLINE_FIELD.encode()
    return b"".join(
        b'{"id":%s,"title":%s,"text":%s,"metadata":%s%s}\n'
        % (orjson.dumps(id), _quoted(title), _quoted(text), metadata, outline and more + outline)
        for id, title, text, metadata, outline in zip(*columns, strict=True)
    )


def _quoted(data: bytes) -> bytes:
    text = decode_text(data)
    return json.dumps(text).encode() if _SURROGATE.search(data) else orjson.dumps(text)
