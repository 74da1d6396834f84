"""Finds the filter keys of format 1 that were made from a misreading of their values."""

import pyarrow as pa
import pyarrow.compute as pc

from lateshard.indexing.core.ragged import Arrays
from lateshard.indexing.filters.keys import ORDERED_BYTES, Kind, date_bytes, meanings

_DATE_LIKE = (
    r"(?i)\pN[^\pN\p{Latin}]+\pN\pN?[^\pN]|\d{8}t|\pL{3}[-/., a-z]{1,5}\d{4}"
    "|jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
)
"""Every date has this in it, and few other values do."""
_ISO = r"^\d{4}-\d\d-\d\d(T[\d:.]{8,}(Z|[-+]\d\d:\d\d)?)?$"


def has_misread_values(filters: Arrays) -> bool:
    """Whether a shard's filter keys have to be made again from its metadata."""
    if "edition" in filters:
        return False
    if (filters["tags"] & 7 == Kind.AMBIGUOUS).any():
        return True
    offsets = filters["key_offsets"]
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(filters["keys"])]
    keys = pa.Array.from_buffers(pa.large_binary(), len(offsets) - 1, buffers)
    is_string = filters["keys"][offsets[:-1] + 7] & 7 == Kind.STRING
    texts = pc.binary_slice(keys.filter(is_string), 8, 8 + ORDERED_BYTES).view(pa.large_string())
    # The dates that format 1 did read are kept as ISO text.
    texts = texts.filter(pc.invert(pc.match_substring_regex(texts, _ISO)))
    texts = texts.filter(pc.match_substring_regex(texts, _DATE_LIKE)).view(pa.large_binary())
    spelled = (text.decode(errors="replace") for text in texts.to_pylist())
    return any(isinstance(each, str) for text in spelled if not date_bytes(text) for each in meanings(text))
