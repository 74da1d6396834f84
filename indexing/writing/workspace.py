"""The folder of a job's write, and what is left in it when the job ends."""

import logging

from lateshard.indexing.storage.writes import Write
from lateshard.indexing.writing.history import READING

logger = logging.getLogger("lateshard.writing")

SCRATCH = "scratch"
"""Files that only the running job needs."""
SAMPLES = "samples"
"""Uncompressed vectors. Like the receipts, they outlast a failure, for the next run."""
RECEIPTS = "receipts"


class Workspace:
    def __init__(self, write: Write) -> None:
        self._write = write
        self.offered = False
        """Whether a commit was tried. Its outcome may be unknown, so its files must stay."""
        self._finished = False

    def finish(self) -> None:
        self._finished = True
        self._clean(SCRATCH, SAMPLES, RECEIPTS)

    def abandon(self) -> None:
        """Keeps what another run can take over."""
        if not self._finished:
            self._clean(SCRATCH)

    def _clean(self, *folders: str) -> None:
        write, store = self._write, self._write.store
        try:
            keys = [entry.key for entry in store.list(write.folder)]
            # Another run may have published a file that a receipt names. Only GC can tell.
            if self.offered or any(key.startswith(write.key(f"{RECEIPTS}/")) for key in keys):
                spare = (write.key(READING), *(write.key(f"{folder}/") for folder in folders))
                keys = [key for key in keys if key.startswith(spare)]
            store.delete(keys)
        except Exception as error:  # The write may have published, and must then say so.
            logger.warning("Some temporary files are left for `lateshard gc`. %s", error)
