"""A spill: one file of staged rows, from which each bucket is read alone.

It holds some neighbouring buckets, and starts with a directory of (start, stop, checksum) for each, as 64-bit
integers. Each bucket's rows follow as a compressed Arrow stream. So the driver need hold no offsets.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from xxhash import xxh3_64_intdigest

from lateshard.indexing.core.errors import StoreError
from lateshard.indexing.sources.document import SCHEMA, concat
from lateshard.indexing.storage.store import Store

_ENTRY_BYTES = 24


class Spill(NamedTuple):
    key: str
    size: int
    """Its rows' bytes, uncompressed."""
    buckets: int
    """How many buckets it holds. The first one's number is a multiple of this."""


def bucket_range(bucket: int, buckets: int) -> tuple[int, int]:
    """The bucket's lowest and highest key. Both are in it, so both fit 64 bits."""
    width = 2**64 // buckets
    return bucket * width, (bucket + 1) * width - 1


def write_spill(store: Store, key: str, table: pa.Table, held: range, buckets: int) -> Spill:
    """The rows lie in the `held` ones of so many buckets. Rows with one key keep their order."""
    keys = table["key"].to_numpy()
    order = np.argsort(keys, kind="stable")
    lowest = np.array([bucket_range(bucket, buckets)[0] for bucket in held], np.uint64)
    groups = np.split(order, np.searchsorted(keys[order], lowest[1:]))

    table = table.combine_chunks()
    streams = [_pack(table.take(rows)) if len(rows) else b"" for rows in groups]
    sizes = np.array([len(stream) for stream in streams], np.uint64)
    stops = len(held) * _ENTRY_BYTES + np.cumsum(sizes)
    checksums = np.array([xxh3_64_intdigest(stream) for stream in streams], np.uint64)
    directory = np.column_stack([stops - sizes, stops, checksums]).astype("<u8")
    store.write(key, b"".join([directory.tobytes(), *streams]))
    return Spill(key, table.nbytes, len(held))


def read_spills(store: Store, spills: Sequence[Spill], bucket: int) -> pa.Table:
    tables = store.each(lambda spill: _read_bucket(store, spill, bucket % spill.buckets), spills)
    return concat([SCHEMA.empty_table(), *tables]).combine_chunks()


def _read_bucket(store: Store, spill: Spill, place: int) -> pa.Table:
    key = spill.key
    # A lone bucket takes one request for the whole file.
    whole = store.read(key) if spill.buckets == 1 else None

    def read(start: int, stop: int) -> bytes:
        return store.read_range(key, start, stop) if whole is None else whole[start:stop]

    entry = read(place * _ENTRY_BYTES, (place + 1) * _ENTRY_BYTES)
    if len(entry) == _ENTRY_BYTES:
        start, stop, checksum = np.frombuffer(entry, "<u8").tolist()
        stream = read(start, stop)
        if xxh3_64_intdigest(stream) == checksum:
            options = pa.ipc.IpcReadOptions(use_threads=False)
            return pa.ipc.open_stream(stream, options=options).read_all() if stream else SCHEMA.empty_table()
    raise StoreError(f"The staged rows in {store.path(key)} are damaged. Run the operation again.")


def _pack(table: pa.Table) -> pa.Buffer:
    sink = pa.BufferOutputStream()
    options = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
    with pa.ipc.new_stream(sink, table.schema, options=options) as writer:
        writer.write_table(table)
    return sink.getvalue()
