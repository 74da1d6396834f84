"""From chunks to hits. One kernel call gathers the text and fields of them all, which are decoded at once."""

from collections.abc import Iterable, Sequence

import numpy as np

from lateshard.indexing.corpus.document import decode_metadata, decode_text, encode_text
from lateshard.indexing.native import address_table, kernel, pointer, prefetch
from lateshard.indexing.search.hit import Hit
from lateshard.indexing.shards.reader import Shard

_STRINGS = ("id", "title", "metadata")
_ARRAYS = (*_STRINGS, *(f"{name}_offsets" for name in _STRINGS), "text", "byte_spans", "spans", "owners")
STRINGS, OFFSETS, TEXT, BYTE_SPANS, SPANS, OWNERS, WIDTH = 0, 3, 6, 7, 8, 9, 10
NO_METADATA = len("{}")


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
            table[number] = address_table([[arrays[name] for name in _ARRAYS]], WIDTH)
        self._table = table
        return table

    def read(self, chunks: np.ndarray, scores: Iterable[float], normalized: Iterable[float]) -> list[Hit]:
        content, places = _gather(self._table, self._chunk_base, chunks)
        if len(places) < len(chunks):
            table = self.open(set((self._chunk_base.searchsorted(chunks, "right") - 1).tolist()))
            content, places = _gather(table, self._chunk_base, chunks)
        whole, hits, first = decode_text(content.data), [], 0
        for (id, title, fields, text, start, end), score, normal in zip(places.tolist(), scores, normalized):  # noqa: B905
            metadata = (
                decode_metadata(encode_text(whole[title:fields])) if fields - title > NO_METADATA else {}
            )
            hits.append(
                Hit(whole[first:id], whole[fields:text], start, end, whole[id:title], metadata, score, normal)
            )
            first = text
        return hits


@kernel
def _gather(table: np.ndarray, chunk_base: np.ndarray, chunks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each chunk's id, title, metadata and text in turn, as UTF-8. And a row for each chunk: where those four
    end, in code points, and its own start and end. There are no rows if a chunk's shard is not open."""
    shards, places = np.empty(len(chunks), np.int64), np.empty((len(chunks), 6), np.int64)
    for at, chunk in enumerate(chunks):
        if not 0 <= chunk < chunk_base[-1]:
            raise IndexError("The snapshot has no such chunk")
        shards[at] = np.searchsorted(chunk_base, chunk, "right") - 1
        if not table[shards[at], OWNERS]:
            return np.empty(0, np.uint8), places[:0]

    # In short loops with no branches, the cache misses of all the chunks overlap.
    sources, rows, size = np.empty((len(chunks), 4, 2), np.int64), np.empty(len(chunks), np.int64), 0
    for at, shard in enumerate(shards):
        chunk = chunks[at] - chunk_base[shard]
        span = pointer(table[shard, SPANS] + 8 * chunk, np.uint32)
        places[at, 4], places[at, 5] = span[0], span[1]
        rows[at] = pointer(table[shard, OWNERS], np.uint32)[chunk]
        size += _locate(sources, at, 3, table[shard, TEXT], table[shard, BYTE_SPANS] + 16 * chunk)
    for at, shard in enumerate(shards):
        for field in range(3):
            size += _locate(
                sources,
                at,
                field,
                table[shard, STRINGS + field],
                table[shard, OFFSETS + field] + 8 * rows[at],
            )

    content = np.empty(size, np.uint8)
    address, points = np.int64(content.ctypes.data), 0
    for at in range(len(chunks)):
        for field in range(4):
            source, target = pointer(sources[at, field, 0], np.uint8), pointer(address, np.uint8)
            for byte in range(sources[at, field, 1]):
                target[byte] = source[byte]
                points += source[byte] >> 6 != 2  # Every code point has one byte that is no continuation.
            address, places[at, field] = address + sources[at, field, 1], points
    return content, places


@kernel
def _locate(sources: np.ndarray, at: int, field: int, strings: int, offsets: int) -> int:
    """Note a string's address and length, from the address of its two offsets. Gives the length."""
    ends = pointer(offsets, np.int64)
    sources[at, field, 0], sources[at, field, 1] = strings + ends[0], ends[1] - ends[0]
    prefetch(strings + ends[0])
    return ends[1] - ends[0]
