"""Runs sources through the real stages, for tests to look at what comes out."""

import json
import uuid
from typing import NamedTuple

from lateshard.indexing.core.runner import InProcess
from lateshard.indexing.core.settings import SourceOptions
from lateshard.indexing.sources.document import from_table
from lateshard.indexing.sources.regrouping import spills_by_bucket
from lateshard.indexing.sources.splits import find_splits
from lateshard.indexing.sources.staging import Summary, load_bucket, stage_split, summarize
from lateshard.indexing.storage.store import Store


class Read(NamedTuple):
    documents: dict
    summary: Summary
    buckets: list


def stage(*sources, buckets=1, exclude=None, store=None, **options):
    options = SourceOptions(**options)
    store = store or Store(f"memory://{uuid.uuid4().hex}")
    splits = find_splits(sources, options, exclude)
    staged = [stage_split(split, at, options, store, "staging", buckets) for at, split in enumerate(splits)]
    # Reversed, because the order in which workers finish must not matter.
    holders = spills_by_bucket(store, InProcess(), staged[::-1], "staging", buckets)
    loaded = [load_bucket(store, spills, bucket) for bucket, spills in enumerate(holders)]
    store.delete(spill.key for spills in holders for spill in spills)
    documents = {each.id: each for bucket in loaded for each in from_table(bucket.table)}
    return Read(documents, summarize(staged[::-1]), loaded)


def texts(*sources, **options):
    return {id: document.text for id, document in stage(*sources, **options).documents.items()}


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def jsonl(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows)
