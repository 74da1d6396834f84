"""Validates a source's rows and sorts them into buckets by key, before anything is encoded."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lateshard.indexing.core.settings import SourceOptions
from lateshard.indexing.core.values import MAX_EXAMPLES
from lateshard.indexing.sources.document import EncodedRow, concat, table_of_rows
from lateshard.indexing.sources.extraction import Extraction, Indexed
from lateshard.indexing.sources.fields import DocumentFields, fold
from lateshard.indexing.sources.own import IsOwn, Own, pack_own, vector_counts, without_model
from lateshard.indexing.sources.reader import Extent, LeftOut, read_extent
from lateshard.indexing.sources.spill import Spill, read_spills, write_spill
from lateshard.indexing.sources.splits import Split
from lateshard.indexing.sources.typed_values import SERIAL
from lateshard.indexing.sources.whole_files import WholeFiles
from lateshard.indexing.storage.store import Store

BUCKET_BYTES = 64 << 20
SPILL_BYTES = 64 << 20
"""A worker writes its rows out whenever it holds this many bytes of them."""
FAN_OUT = 128
"""The most buckets in a spill. A power of two, as their number is."""
_BATCH_BYTES = 2 << 20
_ROW_BYTES = 52
"""A row's key, digest and offsets."""


@dataclass
class Tally:
    """What reading some rows has found."""

    left_out: LeftOut = field(default_factory=LeftOut)
    names: dict[str, None] = field(default_factory=dict)
    """Of the rows' first few fields, and of their text and title."""
    dimensions: dict[int, str] = field(default_factory=dict)
    """For each width of own vectors, the first document that has it. Sparse ones alone have a width of 0."""
    weights: list[float] = field(default_factory=list)
    """The medians of samples of own sparse weights."""
    types: dict[str, set[str]] = field(default_factory=dict)
    """Of the columns of tables."""
    extractions: list[Extraction] = field(default_factory=list)
    has_new_extractions: bool = False

    def note_own(self, rows: Sequence[EncodedRow]) -> None:
        brought = [(row[1], row[7]) for row in rows if row[7]]
        for id, own in brought:
            self.dimensions.setdefault(own.vectors.shape[1], id.decode())
        if sparse := [own.weights for _, own in brought if len(own.weights)]:
            weights = np.concatenate(sparse[:: len(sparse) // 16 + 1])
            self.weights.append(float(np.median(weights[weights > 0])) if weights.any() else 0.0)

    def warnings(self, options: SourceOptions) -> list[str]:
        declared = {fold(name) for name in options.field_types}
        serials = [
            name for name, types in self.types.items() if types == {SERIAL} and fold(name) not in declared
        ]
        doubt = "The numbers in the column {0!r} may be a spreadsheet's dates. Say which, as in `--field {0}=date`."
        return [*self.left_out.notes, *map(doubt.format, serials)]

    @staticmethod
    def join(tallies: Sequence["Tally"]) -> "Tally":
        """They are in source order, and so are the examples."""
        whole = Tally()
        left_out = whole.left_out
        for each in tallies:
            left_out.blank += each.left_out.blank
            left_out.blank_ids += each.left_out.blank_ids[: MAX_EXAMPLES - len(left_out.blank_ids)]
            left_out.bad += each.left_out.bad
            left_out.bad_rows += each.left_out.bad_rows[: MAX_EXAMPLES - len(left_out.bad_rows)]
            left_out.unread += each.left_out.unread
            for sentence in each.left_out.notes:
                left_out.note(sentence)
            whole.types |= {name: kinds | whole.types.get(name, set()) for name, kinds in each.types.items()}
            whole.extractions += each.extractions
            whole.has_new_extractions |= each.has_new_extractions
            whole.names |= each.names
            whole.dimensions |= {**each.dimensions, **whole.dimensions}
            whole.weights += each.weights
        return whole


class StagedSplit(NamedTuple):
    spills: list[Spill]
    """In source order."""
    tally: Tally


@dataclass(frozen=True)
class Bucket:
    table: pa.Table
    """Sorted by key, then id, with one row for each id: its last in source order."""
    duplicates: int
    """How many rows gave way to a later one."""
    duplicate_ids: tuple[str, ...]


def bucket_count(size: int) -> int:
    """The lowest power of two that keeps a bucket of so many bytes of rows within `BUCKET_BYTES`."""
    return 1 << (max(size - 1, 0) // BUCKET_BYTES).bit_length()


def stage_split(
    split: Split,
    order: int,
    options: SourceOptions,
    store: Store,
    prefix: str,
    buckets: int,
    is_own: IsOwn = without_model,
    indexed: Indexed | None = None,
) -> StagedSplit:
    """Read one split into spills under `prefix`. Running it again writes the same files."""
    fields = DocumentFields(options, is_own)
    tally = Tally(names=fields.seen, types=fields.types)
    names = [
        extent.file.name for extent in split.extents if extent.file.is_document and extent.file.is_optional
    ]
    whole = WholeFiles(
        options, fields, tally.left_out, indexed.find(names) if indexed and names else {}, tally.extractions
    )

    def rows_of(extent: Extent) -> Iterable[EncodedRow]:
        if extent.file.is_document:
            return filter(None, [whole.read(extent.file)])
        return read_extent(extent, options, fields, tally.left_out)

    rows = (row for extent in split.extents for row in rows_of(extent))
    spills = spill_tables(tables_of(rows, tally), store, f"{prefix}/{order:06}", min(buckets, FAN_OUT))
    tally.has_new_extractions = whole.extracted > 0
    return StagedSplit(spills, tally)


def tables_of(
    rows: Iterable[EncodedRow], tally: Tally, pack: Callable[[Own], bytes] = pack_own
) -> Iterator[pa.Table]:
    held: list[EncodedRow] = []
    size = 0
    for row in rows:
        held.append(row)
        size += (
            _ROW_BYTES
            + len(row[1])
            + len(row[3])
            + len(row[4])
            + len(row[5])
            + len(row[6])
            + (row[7].size if row[7] else 0)
        )
        if size >= _BATCH_BYTES:
            tally.note_own(held)
            yield table_of_rows(held, pack)
            held, size = [], 0
    if held:
        tally.note_own(held)
        yield table_of_rows(held, pack)


def spill_tables(tables: Iterable[pa.Table], store: Store, prefix: str, buckets: int) -> list[Spill]:
    spills: list[Spill] = []
    held: list[pa.Table] = []

    def spill() -> None:
        table = concat(held).combine_chunks()
        held.clear()
        spills.append(write_spill(store, f"{prefix}-{len(spills):04}.spill", table, range(buckets), buckets))

    for table in tables:
        held.append(table)
        if sum(each.nbytes for each in held) >= SPILL_BYTES:
            spill()
    if held:
        spill()
    return spills


def load_bucket(store: Store, spills: Sequence[Spill], bucket: int, indexed: Indexed | None = None) -> Bucket:
    """`spills` are the bucket's own, from `spills_by_bucket`."""
    loaded = as_bucket(read_spills(store, spills, bucket))
    return replace(loaded, table=indexed.complete(loaded.table)) if indexed else loaded


def as_bucket(table: pa.Table) -> Bucket:
    if table.num_rows <= 1:
        return Bucket(table, 0, ())

    # The sort is stable, so the last of a run of equal ids is the last in source order.
    order = pc.sort_indices(table, [("key", "ascending"), ("id", "ascending")])
    ids = table["id"].take(order)
    replaced = np.append(pc.equal(ids[:-1], ids[1:]).to_numpy(), False)
    examples = ids.filter(replaced).unique()[:MAX_EXAMPLES].to_pylist()
    return Bucket(table.take(order.filter(~replaced)), int(replaced.sum()), tuple(examples))


def estimate_tokens(table: pa.Table) -> np.ndarray:
    """Each row's tokens, without a model: one for four ASCII characters, one CJK character, or one own vector."""
    eighths = np.zeros(table.num_rows, np.int64)
    for name in ("title", "text"):
        # A view skips Arrow's check of the UTF-8, which lone surrogates would fail.
        text = pa.chunked_array(
            [chunk.view(pa.large_string()) for chunk in table[name].chunks], pa.large_string()
        )
        eighths += 3 * pc.binary_length(text).to_numpy() - pc.utf8_length(text).to_numpy()
    markers = 3
    return np.maximum(eighths // 8 + markers, vector_counts(table))


def cut(table: pa.Table, piece_tokens: int, most_rows: float = math.inf) -> list[pa.Table]:
    """Consecutive pieces of similar token counts, near `piece_tokens`. None for an empty table."""
    if table.num_rows <= 1:
        return [table] * table.num_rows
    ends = np.cumsum(np.maximum(estimate_tokens(table), piece_tokens / most_rows))
    total = ends[-1]
    count = min(max(1, round(total / piece_tokens)), table.num_rows)
    share = total / count
    stops = np.unique(np.searchsorted(ends, share * np.arange(1, count)) + 1)
    # A long document may reach far past its share, and leave too little for a last piece.
    stops = stops[total - ends[stops - 1] >= share / 2]
    return [
        table.slice(start, stop - start) for start, stop in pairwise([0, *stops.tolist(), table.num_rows])
    ]
