"""A disk with no room, under an index or under the cache."""

import errno
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from fsspec.implementations.memory import MemoryFileSystem

from lateshard.indexing.core.errors import NotFoundError, StoreError
from lateshard.indexing.storage import cache
from lateshard.indexing.storage.cache import Cache
from lateshard.indexing.storage.log import Log
from lateshard.indexing.storage.store import Store
from lateshard.indexing.upkeep.gc import collect
from lateshard.indexing.upkeep.rollback import rollback
from lateshard.indexing.upkeep.verify import verify
from tests.faults import FaultyStore, FullStore
from tests.storage.history import add, contents, keys, reopen, replace


@pytest.fixture
def log(local_url):
    log = Log(Store(local_url))
    for name in "abcd":
        replace(log, name)
    return log


@pytest.mark.parametrize("overdrawn", [0, 2])
def test_gc_makes_room_for_its_record(log, tmp_path, overdrawn):
    roomy = Log(Store(shutil.copytree(log.store.url, tmp_path / "roomy")))
    full = Log(FullStore(log.store.url, overdrawn))
    with pytest.raises(StoreError, match=r"No space.*lateshard gc"):
        add(full, "e")
    assert collect(full, 0, 0) == collect(roomy, 0, 0)
    assert keys(log) == keys(roomy) and verify(log, all_versions=True).ok
    add(full, "e")
    assert contents(log) == ["d", "e"]


def test_gc_with_nothing_to_give_up_harms_no_version(log):
    with pytest.raises(StoreError, match="is full"):
        collect(Log(FullStore(log.store.url, overdrawn=2)), retain_seconds=1e9)
    assert contents(log, 1) == ["a"] and verify(log, all_versions=True).ok


def test_a_rollback_that_takes_the_room_keeps_its_files(log):
    slow, full = Log(FaultyStore(log.store.url)), Log(FullStore(log.store.url, overdrawn=2))

    def stop():
        raise KeyboardInterrupt

    def collect_up_to_its_record():
        full.store.once("create", stop)
        with pytest.raises(KeyboardInterrupt):
            collect(full, 0, 0)

    slow.store.once("create", collect_up_to_its_record)
    rollback(slow, 1)
    collect(reopen(log), 0, 0)
    assert contents(log) == ["a"] and verify(log, all_versions=True).ok
    with pytest.raises(NotFoundError):
        rollback(log, 2)


def test_a_full_cache_gives_up_its_old_copies_and_then_names_its_folder(
    memory_url, cache_folder, monkeypatch
):
    get_file = MemoryFileSystem.get_file

    def onto_small_disk(self, source, target):
        if sum(path.stat().st_size for path in Path(target).parent.iterdir()) + self.size(source) > 1500:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        get_file(self, source, target)

    monkeypatch.setattr(MemoryFileSystem, "get_file", onto_small_disk)
    monkeypatch.setattr(cache, "LEASE_SECONDS", 0)
    store = Store(memory_url)
    assert [Cache(store).path(store.put(key, bytes(1000))).exists() for key in "ab"] == [True, True]
    with pytest.raises(StoreError, match=f"{cache_folder}.*No space.*LATESHARD_CACHE"):
        Cache(store).path(store.put("c", bytes(2000)))


FILLING = """
import itertools, os, sys, pytest, lateshard
folder, remote = sys.argv[1:]
lateshard.create(remote, model=None).upsert([{"id": "a", "text": "cat"}])
index = lateshard.create(f"{folder}/index", model=None)
with pytest.raises(lateshard.StoreError, match="No space"):
    for number in itertools.count():
        index.upsert([{"id": "a", "text": f"cat {number}"}])
with pytest.raises(OSError), open(f"{folder}/filler", "wb", buffering=0) as filler:
    while True:
        filler.write(bytes(512))

os.environ["LATESHARD_CACHE"] = f"{folder}/cache"
with pytest.raises(lateshard.StoreError, match=f"{folder}/cache.*No space.*LATESHARD_CACHE"):
    lateshard.open(remote).get("a")
assert index.gc(0, 0).deleted_bytes > 100_000
index.upsert([{"id": "a", "text": "dog"}])
assert index.verify().ok
"""


@pytest.mark.slow
def test_on_a_real_disk_that_is_full(tmp_path, s3_url):
    mounted = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs -o size=512k small "$0" && exec "$@"', tmp_path]
    if not shutil.which("unshare") or subprocess.run([*mounted, "true"], check=False).returncode:
        pytest.skip("This user cannot mount a private file system.")
    assert (
        subprocess.run([*mounted, sys.executable, "-c", FILLING, tmp_path, s3_url], check=False).returncode
        == 0
    )
