"""Writing rows as a shard's files. docs/internals/format.md lists their arrays."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lateshard.indexing.core.ragged import Arrays, offsets_of
from lateshard.indexing.filters.keys import filter_arrays
from lateshard.indexing.modes.registry import MODES
from lateshard.indexing.shards.rows import CHUNK_STRINGS, Rows, stamps
from lateshard.indexing.sources.document import decode_metadata
from lateshard.indexing.storage.arrays import bundle, pack
from lateshard.indexing.storage.manifest import FORMAT, ShardRef
from lateshard.indexing.storage.store import Store
from lateshard.indexing.storage.writes import Write

BUNDLE_BYTES = 240 << 10
"""A shard up to this size is one file. A larger one has a file for each part, so that a reader can skip some."""


def write_shard(write: Write, rows: Rows, codebook: str | None, bits: int) -> ShardRef:
    documents = rows.documents
    modes = [MODES[name].store(own, codebook, bits) for name, own in rows.encoded.items()]
    no_vectors = np.zeros(rows.chunks + 1, np.int64)
    vector_offsets = sum(
        (each.vector_offsets for each in modes if each.vector_offsets is not None), no_vectors
    )
    parts = {
        "keys": _keys(rows, vector_offsets, write.id),
        "text": _text(rows),
        "filters": filter_arrays(_Decoded(documents["metadata"])),
        **{part: arrays for each in modes for part, arrays in each.parts.items()},
    }
    facts = {fact: value for each in modes for fact, value in each.facts.items()}

    name = write.unique_key("shard")
    ends = tuple(parts["keys"]["sorted_keys"][[0, -1]].tolist())
    stored = _put(write.store, name, parts)
    return ShardRef(
        name=name,
        format=FORMAT,
        documents=len(documents),
        chunks=rows.chunks,
        key_range=ends,
        **stored,
        **facts,
    )


def _put(store: Store, name: str, parts: dict[str, Arrays]) -> dict:
    """Writes the parts, and gives the fields of a `ShardRef` that say where they are."""
    sizes = {part: sum(array.nbytes for array in arrays.values()) for part, arrays in parts.items()}
    if sum(sizes.values()) <= BUNDLE_BYTES:
        return {"files": dict.fromkeys(parts, store.put(name, pack(bundle(parts)))), "bundled": sizes}
    files = store.each(lambda part: store.put(f"{name}.{part}", pack(parts[part])), [*parts])
    return {"files": dict(zip(parts, files, strict=True))}


class _Decoded(Sequence[dict[str, Any]]):
    """Each document's metadata, decoded when it is asked for. As objects it can be twenty times larger."""

    def __init__(self, column: pa.ChunkedArray) -> None:
        self._column = column

    def __len__(self) -> int:
        return len(self._column)

    def __getitem__(self, row: Any) -> Any:
        return decode_metadata(self._column[row].as_py())


def _strings(name: str, column: pa.ChunkedArray) -> Arrays:
    values = column.cast(pa.large_binary()).combine_chunks()
    offsets = offsets_of(pc.binary_length(values).to_numpy())
    first = np.frombuffer(values.buffers()[1], np.int64)[values.offset]
    data = np.frombuffer(values.buffers()[2] or b"", np.uint8)[first : first + offsets[-1]]
    return {name: data, f"{name}_offsets": offsets}


def _keys(rows: Rows, vector_offsets: np.ndarray, write_id: str) -> Arrays:
    keys = rows.documents["key"].to_numpy()
    order = np.argsort(keys, kind="stable")
    return {
        **_strings("id", rows.documents["id"]),
        "key": keys,
        "digest": rows.documents["digest"].to_numpy(),
        "origin": rows.documents["origin"].to_numpy(),
        "stamp": stamps(rows.documents, write_id),
        "sorted_keys": keys[order],
        "sorted_rows": order.astype(np.uint32),
        "chunk_offsets": rows.spans.offsets,
        "vector_counts": np.diff(vector_offsets[rows.spans.offsets]).astype(np.uint32),
    }


def _text(rows: Rows) -> Arrays:
    arrays: Arrays = {}
    for name in ("title", "text", "metadata"):
        arrays |= _strings(name, rows.documents[name])
    sparse = {
        name: pa.chunked_array([pa.array(rows.spans[name], pa.large_binary())])
        for name in CHUNK_STRINGS
        if any(rows.spans[name])
    }
    for name, column in (sparse | {"outline": rows.documents["outline"]}).items():
        if len((strings := _strings(name, column))[name]):
            arrays |= strings
    owners = np.repeat(np.arange(len(rows.spans), dtype=np.uint32), rows.spans.lengths)
    spans = np.stack([rows.spans["starts"], rows.spans["ends"]], axis=1).astype(np.uint32)

    # Byte positions too, so that reading a chunk decodes none of the rest of its document.
    text, offsets = arrays["text"], arrays["text_offsets"]
    in_bytes = spans + offsets[owners, None]
    # A view skips Arrow's check of the UTF-8, which lone surrogates would fail.
    characters = pa.Array.from_buffers(
        pa.large_string(), len(offsets) - 1, [None, *map(pa.py_buffer, (offsets, text))]
    )
    for row in np.flatnonzero(pc.utf8_length(characters).to_numpy() != np.diff(offsets)):
        (first, last), chunks = offsets[row : row + 2], slice(*rows.spans.offsets[row : row + 2])
        starts = np.append(np.flatnonzero(text[first:last] >> 6 != 2), last - first)
        in_bytes[chunks] = first + starts[spans[chunks]]
    return {**arrays, "owners": owners, "spans": spans.ravel(), "byte_spans": in_bytes.ravel()}
