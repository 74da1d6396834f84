"""Cuts sources into splits: descriptions of about equal shares of reading, for workers to take."""

import math
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import pairwise

from lateshard.indexing.core.errors import InputError
from lateshard.indexing.core.settings import SourceOptions
from lateshard.indexing.sources.files import DECOMPRESSORS, SourceFile, open_raw
from lateshard.indexing.sources.listing import list_source, side_name
from lateshard.indexing.sources.parquet_rows import row_group_sizes
from lateshard.indexing.sources.reader import Extent
from lateshard.indexing.sources.rows import is_utf8
from lateshard.indexing.storage.backends import PARALLEL_REQUESTS

SPLIT_BYTES = 48 << 20
SPLIT_FILES = 2000
"""Small files cost a request each, whatever their size."""
_USUAL_RATIO = 4.0
_EXTRACTION_COST = 8
"""How many bytes of rows can be read in the time that extracting one byte of a file takes."""


@dataclass(frozen=True)
class Split:
    extents: tuple[Extent, ...]

    @property
    def size(self) -> int:
        """Estimated uncompressed bytes."""
        return sum(extent.size for extent in self.extents)

    @property
    def paths(self) -> list[str]:
        """Absolute paths or URLs."""
        return [extent.file.url for extent in self.extents]


def find_splits(
    sources: Sequence[str | os.PathLike[str]],
    options: SourceOptions,
    exclude: str | None = None,
    was_read: Callable[[SourceFile], bool] = lambda _: False,
) -> list[Split]:
    """Splits in source order: the sources as given, then their files by name, then position in the file.

    `exclude` is the index's own folder, which may lie inside a source. A side file that the index `was_read`
    from is read again, so that no other file's coming or going removes its documents.
    """
    lines_are_bytes = is_utf8(options.encoding) and not options.row_ids  # A span cannot number its rows.
    listings = [list_source(source, options, exclude) for source in sources]
    # Where one source has such a file among its documents, that is the one which was read.
    taken = {None, *(side_name(file) for each in listings for file in each.documents)}

    def is_spared(file: SourceFile) -> bool:
        return side_name(file) not in taken and was_read(file)

    files = _distinct([file for each in listings for file in each.files(is_spared)], bool(options.row_ids))
    ratio = _compression_ratio(files)
    large = [file for file in files if file.format == "parquet" and file.size * _USUAL_RATIO > SPLIT_BYTES]
    large = [] if options.row_ids else large
    with ThreadPoolExecutor(PARALLEL_REQUESTS) as pool:
        row_groups = dict(zip(large, pool.map(row_group_sizes, large), strict=True))
    extents = [
        extent for file in files for extent in _extents(file, row_groups.get(file), ratio, lines_are_bytes)
    ]
    costs = [each.file.size * _EXTRACTION_COST if each.file.is_extracted else each.size for each in extents]
    groups = _group(costs, SPLIT_FILES)
    return [Split(tuple(extents[group.start : group.stop])) for group in groups]


def side_files_in(splits: Sequence[Split]) -> tuple[str, ...]:
    return tuple(
        sorted({name for split in splits for extent in split.extents if (name := side_name(extent.file))})
    )


def _distinct(files: list[SourceFile], has_row_ids: bool) -> list[SourceFile]:
    """Each file once, where it was last named. Two files whose names give ids may not have one name."""
    last = {file.url: file for file in reversed(files)}
    named: dict[str, SourceFile] = {}
    for file in last.values():
        if (file.is_document or has_row_ids) and named.setdefault(file.name, file) is not file:
            raise InputError(
                f"{file.at('')} and {named[file.name].at('')} would both get the id {file.name!r}. "
                "Give a folder that holds both, or one glob in quotes that matches both"
            )
    return list(reversed(last.values()))


def _compression_ratio(files: list[SourceFile]) -> float:
    """Measured on the start of the largest compressed file, since too low a guess makes buckets too big."""
    largest = max((file for file in files if file.compression), key=lambda file: file.size, default=None)
    if largest is None or not largest.compression or largest.size < 1 << 20:
        return _USUAL_RATIO
    with open_raw(largest) as raw:
        stream = DECOMPRESSORS[largest.compression](raw)
        unpacked = 0
        while raw.tell() < 1 << 19 and (block := stream.read(1 << 16)):
            unpacked += len(block)
        return max(_USUAL_RATIO, unpacked / raw.tell())


def _extents(
    file: SourceFile, sizes: list[int] | None, ratio: float, lines_are_bytes: bool
) -> Iterator[Extent]:
    """`sizes` are those of a large Parquet file's row groups."""
    if file.compression:
        yield Extent(file, int(file.size * ratio))
    elif sizes is not None:
        for groups in _group(sizes, len(sizes)):
            yield Extent(file, sum(sizes[groups.start : groups.stop]), groups)
    elif file.format in ("parquet", "xlsx"):
        yield Extent(file, int(file.size * _USUAL_RATIO))
    elif file.is_extracted:
        yield Extent(file, int(file.size / _USUAL_RATIO))
    elif file.format == "jsonl" and file.size > SPLIT_BYTES and lines_are_bytes and not file.is_http:
        count = math.ceil(file.size / SPLIT_BYTES)
        for start, stop in pairwise(file.size * number // count for number in range(count + 1)):
            yield Extent(file, stop - start, range(start, stop))
    else:
        yield Extent(file, file.size)


def _group(sizes: list[int], most: int) -> Iterator[range]:
    """Runs of neighbours that fit one split."""
    start = total = 0
    for at, size in enumerate(sizes):
        if at > start and (total + size > SPLIT_BYTES or at - start == most):
            yield range(start, at)
            start, total = at, 0
        total += size
    if sizes:
        yield range(start, len(sizes))
