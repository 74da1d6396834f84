"""Small commits, whose shards hold nothing but their own names."""

import time

from lateshard.indexing.maintenance.gc import collect
from lateshard.indexing.settings import IndexSettings
from lateshard.indexing.storage.commit import begin, commit
from lateshard.indexing.storage.log import Log
from lateshard.indexing.storage.manifest import Manifest, ShardRef
from lateshard.indexing.storage.store import Store

EMPTY = Manifest(settings=IndexSettings(model=None, chunk_tokens=180, overlap=20))
DAY = 24 * 3600


def shard(write, name):
    file = write.store.put(write.key(f"{name}/text.arrow"), name.encode())
    return ShardRef(name=name, files={"text": file}, documents=1, chunks=1)


def appending(*shards):
    return lambda head: (head or EMPTY).but(shards=(*(head or EMPTY).shards, *shards))


def add(log, name):
    write = begin(log)
    return commit(log, write, "upsert", appending(shard(write, name)), {"added": 1})


def replace(log, name):
    write = begin(log)
    manifest = EMPTY.but(shards=(shard(write, name),))
    return commit(log, write, "build", lambda head: manifest)


def reopen(log, ahead=0):
    """The same index as another process sees it, whose clock is `ahead` seconds fast."""
    return Log(Store(log.store.url), clock=lambda: time.time() + ahead)


def contents(log, version=None):
    """What a new reader finds in each shard's file."""
    reader = reopen(log)
    manifest = reader.at(version) if version else reader.head()
    return [reader.store.get(shard.files["text"]).decode() for shard in manifest.shards]


def sweep(log):
    """GC with no retention and no grace."""
    return collect(reopen(log), retain_seconds=0, grace_seconds=0)


def keys(log):
    return {entry.key for entry in log.store.list()}
