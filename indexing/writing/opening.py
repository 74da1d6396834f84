"""Opening a job's source, with the options that follow from the request and from the index."""

from functools import partial
from typing import Any

from lateshard.indexing.core.settings import SourceOptions
from lateshard.indexing.modes.resolve import will_have_model
from lateshard.indexing.shards.catalog import Catalog
from lateshard.indexing.sources import own
from lateshard.indexing.sources.records import each_record, fitted, peek
from lateshard.indexing.sources.source import Files, HeldRecords, Reading, Source, SpilledRecords
from lateshard.indexing.sources.splits import find_splits
from lateshard.indexing.storage.log import Log
from lateshard.indexing.storage.writes import running
from lateshard.indexing.writing.context import Context
from lateshard.indexing.writing.extractions import IndexedFiles
from lateshard.indexing.writing.request import Request
from lateshard.indexing.writing.side_files import was_read
from lateshard.indexing.writing.workspace import SCRATCH, Workspace


def open_source(log: Log, request: Request, records: Any, base: Catalog, workspace: Workspace) -> Source:
    write, settings = workspace.write, base.manifest.settings

    def reading(stored: SourceOptions, is_own: own.IsOwn) -> Reading:
        options = stored.changed_by(request.options)
        # A whole source that lacks one of the index's text fields would drop that text from every document.
        required = (
            request.options.but(text_field=options.text_field) if request.reads_source else request.options
        )
        return Reading(options, required, is_own)

    if records is None:
        has_model = will_have_model(request.options, settings if base.manifest.version else None)
        how = reading(settings.source, own.with_model if has_model else own.without_model)
        splits = find_splits(
            request.sources, how.options, log.store.url, partial(was_read, base, how.options)
        )
        context = Context(workspace, settings, base.manifest.version)
        indexed = IndexedFiles(context, spares_files=not request.replaces_all)
        return Files(splits, how, log.store, write.key(SCRATCH), indexed)
    first, records = peek(each_record(records))
    how = reading(fitted(settings.source, first), own.in_records)
    if not write.resumable:
        return HeldRecords(records, how, workspace.pack_own)
    with running(log, write):
        return SpilledRecords(records, how, log.store, write.key(SCRATCH))
