"""The files that some versions hold."""

from collections.abc import Iterable

from lateshard.indexing.storage.commit_files import CommitFile
from lateshard.indexing.storage.manifest import FileRef
from lateshard.indexing.storage.pages import Body, Page, read_sealed
from lateshard.indexing.storage.store import Store

BATCH = 64
"""How many bodies, or pages, are held in memory at once."""


class HeldFiles:
    """Reads each body and page once, so that a retry after a lost race is short enough to win."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self.by_key: dict[str, FileRef] = {}

    def add(self, records: Iterable[CommitFile]) -> None:
        unread = [record for record in records if record.body.key not in self.by_key]
        for start in range(0, len(unread), BATCH):
            self._add_batch(unread[start : start + BATCH])

    def _add_batch(self, records: list[CommitFile]) -> None:
        store = self._store
        bodies = store.each(lambda record: read_sealed(store, Body, record.body), records)
        pages = list({page for body in bodies for page in body.pages if page.key not in self.by_key})
        for start in range(0, len(pages), BATCH):
            batch = pages[start : start + BATCH]
            for shards in store.each(lambda page: read_sealed(store, Page, page).shards, batch):
                self._note(bodies[0].manifest.but(shards=shards).files())
            self._note(batch)
        self._note(file for body in bodies for file in body.manifest.files())
        self._note(record.body for record in records)

    def _note(self, files: Iterable[FileRef]) -> None:
        self.by_key.update((file.key, file) for file in files)
