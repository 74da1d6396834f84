"""Documents as JSON Lines from which a build makes them again."""

import json
import re

import orjson
import pyarrow as pa

from lateshard.indexing.sources.document import OUTLINE_FIELD, decode_text

_SURROGATE = re.compile(rb"\xed[\xa0-\xbf]")


def as_json_lines(documents: pa.Table) -> bytes:
    columns = (documents[name].to_pylist() for name in ("id", "title", "text", "metadata", "outline"))
    more = b',"%s":' % OUTLINE_FIELD.encode()
    return b"".join(
        b'{"id":%s,"title":%s,"text":%s,"metadata":%s%s}\n'
        % (orjson.dumps(id), _quoted(title), _quoted(text), metadata, outline and more + outline)
        for id, title, text, metadata, outline in zip(*columns, strict=True)
    )


def _quoted(data: bytes) -> bytes:
    text = decode_text(data)
    return json.dumps(text).encode() if _SURROGATE.search(data) else orjson.dumps(text)
