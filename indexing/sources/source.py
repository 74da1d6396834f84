"""What a write reads: files, or a caller's records. Either kind ends as buckets of documents that workers can load."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import islice
from typing import Any, NamedTuple, Protocol

import pyarrow as pa

from lateshard.indexing.core.errors import InputError
from lateshard.indexing.core.runner import Runner, Worker
from lateshard.indexing.core.settings import BuildOptions, SourceOptions
from lateshard.indexing.core.values import MAX_EXAMPLES
from lateshard.indexing.sources import staging
from lateshard.indexing.sources.document import SCHEMA, concat
from lateshard.indexing.sources.extraction import Indexed
from lateshard.indexing.sources.fields import DocumentFields, require_named
from lateshard.indexing.sources.own import IsOwn, Own, pack_own
from lateshard.indexing.sources.preview import check_fields
from lateshard.indexing.sources.records import read_records
from lateshard.indexing.sources.regrouping import spills_by_bucket
from lateshard.indexing.sources.spill import Spill
from lateshard.indexing.sources.splits import Split, side_files_in
from lateshard.indexing.sources.staging import Bucket, StagedSplit, Tally
from lateshard.indexing.storage.store import Store


class Reading(NamedTuple):
    """How rows become documents."""

    options: SourceOptions
    required: BuildOptions
    """It has the field names that some row must have."""
    is_own: IsOwn


class Staged(NamedTuple):
    buckets: Sequence[Callable[[], Bucket]]
    """In the order of their keys."""
    tally: Tally


class Source(Protocol):
    size: int
    """About how many bytes its rows take."""
    paths: Sequence[str]
    """Some of the files that workers will open."""
    side_files: tuple[str, ...]

    def stage(self, runner: Runner, buckets: int) -> Staged:
        """Every row has been checked when this returns. It may be called again."""


class Files:
    """Workers read them."""

    def __init__(
        self,
        splits: Sequence[Split],
        reading: Reading,
        store: Store,
        scratch: str,
        indexed: Indexed | None = None,
    ) -> None:
        check_fields(splits, *reading)
        self._indexed = indexed
        self.size = sum(split.size for split in splits)
        self.paths: Sequence[str] = [
            split.paths[0] for split in splits[:: len(splits) // 8 + 1] if split.paths
        ]
        self.side_files = side_files_in(splits)
        self._splits, self._reading, self._store, self._scratch = splits, reading, store, scratch

    def stage(self, runner: Runner, buckets: int) -> Staged:
        (options, required, is_own), where = self._reading, (self._store, self._scratch, buckets)
        items = [
            (split, order, options, *where, is_own, self._indexed) for order, split in enumerate(self._splits)
        ]
        staged = runner.map(_stage_split, items, stage="Reading", unit="splits")
        tally = Tally.join([split.tally for split in staged])
        require_named(required, tally.names)
        spills = [spill for split in staged for spill in split.spills]
        if tally.left_out.unread and not spills:
            raise InputError(f"No file could be read. {' '.join(islice(tally.left_out.notes, MAX_EXAMPLES))}")
        return Staged(_sorted(spills, runner, *where, self._indexed), tally)


class SpilledRecords:
    """Only this process can read a caller's records, so it passes them to the store at once, a few at a time."""

    paths: Sequence[str] = ()
    side_files: tuple[str, ...] = ()

    def __init__(
        self,
        records: Iterator[Any],
        reading: Reading,
        store: Store,
        scratch: str,
    ) -> None:
        self._store, self._scratch, self._tally = store, scratch, Tally()
        tables = _tables(records, reading, self._tally, pack_own)
        self._spills = staging.spill_tables(tables, store, f"{scratch}/records", 1)
        self.size = sum(spill.size for spill in self._spills)

    def stage(self, runner: Runner, buckets: int) -> Staged:
        return Staged(
            _sorted(self._spills, runner, self._store, f"{self._scratch}/sorted", buckets), self._tally
        )


class HeldRecords:
    """For a write that stays in this process. It is one bucket, and nothing passes through the store."""

    paths: Sequence[str] = ()
    side_files: tuple[str, ...] = ()

    def __init__(
        self,
        records: Iterator[Any],
        reading: Reading,
        pack: Callable[[Own], bytes],
    ) -> None:
        self._tally = Tally()
        table = concat(list(_tables(records, reading, self._tally, pack)) or [SCHEMA.empty_table()])
        self.size, self._bucket = table.nbytes, staging.as_bucket(table)

    def stage(self, runner: Runner, buckets: int) -> Staged:
        return Staged([lambda: self._bucket], self._tally)


def _stage_split(
    _worker: Worker, item: tuple[Split, int, SourceOptions, Store, str, int, IsOwn, Indexed | None]
) -> StagedSplit:
    return staging.stage_split(*item)


def _sorted(
    spills: Sequence[Spill],
    runner: Runner,
    store: Store,
    scratch: str,
    buckets: int,
    indexed: Indexed | None = None,
) -> list[Callable[[], Bucket]]:
    # A size can be guessed far too low, as where Parquet has packed vectors well.
    buckets = max(buckets, staging.bucket_count(sum(spill.size for spill in spills) // 2))
    holders = spills_by_bucket(store, runner, spills, scratch, buckets)
    return [partial(staging.load_bucket, store, own, bucket, indexed) for bucket, own in enumerate(holders)]


def _tables(
    records: Iterator[Any],
    reading: Reading,
    tally: Tally,
    pack: Callable[[Own], bytes],
) -> Iterator[pa.Table]:
    options, required, is_own = reading
    fields = DocumentFields(options, is_own)
    yield from staging.tables_of(read_records(records, options, fields, tally.left_out), tally, pack)
    require_named(required, fields.seen)
