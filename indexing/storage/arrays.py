"""Named NumPy arrays, and plain tables, as Arrow IPC files that are read in place."""

import json
import math
from pathlib import Path

import numpy as np
import pyarrow as pa

ALIGNMENT = 64
LAYOUT = b"lateshard.arrays"


def pack(arrays: dict[str, np.ndarray]) -> pa.Buffer:
    """One column of bytes holds every array, and the schema says where each starts.

    A column for each array would leave them aligned to 8 bytes only, and take longer to open.
    """
    layout = {}
    size = 0
    for name, array in arrays.items():
        if array.dtype.kind not in "biufc":
            raise TypeError(f"Array {name!r} has the type {array.dtype}, which is not numeric.")
        layout[name] = (array.dtype.str, array.shape, size)
        size += array.nbytes + -array.nbytes % ALIGNMENT

    # Arrow pads the file's header to 8 bytes. Trailing spaces in the layout take it to a multiple of 64.
    text, blank = json.dumps(layout), np.zeros(size, np.uint8)
    start = _content_start(_write(pa.BufferOutputStream(), blank[:ALIGNMENT], text).getvalue()) if size else 0
    text += " " * (-start % ALIGNMENT)

    # Zeros that are only read take no memory, so the arrays are copied just once, into their places in the file.
    file = pa.allocate_buffer(_write(pa.MockOutputStream(), blank, text).size())
    _write(pa.FixedSizeBufferWriter(file), blank, text)
    start = _content_start(file) if size else 0
    for name, (dtype, shape, offset) in layout.items():
        np.ndarray(shape, dtype, file, start + offset)[...] = arrays[name]
    return file


def unpack(source: Path | bytes | pa.Buffer) -> dict[str, np.ndarray]:
    """Read-only, 64-byte aligned views. They keep the memory map alive, but no file descriptor."""
    reader = pa.ipc.open_file(_buffer(source))
    content = reader.get_batch(0).column(0).to_numpy()
    layout = json.loads(reader.schema.metadata[LAYOUT])
    return {
        name: np.frombuffer(content, dtype, math.prod(shape), start).reshape(shape)
        for name, (dtype, shape, start) in layout.items()
    }


def bundle(parts: dict[str, dict[str, np.ndarray]]) -> dict[str, np.ndarray]:
    """Several sets of arrays as one, each array named `part/name`."""
    return {f"{part}/{name}": array for part, arrays in parts.items() for name, array in arrays.items()}


def unbundle(arrays: dict[str, np.ndarray]) -> dict[str, dict[str, np.ndarray]]:
    parts: dict[str, dict[str, np.ndarray]] = {}
    for key, array in arrays.items():
        part, _, name = key.partition("/")
        parts.setdefault(part, {})[name] = array
    return parts


def pack_table(table: pa.Table) -> pa.Buffer:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_file(sink, table.schema) as writer:
        writer.write_table(table)
    return sink.getvalue()


def unpack_table(source: Path | bytes | pa.Buffer) -> pa.Table:
    return pa.ipc.open_file(_buffer(source)).read_all()


def _write(sink: pa.NativeFile, content: np.ndarray, layout: str) -> pa.NativeFile:
    column = pa.Array.from_buffers(pa.uint8(), len(content), [None, pa.py_buffer(content)])
    batch = pa.RecordBatch.from_arrays([column], names=["bytes"], metadata={LAYOUT: layout})
    with pa.ipc.new_file(sink, batch.schema) as writer:
        writer.write_batch(batch)
    return sink


def _content_start(file: pa.Buffer) -> int:
    return pa.ipc.open_file(file).get_batch(0).column(0).buffers()[1].address - file.address


def _buffer(source: Path | bytes | pa.Buffer) -> pa.Buffer:
    if isinstance(source, Path):
        with pa.memory_map(bytes(source)) as file:
            return file.read_buffer()
    buffer = pa.py_buffer(source)
    if buffer.address % ALIGNMENT == 0:
        return buffer
    aligned = pa.allocate_buffer(buffer.size)
    np.frombuffer(aligned, np.uint8)[:] = np.frombuffer(buffer, np.uint8)
    return aligned
