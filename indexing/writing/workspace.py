"""Where a job keeps what passes between its stages, and what is left of that when the job ends."""

import logging
from typing import Any

import pyarrow as pa

from lateshard.indexing.core.ragged import Ragged
from lateshard.indexing.sources.own import Own, pack_own, unpack_own
from lateshard.indexing.storage.arrays import pack, pack_table, unpack, unpack_table
from lateshard.indexing.storage.manifest import FileRef
from lateshard.indexing.storage.writes import Write

logger = logging.getLogger("lateshard.writing")

READING = "write.reads-source"
"""A file in the folder of each running build or sync."""
SCRATCH = "scratch"
"""Files that only the running job needs."""
SAMPLES = "samples"
"""Uncompressed vectors. Like the receipts, they outlast a failure, for the next run."""
RECEIPTS = "receipts"


class Workspace:
    """The folder of the job's write, which every worker can reach."""

    def __init__(self, write: Write) -> None:
        self.write = write
        self.offered = False
        """Whether a commit was tried. Its outcome may be unknown, so its files must stay."""
        self._finished = False

    def put_table(self, table: pa.Table) -> FileRef:
        return self.write.store.put(self.write.unique_key("piece", SCRATCH), pack_table(table))

    def table(self, file: FileRef) -> pa.Table:
        return unpack_table(self.write.store.get(file))

    def put_sample(self, rows: Ragged, folder: str = SAMPLES) -> FileRef:
        packed = pack({"offsets": rows.offsets, **rows.columns})
        return self.write.store.put(self.write.unique_key("sample", folder), packed)

    def sample(self, file: FileRef) -> Ragged:
        arrays = unpack(self.write.store.get(file))
        return Ragged(arrays.pop("offsets"), arrays)

    def pack_own(self, own: Own) -> bytes:
        """What a table of documents carries for a document's vectors."""
        return pack_own(own)

    def unpack_own(self, cell: bytes) -> Own:
        return unpack_own(cell)

    def finish(self) -> None:
        self._finished = True
        self._clean(SCRATCH, SAMPLES, RECEIPTS)

    def abandon(self) -> None:
        """Keeps what another run can take over."""
        if not self._finished:
            self._clean(SCRATCH)

    def _clean(self, *folders: str) -> None:
        write, store = self.write, self.write.store
        try:
            keys = [entry.key for entry in store.list(write.folder)]
            # Another run may have published a file that a receipt names. Only GC can tell.
            if self.offered or any(key.startswith(write.key(f"{RECEIPTS}/")) for key in keys):
                spare = (write.key(READING), *(write.key(f"{folder}/") for folder in folders))
                keys = [key for key in keys if key.startswith(spare)]
            store.delete(keys)
        except Exception as error:  # The write may have published, and must then say so.
            logger.warning("Some temporary files are left for `lateshard gc`. %s", error)


class MemoryWorkspace(Workspace):
    """For a job that stays in its caller's process. It makes no request to the store, and copies no vector."""

    def __init__(self, write: Write) -> None:
        super().__init__(write)
        self._held: list[Any] = []
        self._read_once: set[FileRef] = set()
        """A worker's share of the sample, which is a second copy of those vectors."""

    def put_table(self, table: pa.Table) -> FileRef:
        return self._hold(table)

    def table(self, file: FileRef) -> pa.Table:
        return self._held[int(file.key)]

    def put_sample(self, rows: Ragged, folder: str = SAMPLES) -> FileRef:
        file = self._hold(rows)
        if folder == SCRATCH:
            self._read_once.add(file)
        return file

    def sample(self, file: FileRef) -> Ragged:
        rows = self._held[int(file.key)]
        if file in self._read_once:
            self._held[int(file.key)] = None
        return rows

    def pack_own(self, own: Own) -> bytes:
        self._held.append(own)
        return b"%d" % (len(self._held) - 1)

    def unpack_own(self, cell: bytes) -> Own:
        return self._held[int(bytes(cell))]

    def _hold(self, value: Any) -> FileRef:
        self._held.append(value)
        return FileRef(key=str(len(self._held) - 1), size=0, checksum="")

    def _clean(self, *folders: str) -> None:
        self._held.clear()
