import os
import stat
from concurrent.futures import ThreadPoolExecutor

import pytest

from lateshard.indexing.core.errors import DamagedError, InputError, StoreError
from lateshard.indexing.storage import cache
from lateshard.indexing.storage.cache import Cache
from lateshard.indexing.storage.store import Store
from tests.faults import FaultyStore

LARGE = cache.SMALL_FILE


@pytest.fixture
def checks(monkeypatch):
    checked, check = [], cache.check
    monkeypatch.setattr(cache, "check", lambda *args: (checked.append(args[1].key), check(*args)))
    return checked


def test_paths_hold_the_files_in_order(url):
    store = Store(url)
    contents = [b"", b"one", bytes(LARGE)]
    refs = [store.put(f"f{n}", data) for n, data in enumerate(contents)]
    assert [path.read_bytes() for path in Cache(store).paths(refs + refs)] == contents * 2


def test_a_damaged_or_missing_file_is_named_and_not_kept(url, cache_folder):
    store = Store(url)
    ref = store.put("file", bytes(LARGE))
    for damaged in (b"x" + bytes(LARGE - 1), bytes(LARGE - 1)):
        store.write("file", damaged)
        with pytest.raises(DamagedError, match=f"{url}/file is damaged"):
            Cache(store).path(ref)
    store.delete(["file"])
    with pytest.raises(DamagedError, match=f"{url}/file is missing"):
        Cache(store).path(ref)
    assert list(cache_folder.glob("files/*")) == []


def test_a_local_file_is_used_in_place_and_checked_once_until_it_changes(local_url, checks):
    store = Store(local_url)
    ref = store.put("file", bytes(LARGE))
    path = Cache(store).path(ref)
    assert Cache(store).path(ref) == path and str(path) == store.path("file")
    assert checks == ["file"]
    assert store.children() == ["file"]
    path.chmod(0o600)
    path.write_bytes(b"x" * LARGE)
    os.utime(path, (1, 1))
    with pytest.raises(DamagedError):
        Cache(store).path(ref)


def test_an_unwritable_cache_stops_only_a_remote_index(local_url, memory_url, cache_folder, checks):
    cache_folder.write_bytes(b"a file where the folder should be")
    local, remote = Store(local_url), Store(memory_url)
    ref = local.put("file", bytes(LARGE))
    assert len(set(Cache(local).paths([ref, ref]))) == len(checks) == 1
    with pytest.raises(StoreError, match="LATESHARD_CACHE"):
        Cache(remote).path(remote.put("file", b"data"))


def test_a_copy_is_private_fetched_once_and_replaced_if_changed(memory_url, cache_folder):
    store = FaultyStore(memory_url)
    ref = store.put("file", b"data")
    with ThreadPoolExecutor(4) as pool:
        (path,) = set(pool.map(lambda _: Cache(store).path(ref), range(4)))
    assert store.calls.count(("download", "file")) == 1
    assert [stat.S_IMODE(part.stat().st_mode) for part in (cache_folder, path.parent, path)] == [
        0o700,
        0o700,
        0o600,
    ]
    path.write_bytes(b"evil")
    assert Cache(store).path(ref).read_bytes() == b"data"


def test_the_least_recently_used_copy_goes_first(memory_url, monkeypatch):
    monkeypatch.setenv("LATESHARD_CACHE_BYTES", "3500")
    monkeypatch.setattr(cache, "LEASE_SECONDS", 0)
    store = Store(memory_url)
    files = Cache(store)
    refs = [store.put(f"f{n}", bytes(1000)) for n in range(4)]
    paths = [files.path(refs[n]) for n in (0, 1, 2, 0, 3)]
    assert [path.exists() for path in paths] == [True, False, True, True, True]


def test_files_just_handed_out_outlive_the_bound(memory_url, monkeypatch):
    monkeypatch.setenv("LATESHARD_CACHE_BYTES", "1")
    store = Store(memory_url)
    paths = [Cache(store).path(store.put(f"f{n}", bytes(1000))) for n in range(3)]
    assert all(path.exists() for path in paths)


def test_a_bad_bound_is_refused(memory_url, monkeypatch):
    monkeypatch.setenv("LATESHARD_CACHE_BYTES", "lots")
    with pytest.raises(InputError, match="LATESHARD_CACHE_BYTES"):
        Cache(Store(memory_url))
