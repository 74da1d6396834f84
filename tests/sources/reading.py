"""Runs sources through the real stages, for tests to look at what comes out."""

import json
import uuid
from typing import NamedTuple

from lateshard.indexing.core.runner import InProcess
from lateshard.indexing.core.settings import BuildOptions, SourceOptions
from lateshard.indexing.sources.document import encode_row, from_table, table_of_rows
from lateshard.indexing.sources.own import without_model
from lateshard.indexing.sources.reader import describe
from lateshard.indexing.sources.source import Files, Reading
from lateshard.indexing.sources.splits import find_splits
from lateshard.indexing.storage.store import Store


class Summary(NamedTuple):
    rows: int
    skipped: int
    skipped_ids: tuple
    bad: int
    bad_rows: tuple


class Read(NamedTuple):
    documents: dict
    summary: Summary
    buckets: list


def stage(*sources, buckets=1, exclude=None, store=None, **options):
    options = SourceOptions(**{"formats": "all"} | options)
    store = store or Store(f"memory://{uuid.uuid4().hex}")
    splits = find_splits(sources, options, exclude)
    files = Files(splits, Reading(options, BuildOptions(), without_model), store, "staging")
    loads, tally = files.stage(InProcess(), buckets)
    loaded = [load() for load in loads]
    store.delete(spill.key for load in loads for spill in load.args[1])
    documents = {each.id: each for bucket in loaded for each in from_table(bucket.table)}
    left_out, rows = tally.left_out, len(documents) + sum(bucket.duplicates for bucket in loaded)
    bad_rows = tuple(describe(left_out.bad_rows))
    return Read(
        documents, Summary(rows, left_out.blank, tuple(left_out.blank_ids), left_out.bad, bad_rows), loaded
    )


def to_table(documents):
    return table_of_rows([encode_row(each.id, each.text, each.title, each.metadata) for each in documents])


def texts(*sources, **options):
    return {id: document.text for id, document in stage(*sources, **options).documents.items()}


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def jsonl(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows)
