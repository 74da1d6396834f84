"""Keeping the hint near the newest record, at no cost to a commit."""

import atexit
import logging
import os
import threading

from lateshard.indexing.storage.commit_files import HINT, CommitFile, Hint, find_commit_file
from lateshard.indexing.storage.locks import Lock
from lateshard.indexing.storage.sealed import seal
from lateshard.indexing.storage.store import Store

logger = logging.getLogger("lateshard.storage")

PAUSE_SECONDS = 1.0
"""Google Cloud Storage takes one write a second to an object."""
EXIT_SECONDS = 2.0

_lock = Lock()
_senders: dict[str, "_Sender"] = {}
os.register_at_fork(after_in_child=_senders.clear)


def point_at(store: Store, record: CommitFile) -> None:
    """Never raises, and never waits for a network. The record is published, with or without its hint."""
    try:
        if not store.is_remote:
            write_hint(store, record)
            return
        with _lock:
            if sender := _senders.get(store.url):
                sender.waiting = record
            else:
                _senders[store.url] = _Sender(store, record)
    except Exception as error:
        logger.info("The hint stays behind. %s", error)


def write_hint(store: Store, record: CommitFile) -> None:
    store.write(HINT, seal(Hint(number=record.number, index=record.index, commit=record.commit)))


def flush(seconds: float = EXIT_SECONDS) -> None:
    """Sends the hints that are waiting for their turn, and gives each a moment to arrive."""
    for sender in list(_senders.values()):
        sender.hurried.set()
        sender.thread.join(seconds)


class _Sender:
    """Writes one store's hint, skipping to the newest after each pause, and ends when there is none."""

    def __init__(self, store: Store, record: CommitFile) -> None:
        self._store = store
        self.waiting: CommitFile | None = record
        self.hurried = threading.Event()
        self.thread = threading.Thread(target=self._run, name="lateshard-hint", daemon=True)
        self.thread.start()
        # Exit handlers run last to first, and this one needs the connection that an earlier one closes.
        atexit.unregister(flush)
        atexit.register(flush)

    def _run(self) -> None:
        while record := self._take():
            try:
                # The index may have been deleted since, and a stray hint would make the next one look damaged.
                if find_commit_file(self._store, record.number) == record:
                    write_hint(self._store, record)
            except Exception as error:
                logger.info("The hint stays behind. %s", error)
            self.hurried.wait(PAUSE_SECONDS)

    def _take(self) -> CommitFile | None:
        with _lock:
            record, self.waiting = self.waiting, None
            if record is None:
                del _senders[self._store.url]
            return record
