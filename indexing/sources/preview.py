"""A look at the first rows of source files, from the driver, before any worker has started."""

from collections.abc import Sequence

from lateshard.indexing.core.settings import BuildOptions, SourceOptions
from lateshard.indexing.sources.fields import DocumentFields, named_fields, require_named
from lateshard.indexing.sources.own import IsOwn
from lateshard.indexing.sources.reader import Extent, LeftOut, read_extent
from lateshard.indexing.sources.splits import Split

_FILES = 8
_ROWS = 20_000
"""How far a named field is looked for in JSON, whose rows may differ. Staging checks all that this leaves."""


def check_fields(splits: Sequence[Split], source: SourceOptions, asked: BuildOptions, is_own: IsOwn) -> None:
    """Raises for a wrong field name, where a few of the files are enough to show it."""
    files = [
        *dict.fromkeys(
            extent.file for split in splits for extent in split.extents if not extent.file.is_document
        )
    ]
    step = -(-len(files) // _FILES) or 1
    fields, named = DocumentFields(source, is_own), named_fields(asked)
    has_seen_all, rows_left = step == 1, _ROWS
    for file in files[::step]:
        for _ in read_extent(Extent(file, 0), source, fields, LeftOut(), typed=False):
            rows_left -= 1
            if file.format not in ("json", "jsonl"):
                break
            if rows_left <= 0 or all(field.find(fields.seen) for field in named):
                has_seen_all = False
                break
    if has_seen_all:
        require_named(asked, fields.seen)
