"""Writing rows as a shard's files. docs/format.md lists their arrays."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lateshard.indexing.corpus.document import decode_metadata
from lateshard.indexing.maxsim import codes
from lateshard.indexing.ragged import Arrays, offsets_of
from lateshard.indexing.search.filter_keys import filter_arrays
from lateshard.indexing.shards.rows import Rows, stamps
from lateshard.indexing.sparse.postings import invert
from lateshard.indexing.storage.arrays import pack
from lateshard.indexing.storage.manifest import ShardRef
from lateshard.indexing.storage.writes import Write

SHARD_VECTORS = 1 << 22
SHARD_CHUNKS = 1 << 16
"""Writers and compaction keep a shard to about these sizes."""


def write_shard(write: Write, rows: Rows, codebook: str | None, bits: int) -> ShardRef:
    documents, chunks = rows.documents, len(rows.bm25)
    parts = {
        "keys": _keys(rows, write.id),
        "text": _text(rows),
        "filters": filter_arrays([decode_metadata(value) for value in documents["metadata"].to_pylist()]),
        "bm25": invert(rows.bm25),
    }
    if rows.splade is not None:
        parts["splade"] = invert(rows.splade)
    maxsim: dict = {}
    if rows.codes is not None and rows.codes.offsets[-1]:
        parts["maxsim"] = codes.to_arrays(rows.codes)
        distortion = float(codes.errors(rows.codes, bits).mean())
        maxsim = {"codebook": codebook, "vectors": int(rows.codes.offsets[-1]), "distortion": distortion}

    name = write.unique_key("shard")
    files = write.store.each(lambda part: write.store.put(f"{name}.{part}", pack(parts[part])), [*parts])
    named = dict(zip(parts, files, strict=True))
    ends = tuple(parts["keys"]["sorted_keys"][[0, -1]].tolist())
    return ShardRef(name=name, files=named, documents=len(documents), chunks=chunks, key_range=ends, **maxsim)


def _strings(name: str, column: pa.ChunkedArray) -> Arrays:
    values = column.cast(pa.large_binary()).combine_chunks()
    offsets = offsets_of(pc.binary_length(values).to_numpy())
    first = np.frombuffer(values.buffers()[1], np.int64)[values.offset]
    data = np.frombuffer(values.buffers()[2] or b"", np.uint8)[first : first + offsets[-1]]
    return {name: data, f"{name}_offsets": offsets}


def _keys(rows: Rows, write_id: str) -> Arrays:
    keys = rows.documents["key"].to_numpy()
    order = np.argsort(keys, kind="stable")
    vector_offsets = rows.codes.offsets if rows.codes is not None else np.zeros(len(rows.bm25) + 1, np.int64)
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
    owners = np.repeat(np.arange(len(rows.spans), dtype=np.uint32), rows.spans.lengths)
    spans = np.stack([rows.spans["starts"], rows.spans["ends"]], axis=1).astype(np.uint32)

    # Byte positions too, so that reading a chunk decodes none of the rest of its document.
    text, offsets = arrays["text"], arrays["text_offsets"]
    in_bytes = spans + offsets[owners, None]
    continuations = np.searchsorted(np.flatnonzero(text >> 6 == 2), offsets)
    for row in np.flatnonzero(np.diff(continuations)):
        (first, last), chunks = offsets[row : row + 2], slice(*rows.spans.offsets[row : row + 2])
        starts = np.append(np.flatnonzero(text[first:last] >> 6 != 2), last - first)
        in_bytes[chunks] = first + starts[spans[chunks]]
    return {**arrays, "owners": owners, "spans": spans.ravel(), "byte_spans": in_bytes.ravel()}
