"""Small commits, whose shards hold nothing but their own names."""

import time

import numpy as np

from lateshard.indexing.core.settings import IndexSettings
from lateshard.indexing.filters.keys import filter_arrays
from lateshard.indexing.storage.arrays import bundle, pack, unpack
from lateshard.indexing.storage.commit import begin, commit
from lateshard.indexing.storage.log import Log
from lateshard.indexing.storage.manifest import Manifest, ShardRef
from lateshard.indexing.storage.pages import LONGEST_PAGE
from lateshard.indexing.storage.store import Store
from lateshard.indexing.upkeep.gc import collect

EMPTY = Manifest(settings=IndexSettings(model=None, chunk_tokens=180, overlap=20))


def shard(write, name):
    def strings(*fields):
        offsets = {f"{field}_offsets": np.array([0, len(name.encode())]) for field in fields}
        return dict.fromkeys(fields, np.frombuffer(name.encode(), np.uint8)) | offsets

    parts = {
        "text": strings("title", "text", "metadata"),
        "keys": strings("id") | dict.fromkeys(("key", "digest", "origin", "stamp"), np.zeros(1, np.uint64)),
        "filters": filter_arrays([{}]),
    }
    file = write.store.put(write.key(f"{name}/shard"), pack(bundle(parts)))
    return ShardRef(
        name=name, files=dict.fromkeys(parts, file), bundled=dict.fromkeys(parts, 1), documents=1, chunks=1
    )


def appending(*shards):
    return lambda head: (head or EMPTY).but(shards=(*(head or EMPTY).shards, *shards))


def add(log, name):
    write = begin(log)
    return commit(log, write, "upsert", appending(shard(write, name)), {"added": 1})


def replace(log, name):
    write = begin(log)
    manifest = EMPTY.but(shards=(shard(write, name),))
    return commit(log, write, "build", lambda head: manifest)


def add_pages(log):
    """Adds so many shards that the body cannot list them all."""
    write = begin(log)
    first = shard(write, "many")
    return commit(
        log, write, "upsert", appending(*(first.but(name=f"s{n}") for n in range(LONGEST_PAGE + 1)))
    )


def reopen(log, ahead=0):
    """The same index as another process sees it, whose clock is `ahead` seconds fast."""
    return Log(Store(log.store.url), clock=lambda: time.time() + ahead)


def contents(log, version=None):
    """What a new reader finds in each shard's file."""
    reader = reopen(log)
    manifest = reader.at(version) if version else reader.head()
    return [bytes(unpack(reader.store.get(s.files["text"]))["text/text"]).decode() for s in manifest.shards]


def sweep(log):
    """GC with no retention and no grace."""
    return collect(reopen(log), retain_seconds=0, grace_seconds=0)


def keys(log):
    return {entry.key for entry in log.store.list()}
