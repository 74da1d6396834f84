"""Reading a shard. Each of its files is verified and mapped when first needed."""

from collections.abc import Callable
from functools import cached_property
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lateshard.indexing.chunking.chunker import Passage, preamble_of
from lateshard.indexing.core.ragged import Arrays, Ragged, offsets_of, spread
from lateshard.indexing.filters.format_1 import has_misread_values
from lateshard.indexing.filters.keys import filter_arrays
from lateshard.indexing.modes.maxsim import format_1
from lateshard.indexing.modes.maxsim.codebook import Codebook
from lateshard.indexing.modes.mode import ChunkRows, Mode
from lateshard.indexing.modes.registry import MODES
from lateshard.indexing.shards.rows import CHUNK_STRINGS, SCHEMA, Rows
from lateshard.indexing.sources.document import Document, decode_metadata, decode_text, from_table
from lateshard.indexing.storage.arrays import unbundle, unpack
from lateshard.indexing.storage.cache import Cache
from lateshard.indexing.storage.manifest import CodebookRef, Manifest, ShardRef

T = TypeVar("T")


def open_codebook(cache: Cache, ref: CodebookRef) -> Codebook:
    return Codebook(**format_1.completed(unpack(cache.open(ref.file)), ref))


class Shard:
    """The part that never changes, and so serves every version that holds it. It knows nothing of deletes."""

    def __init__(self, cache: Cache, ref: ShardRef, manifest: Manifest) -> None:
        self._cache = cache
        self.ref = ref
        self._codebooks = manifest.codebooks
        self.bits: int = manifest.settings.bits
        self.files = ref.files
        self.loaded: dict[str, Arrays] = {}
        self._derived: dict[str, Any] = {}

    def part(self, name: str) -> Arrays:
        if name not in self.loaded:
            # Kernels hold addresses, so threads that race here must end up with the same mapping.
            arrays = unpack(self._cache.open(self.files[name]))
            for part, own in (unbundle(arrays) if self.ref.bundled else {name: arrays}).items():
                self.loaded.setdefault(part, own)
        return self.loaded[name]

    def codebook(self) -> Codebook:
        return open_codebook(self._cache, self._codebooks[self.ref.codebook or ""])

    def derived(self, name: str, make: Callable[[], T]) -> T:
        return self._derived[name] if name in self._derived else self._derived.setdefault(name, make())

    @cached_property
    def ids(self) -> pa.Array:
        return _strings(self.part("keys"), "id", pa.large_string())

    def with_keys(self, low: int, high: int) -> np.ndarray:
        """The rows whose keys lie from `low` to `high`, both included."""
        keys = self.part("keys")
        first = keys["sorted_keys"].searchsorted(np.uint64(low))
        return keys["sorted_rows"][first : keys["sorted_keys"].searchsorted(np.uint64(high), "right")]

    def find(self, keys: np.ndarray, ids: pa.Array) -> tuple[np.ndarray, np.ndarray]:
        """Which of some ids, in order of their keys, are here: their positions, and their rows."""
        own = self.part("keys")["sorted_keys"]
        first, last = keys.searchsorted(own[0]), keys.searchsorted(own[-1], "right")
        starts = own.searchsorted(keys[first:last])
        counts = own.searchsorted(keys[first:last], "right") - starts
        if not counts.any():
            return starts[:0], starts[:0]
        positions = np.repeat(np.arange(first, last), counts)
        rows = self.part("keys")["sorted_rows"][spread(starts, counts)].astype(np.int64)
        same = np.asarray(pc.equal(self.ids.take(rows).view(pa.large_binary()), ids.take(positions)))
        return positions[same], rows[same]

    def table(self, rows: np.ndarray) -> pa.Table:
        keys = self.part("keys")
        columns = {name: keys[name][rows] for name in ("key", "digest", "origin", "stamp")}
        columns |= {name: self.strings(name, rows) for name in _TEXT_FIELDS}
        return pa.table({**columns, "id": self.ids.take(rows)}, schema=SCHEMA)

    def strings(self, name: str, rows: np.ndarray) -> pa.Array:
        """Those of some documents, or of some chunks, in the text part."""
        if name not in (text := self.part("text")):
            return pa.array([b""] * len(rows), pa.large_binary())
        return _strings(text, name, pa.large_binary()).take(rows)

    def document(self, row: int) -> Document:
        return from_table(self.table(np.array([row])))[0]

    def chunks_of(self, rows: np.ndarray) -> np.ndarray:
        return Ragged(self.part("keys")["chunk_offsets"], {}).positions(rows)

    @cached_property
    def filters(self) -> Arrays:
        if not has_misread_values(self.part("filters")):
            return self.part("filters")
        metadata = _strings(self.part("text"), "metadata", pa.large_binary())
        return filter_arrays([decode_metadata(each.as_py()) for each in metadata])

    def encoded(self, mode: Mode, chunks: np.ndarray) -> ChunkRows | None:
        """What a mode holds for some chunks."""
        return mode.load(self, chunks) if mode.name in self.files else None

    def rows(self, rows: np.ndarray) -> Rows:
        """Some documents, exactly as they were written."""
        spans, chunks = self.part("text")["spans"], self.chunks_of(rows)
        columns = {name: self.strings(name, chunks).to_numpy(zero_copy_only=False) for name in CHUNK_STRINGS}
        columns |= {"starts": spans[::2][chunks], "ends": spans[1::2][chunks]}
        offsets = offsets_of(np.diff(self.part("keys")["chunk_offsets"])[rows])
        encoded = {name: own for name, mode in MODES.items() if (own := self.encoded(mode, chunks))}
        return Rows(self.table(rows), Ragged(offsets, columns), encoded)

    def captions(self, chunks: range) -> list[str]:
        text = self.part("text")
        if "caption" not in text:
            return [""] * len(chunks)
        offsets = text["caption_offsets"][chunks.start : chunks.stop + 1].tolist()
        return [decode_text(text["caption"].data[start:stop]) for start, stop in pairwise(offsets)]

    def passages(self, row: int) -> list[Passage]:
        """What the models read for each of a document's chunks."""
        text, (first, end) = self.part("text"), self.part("keys")["chunk_offsets"][row : row + 2].tolist()
        title = decode_text(text["title"].data[slice(*text["title_offsets"][row : row + 2].tolist())])
        spans = text["byte_spans"][2 * first : 2 * end].reshape(-1, 2).tolist()
        return [
            Passage(preamble_of(title, caption), decode_text(text["text"].data[start:stop]))
            for caption, (start, stop) in zip(self.captions(range(first, end)), spans, strict=True)
        ]


_TEXT_FIELDS = ("title", "text", "metadata", "outline")


def _strings(arrays: Arrays, name: str, kind: pa.DataType) -> pa.Array:
    offsets = arrays[f"{name}_offsets"]
    return pa.Array.from_buffers(
        kind, len(offsets) - 1, [None, pa.py_buffer(offsets), pa.py_buffer(arrays[name])]
    )
