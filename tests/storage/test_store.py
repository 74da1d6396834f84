"""One contract for every kind of store."""

import importlib.util
import pickle
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from lateshard.indexing.core.errors import DamagedError, InputError, NotFoundError, StoreError
from lateshard.indexing.storage.store import Store
from tests.faults import FaultyStore
from tests.s3 import SECRET, environment


def test_reads_back_what_was_written(url, tmp_path):
    store = Store(url)
    assert (store.list(), store.children(), store.exists("a/b"), store.is_file()) == ([], [], False, False)
    with pytest.raises(NotFoundError, match="a/b"):
        store.read("a/b")
    for data in (b"first", b"", b"second"):
        store.write("a/b", data)
        assert store.read("a/b") == data
    assert pickle.loads(pickle.dumps(store)).read("a/b") == b"second"
    store.download("a/b", tmp_path / "copy")
    assert (tmp_path / "copy").read_bytes() == b"second"
    assert store.exists("a/b")
    assert Store(f"{url}/a/b").is_file()


def test_reads_a_range_of_bytes(url):
    store = Store(url)
    store.write("a", b"0123456789")
    assert [store.read_range("a", *span) for span in [(0, 3), (4, 5), (8, 20), (3, 3)]] == [
        b"012",
        b"4",
        b"89",
        b"",
    ]
    with pytest.raises(NotFoundError):
        store.read_range("b", 0, 1)


def test_lists_one_folder_and_deletes_exact_keys(url):
    store = Store(url)
    Store(url + "-neighbour").write("x", b"1")
    for key in ("a/1", "a/b/文書 2", "ab/3", "a/[1]", "a/*"):
        store.write(key, b"123")
    assert [entry.key for entry in store.list("a/")] == ["a/*", "a/1", "a/[1]", "a/b/文書 2"]
    assert store.children() == ["a", "ab"]
    assert all(entry.size == 3 and abs(entry.modified - time.time()) < 1000 for entry in store.list())
    store.delete(["a/*", "a/[1]", "a/b/文書 2", "absent"])
    assert [entry.key for entry in store.list()] == ["a/1", "ab/3"]


def test_one_of_many_creators_wins(url):
    store = Store(url)
    with ThreadPoolExecutor(4) as pool:
        won = list(pool.map(lambda n: store.create("key", bytes([n]) * 1000), range(4)))
    assert won.count(True) == 1
    assert store.read("key") == bytes([won.index(True)]) * 1000
    assert [entry.key for entry in store.list()] == ["key"]


def test_get_refuses_a_changed_or_missing_file(url):
    store = Store(url)
    array = np.arange(12, dtype=np.int32).reshape(3, 4)[:, ::2]
    ref = store.put("file", array)
    assert store.get(ref) == array.tobytes()
    for damaged in (bytes(ref.size), b"short"):
        store.write("file", damaged)
        with pytest.raises(DamagedError, match="/file is damaged"):
            store.get(ref)
    store.delete(["file"])
    with pytest.raises(DamagedError, match="/file is missing"):
        store.get(ref)


@pytest.mark.parametrize("key", ["../x", "a/../../x", "/x", "", "a//b", "..\\x", "a\0", "a?versionId=1"])
def test_keys_stay_inside_the_index(local_url, key):
    store = FaultyStore(local_url)
    for use in (store.read, lambda key: store.write(key, b""), lambda key: store.delete([key])):
        with pytest.raises(DamagedError, match="not inside"):
            use(key)
    assert store.calls == []


def test_local_paths_become_absolute_and_nothing_is_created(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    for url in ("docs", "./docs/", "~/docs", tmp_path / "docs", f"file://{tmp_path}/docs"):
        store = Store(url)
        assert (store.url, store.name, store.is_local) == (str(tmp_path / "docs"), "docs", True)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    "url", ["", "s3://", "nope://a/b", "s3://me:hush@bucket/a", "s3://bucket/a?sig=hush"]
)
def test_bad_urls_are_refused_without_echoing_secrets(url):
    with pytest.raises(InputError) as raised:
        Store(url)
    assert "hush" not in str(raised.value)


@pytest.mark.parametrize(("url", "extra"), [("gs://a/b", "gcs"), ("az://a/b", "azure")])
def test_a_missing_driver_names_its_extra(url, extra, monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(InputError, match=rf"lateshard\[{extra}\]"):
        Store(url)


def test_failures_name_the_path_and_hide_signatures(memory_url):
    def refuse():
        raise RuntimeError("refused https://store.invalid/a?sig=hush today")

    store = FaultyStore(memory_url)
    store.once("write", refuse)
    with pytest.raises(StoreError, match=f"{memory_url}/a: refused https://store.invalid/a today"):
        store.write("a", b"")


def test_an_unreachable_store_is_a_failure_not_an_absence(monkeypatch):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        for name, value in environment(f"http://127.0.0.1:{deaf.getsockname()[1]}").items():
            monkeypatch.setenv(name, value)
        with pytest.raises(StoreError, match="s3://bucket/index/key") as raised:
            Store("s3://bucket/index").exists("key")
    assert SECRET not in str(raised.value)


def test_the_log_needs_no_heavy_library():
    code = (
        "import sys, lateshard.indexing.storage.commit;"
        "sys.exit(sorted({'numpy', 'pyarrow', 'fsspec'} & set(sys.modules)) or 0)"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
