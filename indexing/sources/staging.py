"""Validates a source's rows and sorts them into buckets by key, before anything is encoded."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lateshard.indexing.core.settings import SourceOptions
from lateshard.indexing.sources.document import EncodedRow, table_of_rows
from lateshard.indexing.sources.fields import DocumentFields
from lateshard.indexing.sources.reader import MAX_EXAMPLES, BadRow, LeftOut, describe, read_part
from lateshard.indexing.sources.spill import Spill, bucket_range, read_spills, write_spill
from lateshard.indexing.sources.splits import Split
from lateshard.indexing.storage.store import Store

__all__ = [
    "Bucket",
    "StagedSplit",
    "Summary",
    "bucket_count",
    "bucket_range",
    "cut",
    "estimate_tokens",
    "load_bucket",
    "stage_split",
    "summarize",
]

BUCKET_BYTES = 64 << 20
SPILL_BYTES = 64 << 20
"""A worker writes its rows out whenever it holds this many bytes of them."""
FAN_OUT = 128
"""The most buckets in a spill. A power of two, as their number is."""
_BATCH_BYTES = 2 << 20
_ROW_BYTES = 44
"""A row's key, digest and offsets."""


@dataclass(frozen=True)
class StagedSplit:
    """Every row read is counted once: in `rows`, `skipped` or `bad`."""

    order: int
    spills: tuple[Spill, ...]
    """In source order."""
    rows: int
    """Rows staged, duplicates included."""
    text_bytes: int
    tokens: int
    skipped: int
    """Rows with no title and no text."""
    skipped_ids: tuple[str, ...]
    bad: int
    """Above zero only with `skip_bad_rows`. Their ids are unknown, so a sync must then delete nothing."""
    bad_rows: tuple[BadRow, ...]
    names: tuple[str, ...]
    """Of the rows' first few fields, and of their text and title."""


@dataclass(frozen=True)
class Summary:
    """The counts of all splits, with the first few ids and messages in source order."""

    rows: int
    text_bytes: int
    tokens: int
    skipped: int
    skipped_ids: tuple[str, ...]
    bad: int
    bad_rows: tuple[str, ...]


@dataclass(frozen=True)
class Bucket:
    table: pa.Table
    """Sorted by key, then id, with one row for each id: its last in source order."""
    duplicates: int
    """How many rows gave way to a later one."""
    duplicate_ids: tuple[str, ...]


def bucket_count(splits: Sequence[Split]) -> int:
    """The lowest power of two that keeps a bucket within `BUCKET_BYTES`."""
    size = sum(split.size for split in splits)
    return 1 << (max(size - 1, 0) // BUCKET_BYTES).bit_length()


def stage_split(
    split: Split, order: int, options: SourceOptions, store: Store, prefix: str, buckets: int
) -> StagedSplit:
    """Read one split into spills under `prefix`. Running it again writes the same files."""
    fields, left_out = DocumentFields(options), LeftOut()
    parts = min(buckets, FAN_OUT)
    spills: list[Spill] = []
    held: list[pa.Table] = []
    rows = text_bytes = tokens = 0

    def spill() -> None:
        key = f"{prefix.rstrip('/')}/{order:06}-{len(spills):04}.spill"
        table = pa.concat_tables(held).combine_chunks()
        held.clear()
        spills.append(write_spill(store, key, table, range(parts), parts))

    for table in _batches(split, options, fields, left_out):
        rows += table.num_rows
        text_bytes += int(pc.binary_length(table["text"]).to_numpy().sum())
        tokens += int(estimate_tokens(table).sum())
        held.append(table)
        if sum(each.nbytes for each in held) >= SPILL_BYTES:
            spill()
    if held:
        spill()
    return StagedSplit(
        order=order,
        spills=tuple(spills),
        rows=rows,
        text_bytes=text_bytes,
        tokens=tokens,
        skipped=left_out.blank,
        skipped_ids=tuple(left_out.blank_ids),
        bad=left_out.bad,
        bad_rows=tuple(left_out.bad_rows),
        names=tuple(fields.seen),
    )


def _batches(
    split: Split, options: SourceOptions, fields: DocumentFields, left_out: LeftOut
) -> Iterator[pa.Table]:
    rows: list[EncodedRow] = []
    size = 0
    for part in split.parts:
        for row in read_part(part, options, fields, left_out):
            rows.append(row)
            size += _ROW_BYTES + len(row[1]) + len(row[3]) + len(row[4]) + len(row[5])
            if size >= _BATCH_BYTES:
                yield table_of_rows(rows)
                rows, size = [], 0
    if rows:
        yield table_of_rows(rows)


def summarize(staged: Sequence[StagedSplit]) -> Summary:
    ordered = sorted(staged, key=lambda split: split.order)
    bad_rows = [row for split in ordered for row in split.bad_rows][:MAX_EXAMPLES]
    return Summary(
        rows=sum(split.rows for split in staged),
        text_bytes=sum(split.text_bytes for split in staged),
        tokens=sum(split.tokens for split in staged),
        skipped=sum(split.skipped for split in staged),
        skipped_ids=tuple(id for split in ordered for id in split.skipped_ids)[:MAX_EXAMPLES],
        bad=sum(split.bad for split in staged),
        bad_rows=tuple(describe(bad_rows)),
    )


def load_bucket(store: Store, spills: Sequence[Spill], bucket: int) -> Bucket:
    """`spills` are the bucket's own, from `spills_by_bucket`."""
    table = read_spills(store, spills, bucket)
    if table.num_rows == 0:
        return Bucket(table, 0, ())

    # The sort is stable, so the last of a run of equal ids is the last in source order.
    order = pc.sort_indices(table, [("key", "ascending"), ("id", "ascending")])
    ids = table["id"].take(order)
    replaced = np.append(pc.equal(ids[:-1], ids[1:]).to_numpy(), False)
    examples = ids.filter(replaced).unique()[:MAX_EXAMPLES].to_pylist()
    return Bucket(table.take(order.filter(~replaced)), int(replaced.sum()), tuple(examples))


def estimate_tokens(table: pa.Table) -> np.ndarray:
    """Each row's tokens, without a model: one for four ASCII characters, or for one CJK character."""
    eighths = np.zeros(table.num_rows, np.int64)
    for name in ("title", "text"):
        # A view skips Arrow's check of the UTF-8, which lone surrogates would fail.
        text = pa.chunked_array(
            [chunk.view(pa.large_string()) for chunk in table[name].chunks], pa.large_string()
        )
        eighths += 3 * pc.binary_length(text).to_numpy() - pc.utf8_length(text).to_numpy()
    markers = 3
    return eighths // 8 + markers


def cut(table: pa.Table, piece_tokens: int) -> list[pa.Table]:
    """Consecutive pieces of similar token counts, near `piece_tokens`. None for an empty table."""
    if table.num_rows == 0:
        return []
    ends = np.cumsum(estimate_tokens(table))
    total = int(ends[-1])
    count = min(max(1, round(total / piece_tokens)), table.num_rows)
    share = total / count
    stops = np.unique(np.searchsorted(ends, share * np.arange(1, count)) + 1)
    # A long document may reach far past its share, and leave too little for a last piece.
    stops = stops[total - ends[stops - 1] >= share / 2]
    return [
        table.slice(start, stop - start) for start, stop in pairwise([0, *stops.tolist(), table.num_rows])
    ]
