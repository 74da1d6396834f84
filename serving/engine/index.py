"""An index that follows its store: it loads each new version aside, and then swaps one reference."""

import logging
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from lateshard.indexing.core.errors import LateshardError, NotFoundError
from lateshard.indexing.core.runner import Worker
from lateshard.indexing.models.loaded import Models
from lateshard.indexing.search.snapshot import Snapshot
from lateshard.indexing.shards.catalog import Catalog
from lateshard.indexing.storage.cache import Purger
from lateshard.indexing.storage.log import Log
from lateshard.indexing.storage.pages import Contents
from lateshard.indexing.storage.runs import Status, last_sync, status
from lateshard.indexing.storage.store import Store
from lateshard.indexing.upkeep.after_write import delete_and_tidy, update_and_tidy, upsert_here
from lateshard.indexing.upkeep.erasing import erase
from lateshard.indexing.writing.report import EraseReport, Report
from lateshard.serving.engine.metrics import Metrics
from lateshard.serving.engine.partitioned import PartitionedVersion, Partitions
from lateshard.serving.engine.version import LoadedVersion, WholeVersion
from lateshard.serving.grants import Grant

logger = logging.getLogger("lateshard.serving")

LONGEST_PAUSE_SECONDS = 60
"""Between tries at a version that will not load. Each may fetch a large file."""


class ServedIndex:
    loaded: LoadedVersion
    """The version that is being served."""

    def __init__(
        self,
        store: Store,
        worker: Worker,
        metrics: Metrics,
        partitions: Partitions | None,
        last_served: int | None,
    ) -> None:
        """If the newest version will not load, a replica that replaces another starts at `last_served`."""
        self.name = store.name
        self.can_answer = True
        self.look_now = threading.Event()  # Wakes the one thread that calls `refresh`.
        self._log = Log(store)
        self._purger = Purger(self._log)
        self._worker = worker
        self._metrics = metrics
        self._partitions = partitions
        self._listed: Snapshot | None = None
        self._problem: str | None = None
        self._failed: Contents | None = None
        self._pause = self._retry_at = 0.0
        try:
            self._swap(self._head(), None)
        except LateshardError:
            if last_served is None:
                raise
            self._swap(self._log.contents_at(last_served, self._log.required_tip()), None)

    @property
    def version(self) -> int:
        return self.loaded.catalog.manifest.version

    @property
    def erased(self) -> int:
        """The latest erasure after which this replica, and every partition, has cleared its cache."""
        return self._purger.erased

    @property
    def latest_erasure(self) -> int:
        return self._log.erased

    @property
    def failed_version(self) -> int:
        """The newest version if it will not load, and otherwise 0."""
        failed = self._failed
        return failed.manifest.version if failed else 0

    def refresh(self) -> None:
        """Move to the newest version. Whatever goes wrong, the one being served stays."""
        head = None
        try:
            head = self._head()
            erased = self._log.erased
            if head is self._failed and time.monotonic() < self._retry_at:
                return
            try:
                if head.body != self._body:
                    self._swap(head, self.loaded)
            finally:
                self._purge(erased)
            self._problem = self._failed = None
        except Exception as error:
            self._pause = min(2 * self._pause, LONGEST_PAUSE_SECONDS) if head is self._failed else 1.0
            self._failed, self._retry_at = head, time.monotonic() + self._pause
            self._metrics.reload_failures.labels(self.name).inc()
            if str(error) != self._problem:
                logger.warning("%s stays at version %d: %s", self.name, self.version, error)
            self._problem = str(error)

    def has_moved_on(self, loaded: LoadedVersion, seconds: float) -> bool:
        """Whether another version is served. It waits for that if this one is no longer retained."""
        deadline = time.monotonic() + seconds
        if self.loaded is loaded and self._log.required_tip().oldest > loaded.catalog.manifest.version:
            self.look_now.set()
            while self.loaded is loaded and not self.failed_version and time.monotonic() < deadline:
                time.sleep(0.01)
        return self.loaded is not loaded

    def check(self) -> None:
        try:
            self.loaded.check()
        except LateshardError as error:
            if self.can_answer:
                logger.warning("%s cannot answer: %s", self.name, error)
            self.can_answer = False
        else:
            self.can_answer = True

    def note_last_sync(self) -> None:
        with suppress(LateshardError):  # `refresh` reports a store that is down.
            self._metrics.last_sync.labels(self.name).set(last_sync(self._log) or 0)

    def status(self) -> Status:
        return status(self._log)

    def upsert(self, documents: Sequence[Any], grant: Grant) -> Report:
        return upsert_here(self._log, self.loaded.catalog, self._worker, documents, grant.restriction)

    def delete(self, ids: Sequence[str] | None, filter: Any, grant: Grant) -> Report:
        return delete_and_tidy(self._log, self.loaded.catalog, ids, filter, grant.restriction)

    def update_metadata(
        self, ids: Sequence[str] | None, filter: Any, values: Any, unset: Any, grant: Grant
    ) -> Report:
        return update_and_tidy(self._log, self.loaded.catalog, ids, filter, values, unset, grant.restriction)

    def erase(self, ids: Sequence[str] | None, filter: Any, grant: Grant) -> EraseReport:
        grant.require_whole_index("Erasing")
        return erase(self._log, self.loaded.catalog, ids, filter)

    def snapshot(self, version: int | None = None) -> Snapshot:
        """A listing stays on the version that it began with, for as long as that is retained."""
        served = self.loaded.snapshot
        if version is None or version == served.version:
            return served
        listed = self._listed
        if listed is None or listed.version != version:
            try:
                self._listed = listed = Snapshot(served.catalog.at(self._log.at(version)))
            except NotFoundError:  # Its own message has the store's path.
                raise NotFoundError(
                    f"{self.name} does not retain version {version}. Start the list again."
                ) from None
        return listed

    def _purge(self, erased: int) -> None:
        if self._partitions and erased != self.erased:
            self._partitions.tell_all("purge", (self.name, erased))
        self._purger.follow(erased)

    def _head(self) -> Contents:
        latest = self._log.latest()
        if latest is None:
            raise self._log.no_index()
        return latest[1]

    def _swap(self, contents: Contents, old: LoadedVersion | None) -> None:
        started = time.perf_counter()
        catalog = Catalog(self._log.store, contents.manifest, old.catalog if old else None)
        models = Models.on(self._worker, contents.manifest.settings)
        if old is None or models is not old.models:
            models.warm()
        if self._partitions:
            self.loaded = PartitionedVersion(catalog, models, contents.body, self._partitions, old)
        else:
            self.loaded = WholeVersion(catalog, models)
        self._body, self._listed = contents.body, None
        self._metrics.loaded(self.name, self.version, time.perf_counter() - started)
