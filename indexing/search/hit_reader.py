"""From chunks to hits. One kernel call gathers the text and fields of them all, which are decoded at once.

Where that would be much to copy, or one of them holds the separator, each document's fields are read once, and its
hits share the strings.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from ctypes import string_at
from functools import cache
from itertools import repeat
from typing import Any

import numpy as np

from lateshard.indexing.core.native import address_table, kernel, pointer, prefetch
from lateshard.indexing.search.hit import Hit
from lateshard.indexing.shards.reader import Shard
from lateshard.indexing.sources.document import decode_metadata, decode_text, encode_text
from lateshard.indexing.sources.jsontext import parse_json

_STRINGS = ("id", "title", "metadata")
_ARRAYS = (*_STRINGS, *(f"{name}_offsets" for name in _STRINGS), "text", "byte_spans", "spans", "owners")
_LOCATIONS = ("location", "location_offsets")
STRINGS, OFFSETS, TEXT, BYTE_SPANS, SPANS, OWNERS, LOCATIONS, LOCATION_OFFSETS, WIDTH = 0, 3, *range(6, 13)
FIELDS = 5
"""A hit's id, title, metadata, text and location."""
SEPARATOR = "\0"
NO_METADATA = len("{}")
GATHERED_BYTES = 4096
"""Hits are gathered while they average no more than this."""
SCANNED_BYTES = 1 << 20

Decoder = Callable[[bytes], Any] | None
"""Makes a hit's metadata from the stored JSON. With None, the metadata is not read."""


class HitReader:
    """Opens a shard's files when one of its chunks is first read. Threads may share it."""

    def __init__(self, shards: Sequence[Shard], chunk_base: np.ndarray) -> None:
        self._shards = shards
        self._chunk_base = chunk_base
        self._table = np.zeros((len(shards), WIDTH), np.int64)

    def open(self, numbers: Iterable[int]) -> np.ndarray:
        table = self._table.copy()  # Another thread's kernel may be reading the old one.
        for number in numbers:
            arrays = self._shards[number].part("keys") | self._shards[number].part("text")
            row = [*(arrays[name] for name in _ARRAYS), *(arrays.get(name, 0) for name in _LOCATIONS)]
            table[number] = address_table([row], WIDTH)
        self._table = table
        return table

    def read(
        self,
        chunks: np.ndarray,
        scores: Iterable[float],
        normalized: Iterable[float],
        decode: Decoder = decode_metadata,
    ) -> list[Hit]:
        content, spans = _gather(self._table, self._chunk_base, chunks, decode is not None)
        strings = decode_text(content.data).split(SEPARATOR)
        if len(strings) != FIELDS * len(chunks) + 1:
            return self._read_apart(chunks, scores, normalized, decode)
        metadata: list[Any] = [
            decode(encode_text(own)) if len(own) > NO_METADATA and decode else {}
            for own in strings[2::FIELDS]
        ]
        locations: list[Any] = [parse_json(own.encode()) if own else {} for own in strings[4::FIELDS]]
        ids, texts, titles, (starts, ends) = (
            strings[::FIELDS],
            strings[3::FIELDS],
            strings[1::FIELDS],
            spans.tolist(),
        )
        return [*map(Hit, ids, texts, starts, ends, titles, metadata, scores, normalized, locations)]

    def caption(self, chunk: int) -> str:
        shard, row = self._place(chunk)
        return shard.captions(range(row, row + 1))[0]

    def around(self, chunk: int, reach: int) -> memoryview:
        """Its document's text from so many chunks before it to so many after, as stored."""
        shard, row = self._place(chunk)
        text = shard.part("text")
        first, end = shard.part("keys")["chunk_offsets"][text["owners"][row] :][:2].tolist()
        spans = text["byte_spans"]
        return text["text"].data[
            spans[2 * max(row - reach, first)] : spans[2 * min(row + reach, end - 1) + 1]
        ]

    def _place(self, chunk: int) -> tuple[Shard, int]:
        number = int(self._chunk_base.searchsorted(chunk, "right")) - 1
        return self._shards[number], chunk - int(self._chunk_base[number])

    def sizes(self, chunks: np.ndarray, with_metadata: bool) -> np.ndarray:
        """The bytes of each chunk's id, title, text, location and metadata, none of which is read."""
        return self._find(chunks, with_metadata)[2]

    def scan(self, chunks: np.ndarray) -> Iterator[Hit]:
        """Hits with no scores or metadata, of which few are in memory at once."""
        batches = self.sizes(chunks, False).cumsum() // SCANNED_BYTES
        for batch in np.split(chunks, np.flatnonzero(np.diff(batches)) + 1):
            yield from self.read(batch, repeat(0), repeat(0), None)

    def _find(self, chunks: np.ndarray, with_metadata: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        found = _find(self._table, self._chunk_base, chunks, with_metadata)
        if len(found[0]) == len(chunks):
            return found
        table = self.open(set((self._chunk_base.searchsorted(chunks, "right") - 1).tolist()))
        return _find(table, self._chunk_base, chunks, with_metadata)

    def _read_apart(
        self, chunks: np.ndarray, scores: Iterable[float], normalized: Iterable[float], decode: Decoder
    ) -> list[Hit]:
        @cache
        def text_at(address: int, length: int) -> str:
            return decode_text(string_at(address, length))

        parsed: dict[int, Any] = {}

        def metadata_at(address: int, length: int) -> Any:
            if address in parsed:
                return _own_copy(parsed[address])
            return parsed.setdefault(address, decode(string_at(address, length))) if decode else {}

        sources, spans, _ = self._find(chunks, decode is not None)
        rows = zip(sources.tolist(), spans.T.tolist(), scores, normalized)  # noqa: B905
        return [
            Hit(
                text_at(*id),
                text_at(*text),
                start,
                end,
                text_at(*title),
                metadata_at(*fields),
                score,
                normal,
                parse_json(string_at(*location)) if location[1] else {},
            )
            for (id, title, fields, text, location), (start, end), score, normal in rows
        ]


def _own_copy(value: Any) -> Any:
    """New dicts and lists round the same strings and numbers, so that a change to one hit reaches no other."""
    if type(value) not in (dict, list):
        return value
    is_dict = type(value) is dict
    if {dict, list}.isdisjoint(map(type, value.values() if is_dict else value)):
        return value.copy()
    return {name: _own_copy(item) for name, item in value.items()} if is_dict else list(map(_own_copy, value))


@kernel
def _gather(
    table: np.ndarray, chunk_base: np.ndarray, chunks: np.ndarray, with_metadata: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Each chunk's fields in turn, as UTF-8, with a separator after each. Then the chunks' starts
    and their ends. There is no content if a shard is not open, or it is too much."""
    sources, spans, sizes = _find(table, chunk_base, chunks, with_metadata)
    size = sizes.sum()
    if size > GATHERED_BYTES * len(chunks):
        return np.empty(0, np.uint8), spans

    content = np.zeros(size + FIELDS * len(sizes), np.uint8)
    address = np.int64(content.ctypes.data)
    for at in range(len(sizes)):
        for field in range(FIELDS):
            source, target = pointer(sources[at, field, 0], np.uint8), pointer(address, np.uint8)
            for byte in range(sources[at, field, 1]):
                target[byte] = source[byte]
            address += sources[at, field, 1] + 1
    return content, spans


@kernel
def _find(
    table: np.ndarray, chunk_base: np.ndarray, chunks: np.ndarray, with_metadata: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each chunk: the address and length of each of its fields; a column with its start
    and end; and the sum of the lengths. The first and the last are empty if a chunk's shard is not open."""
    shards, spans = np.empty(len(chunks), np.int64), np.empty((2, len(chunks)), np.int64)
    sources, sizes = np.zeros((len(chunks), FIELDS, 2), np.int64), np.empty(len(chunks), np.int64)
    for at, chunk in enumerate(chunks):
        if not 0 <= chunk < chunk_base[-1]:
            raise IndexError("The snapshot has no such chunk")
        shards[at] = np.searchsorted(chunk_base, chunk, "right") - 1
        if not table[shards[at], OWNERS]:
            return sources[:0], spans, sizes[:0]

    # In short loops with no branches, the cache misses of all the chunks overlap.
    rows = np.empty(len(chunks), np.int64)
    for at, shard in enumerate(shards):
        chunk = chunks[at] - chunk_base[shard]
        span = pointer(table[shard, SPANS] + 8 * chunk, np.uint32)
        spans[0, at], spans[1, at] = span[0], span[1]
        rows[at] = pointer(table[shard, OWNERS], np.uint32)[chunk]
        sizes[at] = _locate(sources, at, 3, table[shard, TEXT], table[shard, BYTE_SPANS] + 16 * chunk)
        if table[shard, LOCATIONS]:
            sizes[at] += _locate(
                sources, at, 4, table[shard, LOCATIONS], table[shard, LOCATION_OFFSETS] + 8 * chunk
            )
    for at, shard in enumerate(shards):
        for field in range(3 if with_metadata else 2):
            strings, offsets = table[shard, STRINGS + field], table[shard, OFFSETS + field] + 8 * rows[at]
            sizes[at] += _locate(sources, at, field, strings, offsets)
    return sources, spans, sizes


@kernel
def _locate(sources: np.ndarray, at: int, field: int, strings: int, offsets: int) -> int:
    """Note a string's address and length, from the address of its two offsets. Gives the length."""
    ends = pointer(offsets, np.int64)
    sources[at, field, 0], sources[at, field, 1] = strings + ends[0], ends[1] - ends[0]
    prefetch(strings + ends[0])
    return ends[1] - ends[0]
