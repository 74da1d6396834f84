"""An open index."""

import logging
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import chain
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from lateshard.indexing.core.errors import DamagedError, InputError, NotFoundError
from lateshard.indexing.core.runner import Worker
from lateshard.indexing.models.loaded import Models
from lateshard.indexing.modes.summary import summarize
from lateshard.indexing.search import listing
from lateshard.indexing.search.hit import Hits
from lateshard.indexing.search.options import DEFAULT_K, MAX_K, SearchOptions
from lateshard.indexing.search.query import encode, listed, plan_query, unencoded
from lateshard.indexing.search.search import Search, rank
from lateshard.indexing.search.snapshot import Snapshot
from lateshard.indexing.shards.catalog import ABSENT, Catalog
from lateshard.indexing.shards.rows import WITH_VECTORS, are_among
from lateshard.indexing.sources.document import Document, from_table
from lateshard.indexing.storage.cache import Purger
from lateshard.indexing.storage.counts import live_documents
from lateshard.indexing.storage.locks import Lock
from lateshard.indexing.storage.log import Log, VersionInfo
from lateshard.indexing.storage.retention import periods
from lateshard.indexing.storage.runs import DEFAULT_RUNS, Status, status
from lateshard.indexing.storage.store import Store
from lateshard.indexing.writing.report import EraseReport, Report, Written

if TYPE_CHECKING:
    from lateshard.indexing.sources.exporting import Destination
    from lateshard.indexing.upkeep.backup import BackupReport
    from lateshard.indexing.upkeep.compaction import CompactionReport
    from lateshard.indexing.upkeep.gc import GcReport
    from lateshard.indexing.upkeep.verify import VerifyReport

logger = logging.getLogger("lateshard")

T = TypeVar("T")


class Index:
    """Reads one version at a time. Its own writes show at once, and those of others after `refresh`.

    Threads may share it.
    """

    report: Report | None = None
    """What the `build` or `sync` that returned this index did."""

    def __init__(self, log: Log, version: int | None = None, trust_remote_code: bool = False) -> None:
        self._log = log
        self._pinned = version is not None
        self._worker = Worker(trust_remote_code=trust_remote_code)
        self._moving = Lock()
        self._is_behind = False
        """Whether one of its own writes does not show yet."""
        self._snapshot = Snapshot(Catalog(log.store, log.head() if version is None else log.at(version)))
        self._purger = Purger(log)
        self._purger.follow(log.erased)

    def __repr__(self) -> str:
        return f"<Index {self._log.store.url}, version {self.version}, {len(self):,} documents>"

    def __len__(self) -> int:
        return live_documents(self._snapshot.manifest)

    def __bool__(self) -> bool:
        return True

    @property
    def version(self) -> int:
        return self._snapshot.version

    def info(self) -> dict[str, Any]:
        return summarize(self._snapshot.manifest)

    def refresh(self) -> bool:
        """Move to the newest version, unless opened at a given one. Says whether that was another."""
        with self._moving:
            head = self._snapshot.manifest if self._pinned else self._log.head()
            moved = head is not self._snapshot.manifest and head != self._snapshot.manifest
            if moved:
                self._snapshot = Snapshot(self._snapshot.catalog.at(head))
            self._is_behind = False
            self._purger.follow(self._log.erased)
            return moved

    def search(
        self,
        query: str | None = None,
        k: int = DEFAULT_K,
        *,
        vectors: Any = None,
        token_ids: Any = None,
        sparse: Mapping[int, float] | None = None,
        **options: Any,
    ) -> Hits:
        """The best `k` hits for a text, or for your own token `vectors` or `sparse` weights.

        `token_ids`, one for each vector, make the search of a large index quicker.
        The options are `offset`, `context`, `mode`, `filter`, `must`, `per`, `exact`, `explain`, `heat_map`, `weights`
        and `fusion`.
        """
        chosen = _options(k, options)
        return self._read(
            lambda snapshot: self._prepare(snapshot, chosen, query, vectors, sparse, token_ids).run(
                self._models(snapshot)
            )
        )

    def search_many(self, queries: Sequence[str], k: int = DEFAULT_K, **options: Any) -> list[Hits]:
        """As `search`, all on one version, with the queries encoded in batches."""
        queries = listed(queries, "queries")
        chosen = _options(k, options)

        def run(snapshot: Snapshot) -> list[Hits]:
            planned, models = (
                [plan_query(snapshot.manifest, chosen, text) for text in queries],
                self._models(snapshot),
            )
            encode(planned, models)
            return [Search(snapshot, query, chosen).run(models) for query in planned]

        return self._read(run)

    def rerank(
        self,
        query: str | None,
        ids: Sequence[str],
        k: int | None = None,
        *,
        vectors: Any = None,
        token_ids: Any = None,
        sparse: Mapping[int, float] | None = None,
        **options: Any,
    ) -> Hits:
        """Order some of the index's documents for a query, from what is stored. Only the query is encoded."""
        ids = listed(ids, "ids")
        if len(ids) > MAX_K:
            raise InputError(f"Give a list of at most {MAX_K:,} ids.")
        if options.keys() & {"filter", "must", "offset"}:
            raise InputError("`rerank` scores every id that it is given. Use `search` to filter or page.")
        chosen, wanted = _options(MAX_K if k is None else k, options), [str(id) for id in ids]

        def run(snapshot: Snapshot) -> Hits:
            documents = snapshot.catalog.locate(wanted)
            if (documents == ABSENT).any():
                unknown = wanted[int(np.argmin(documents))]
                raise NotFoundError(f"The index has no document with the id {unknown!r:.200}. Leave it out.")
            search = self._prepare(snapshot, chosen, query, vectors, sparse, token_ids)
            candidates = search.score(snapshot.owners.chunks_of(np.unique(documents)))
            return search.hits(rank(candidates, search.query, chosen), self._models(snapshot))

        return self._read(run)

    def get(self, id: str) -> Document | None:
        return self._read(lambda snapshot: snapshot.catalog.get(str(id)))

    def count(self, filter: Any = None) -> int:
        return self._read(lambda snapshot: listing.count(snapshot, filter))

    def documents(self, filter: Any = None) -> Iterator[Document]:
        """From the present version, whatever is written meanwhile. Few are in memory at once."""
        return chain.from_iterable(map(from_table, self._batches(filter)))

    def export(self, to: "Destination", filter: Any = None) -> int:
        """Write the documents as JSON Lines, from which a build makes them again. Gives their number."""
        from lateshard.indexing.sources.exporting import as_json_lines, opened

        batches, count, with_vectors = self._batches(filter), 0, 0
        with opened(to) as file:
            for table in batches:
                file.write(as_json_lines(table))
                count += len(table)
                with_vectors += int(are_among(table["origin"].to_numpy(), WITH_VECTORS).sum())
        if with_vectors:
            logger.warning(
                "%d documents brought their own vectors, which an export lacks. A backup has them.",
                with_vectors,
            )
        return count

    def facets(self, field: str, filter: Any = None, limit: int = 1000) -> dict[Any, int]:
        """How many documents have each of a field's values, most first."""
        from lateshard.indexing.search.facets import facets

        return self._read(lambda snapshot: facets(snapshot, field, filter, limit))

    def upsert(self, documents: Iterable[Mapping[str, Any] | Document]) -> Report:
        """Add documents, or replace those with the same ids, as one new version. A DataFrame or a table will do."""
        from lateshard.indexing.upkeep.after_write import upsert_here

        return _warned(
            self._write(lambda: upsert_here(self._log, self._snapshot.catalog, self._worker, documents))
        )

    def delete(self, ids: Iterable[str] | None = None, *, filter: Any = None) -> Report:
        """Those with some ids, or those that pass a filter. An id that the index lacks is no error."""
        from lateshard.indexing.upkeep.after_write import delete_and_tidy

        return self._write(lambda: delete_and_tidy(self._log, self._snapshot.catalog, ids, filter))

    def update_metadata(
        self,
        ids: Iterable[str] | None = None,
        *,
        filter: Any = None,
        set: Mapping[str, Any] | None = None,
        unset: Iterable[str] | None = None,
    ) -> Report:
        """Give some documents' fields new values, or remove them, as one new version. Nothing is encoded."""
        from lateshard.indexing.upkeep.after_write import update_and_tidy

        return _warned(
            self._write(lambda: update_and_tidy(self._log, self._snapshot.catalog, ids, filter, set, unset))
        )

    def erase(self, ids: Iterable[str] | None = None, *, filter: Any = None) -> EraseReport:
        """Remove every trace of some documents from the store and its caches. Earlier versions are lost with them."""
        from lateshard.indexing.upkeep.erasing import erase

        return _warned(self._write(lambda: erase(self._log, self._snapshot.catalog, ids, filter)))

    def compact(self) -> "CompactionReport":
        """Merge small shards and drop deleted rows. Nothing is encoded, and no score changes."""
        from lateshard.indexing.upkeep.compaction import compact

        return self._write(lambda: compact(self._log))

    def rollback(self, version: int) -> int:
        """Publish an earlier version's contents as a new version, and give its number."""
        from lateshard.indexing.upkeep.rollback import rollback

        return self._write(lambda: rollback(self._log, version).version)

    def gc(
        self, retain_days: float | None = None, grace_hours: float | None = None, dry_run: bool = False
    ) -> "GcReport":
        """Delete versions replaced over `retain_days` ago, and the files of writes idle for `grace_hours`."""
        from lateshard.indexing.upkeep.gc import collect

        return self._write(lambda: collect(self._log, *periods(retain_days, grace_hours), dry_run))

    def backup(self, to: str | os.PathLike[str]) -> "BackupReport":
        """Copy the index to a new folder or URL, or bring an earlier backup up to date."""
        from lateshard.indexing.upkeep.backup import back_up

        return back_up(self._log, Store(to))

    def verify(self) -> "VerifyReport":
        """Check every file of every retained version."""
        from lateshard.indexing.upkeep.verify import verify

        return verify(self._log, all_versions=True)

    def status(self, limit: int = DEFAULT_RUNS) -> Status:
        """The newest version's age, and how the latest builds, syncs and other runs ended."""
        return status(self._log, limit)

    def versions(self, limit: int | None = None) -> list[VersionInfo]:
        return self._log.versions(limit)

    def _batches(self, filter: Any) -> Iterator[Any]:
        return self._read(
            lambda snapshot: listing.batches(snapshot, np.flatnonzero(snapshot.passing(filter)))
        )

    def _models(self, snapshot: Snapshot) -> Any:
        return Models.on(self._worker, snapshot.manifest.settings)

    def _prepare(self, snapshot: Snapshot, options: SearchOptions, *given: Any) -> Search:
        query = plan_query(snapshot.manifest, options, *given)
        if query.text is not None and unencoded(query):
            encode([query], self._models(snapshot))
        return Search(snapshot, query, options)

    def _read(self, read: Callable[[Snapshot], T]) -> T:
        if self._is_behind:
            self.refresh()
        snapshot = self._snapshot
        try:
            return read(snapshot)
        except DamagedError:
            # Files open when first needed, and GC may have taken an old version's by then.
            if snapshot.version >= self._log.required_tip().oldest:
                raise
            if self._pinned:
                self._log.at(snapshot.version)
            self.refresh()
            return read(self._snapshot)

    def _write(self, write: Callable[[], T]) -> T:
        if self._pinned:
            raise InputError(
                f"This index is open at version {self.version}. To write, open it with no version."
            )
        result = write()
        self._is_behind = True
        try:
            self.refresh()
        except Exception as error:
            logger.warning("The write is done, but its version could not be opened yet. %s", error)
        return result


def _warned(report: Written) -> Written:
    for warning in report.warnings:
        logger.warning(warning)
    return report


def _options(k: int, options: dict[str, Any]) -> SearchOptions:
    """Checking options would be a tenth of a quick search, so the usual ones are remembered."""
    mode = options.get("mode")
    if type(k) is int and (not options or (len(options) == 1 and type(mode) is str)):
        return _plain_options(k, mode)
    return SearchOptions.of(k=k, **options)


@lru_cache(maxsize=64)
def _plain_options(k: int, mode: str | None) -> SearchOptions:
    return SearchOptions.of(k=k, mode=mode)
