"""Whether an index was read from a file that may only accompany documents, such as a README or `queries.json`."""

from contextlib import suppress
from itertools import islice

from lateshard.indexing.core.errors import InputError
from lateshard.indexing.core.settings import SourceOptions
from lateshard.indexing.shards.catalog import ABSENT, Catalog
from lateshard.indexing.shards.comparison import compare
from lateshard.indexing.shards.rows import Origin, with_origin
from lateshard.indexing.sources.document import EncodedRow, table_of_rows
from lateshard.indexing.sources.fields import DocumentFields
from lateshard.indexing.sources.files import SourceFile
from lateshard.indexing.sources.listing import side_name
from lateshard.indexing.sources.own import with_model
from lateshard.indexing.sources.reader import Extent, LeftOut, read_extent

_ROWS = 1000


def was_read(catalog: Catalog, source: SourceOptions, file: SourceFile) -> bool:
    """Format 1 did not note it. There a text file is known by its id, and rows by their content."""
    if catalog.manifest.side_files is not None:
        return side_name(file) in catalog.manifest.side_files
    if file.is_document:
        held = catalog.locate([file.name])
        return bool(held[0] != ABSENT and catalog.column("origin", held)[0] == Origin.SOURCE)
    rows: list[EncodedRow] = []
    if catalog.shards and file.format:
        with suppress(InputError):
            rows += islice(
                read_extent(Extent(file, 0), source, DocumentFields(source, with_model), LeftOut()), _ROWS
            )
    if not rows:
        return False
    table = with_origin(table_of_rows(rows), Origin.SOURCE)
    held, same, _ = compare(catalog, table, catalog.locate(table["id"]))
    is_held = (held != ABSENT) & (catalog.column("origin", held) == Origin.SOURCE)
    # Queries often share ids with documents, and a few may equal them.
    return bool(is_held.all() and same.mean() > 0.5)
