import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from lateshard.indexing.core.errors import InputError, NotFoundError, StoreError
from lateshard.indexing.core.settings import ModelPin
from lateshard.indexing.storage.commit import begin, commit
from lateshard.indexing.storage.commit_files import HINT
from lateshard.indexing.storage.log import Log
from lateshard.indexing.storage.manifest import FileRef, ShardRef
from lateshard.indexing.storage.store import Store
from lateshard.indexing.upkeep.gc import collect
from lateshard.indexing.upkeep.rollback import rollback
from lateshard.indexing.upkeep.verify import verify
from tests.faults import FaultyStore
from tests.storage.history import EMPTY, add, appending, contents, keys, reopen, replace, shard, sweep


def test_a_history_on_every_store(url):
    log = Log(Store(url))
    assert log.head_or_none() is None
    for use in (Log.head, Log.versions, verify, collect):
        with pytest.raises(NotFoundError, match="lateshard build"):
            use(log)
    assert [add(log, "a").version, add(log, "b").version, replace(log, "c").version] == [1, 2, 3]
    assert (contents(log, 1), contents(log, 2), contents(log)) == (["a"], ["a", "b"], ["c"])
    rollback(log, 2)
    assert collect(reopen(log, ahead=60), retain_seconds=0, grace_seconds=0).expired_versions == 3
    assert contents(log) == ["a", "b"]
    assert [(info.version, info.operation, info.counts, info.retained) for info in log.versions()] == [
        (1, "upsert", {"added": 1}, False),
        (2, "upsert", {"added": 1}, False),
        (3, "build", {}, False),
        (4, "rollback", {"restored": 2}, True),
    ]
    assert verify(log, all_versions=True).ok
    for version, message in [(3, "no longer retained"), (5, "does not exist"), (0, "does not exist")]:
        with pytest.raises(NotFoundError, match=message):
            log.at(version)


def test_versions_are_found_among_gc_records_and_across_folders(log):
    for number in range(1, 111):
        replace(log, str(number))
        if number % 20 == 0 and number < 100:
            sweep(log)
    log.store.delete([HINT])
    reader = reopen(log)
    assert [reader.at(n).shards[0].name for n in range(80, 111)] == [str(n) for n in range(80, 111)]
    assert [info.version for info in reader.versions()] == list(range(1, 111))
    assert [info.version for info in reader.versions(limit=31)] == list(range(80, 111))


def test_polling_is_two_reads_and_never_a_listing(log):
    add(log, "a")
    store = FaultyStore(log.store.url)
    reader = Log(store)
    head = reader.head()
    store.calls.clear()
    assert reader.head() is head
    assert len(store.calls) == 2
    sweep(log)
    assert reader.head() is head
    add(log, "b")
    assert reader.head().version == 2
    assert {operation for operation, _ in store.calls} == {"read"}


def test_a_commit_writes_and_a_reader_reads_only_changed_pages(memory_url):
    file = FileRef(key="file", size=0, checksum="")
    shards = [ShardRef(name=f"s{n}", files={"text": file}, documents=1, chunks=1) for n in range(2000)]
    writer, reader = Log(FaultyStore(memory_url)), Log(FaultyStore(memory_url))
    commit(writer, begin(writer), "build", appending(*shards))
    before = reader.head()
    writer.store.calls.clear()
    reader.store.calls.clear()
    del shards[700]
    commit(writer, begin(writer), "delete", lambda head: head.but(shards=shards))
    after = reader.head()
    assert after.shards == tuple(shards)
    assert after.shards[0] is before.shards[0]
    for log in (writer, reader):
        assert 1 <= sum("/page-" in key for _, key in log.store.calls) <= 2


def test_nothing_to_publish_writes_nothing(log):
    head = add(log, "a")
    before = keys(log)
    assert commit(log, begin(log), "delete", lambda head: None) is head
    assert keys(log) == before


@pytest.mark.filterwarnings("ignore:Pydantic serializer")
def test_a_manifest_that_could_not_be_read_is_not_published(log):
    add(log, "a")
    with pytest.raises(ValueError, match="source_read_at"):
        commit(log, begin(log), "sync", lambda head: head.but(source_read_at=None))
    assert reopen(log).head().version == 1


def test_settings_keep_any_text(log):
    manifest = EMPTY.but(
        settings=EMPTY.settings.but(model=ModelPin(name='模型\udc80"content":', revision="r"))
    )
    commit(log, begin(log), "build", lambda head: manifest)
    assert reopen(log).head() == manifest.but(version=1, format=2)


def test_a_write_travels_to_a_worker(log):
    write = begin(log, resumable=True)
    commit(log, write, "build", appending(shard(pickle.loads(pickle.dumps(write)), "a")))
    assert contents(log) == ["a"]


def test_a_copy_opens_anywhere_and_a_replaced_index_is_noticed(tmp_path):
    log, other = Log(Store(tmp_path / "one")), Log(Store(tmp_path / "two"))
    for name in "abc":
        add(log, name)
    add(other, "x")
    log.head()
    shutil.rmtree(tmp_path / "one")
    shutil.move(tmp_path / "two", tmp_path / "one")
    assert add(log, "y").version == 2
    assert contents(log) == ["x", "y"]


def test_a_writer_that_never_saw_a_hint_notices_that_its_index_is_gone(log):
    add(log, "a")
    log.store.delete(keys(log))
    assert add(log, "b").version == 1 and contents(log) == ["b"]


@pytest.mark.parametrize("key", ["corpus.jsonl", "writes/essay.txt", "commits/2024/notes.txt", HINT])
def test_a_folder_of_other_files_is_left_alone(url, key):
    log = Log(Store(url))
    log.store.write(key, b"mine")
    with pytest.raises(InputError, match="holds other files"):
        begin(log)
    with pytest.raises(InputError, match="is a file"):
        begin(Log(Store(f"{url}/{key}")))
    with pytest.raises(NotFoundError):
        sweep(log)
    assert keys(log) == {key}


def test_litter_and_unfinished_writes_do_not_block_a_first_version(log):
    log.store.write(".DS_Store", b"")
    shard(begin(log, resumable=True), "abandoned")
    assert add(log, "a").version == 1


def test_a_path_that_cannot_be_written_is_refused_at_once(tmp_path, monkeypatch):
    (tmp_path / "file").write_bytes(b"")
    with pytest.raises(StoreError, match="file/index"):
        begin(Log(Store(tmp_path / "file" / "index")))
    log = Log(Store(tmp_path / "index"))
    add(log, "a")
    monkeypatch.setattr(os, "access", lambda path, mode: False)  # Permissions do not bind root.
    with pytest.raises(StoreError, match="read-only"):
        begin(log)


WRITER = """
import sys
from tests.storage.history import Log, Store, add
log = Log(Store(sys.argv[1]))
log.tip()
print(flush=True)
sys.stdin.read()
for n in range(int(sys.argv[3])):
    print(add(log, f"{sys.argv[2]}-{n}").version, f"{sys.argv[2]}-{n}")
"""


@pytest.mark.parametrize(("kind", "each"), [("local", 25), pytest.param("s3", 4, marks=pytest.mark.slow)])
def test_four_processes_lose_no_acknowledged_write(kind, each, request):
    url = request.getfixturevalue(f"{kind}_url")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    commands = [[sys.executable, "-c", WRITER, url, name, str(each)] for name in "abcd"]
    writers = [subprocess.Popen(command, cwd=Path(__file__).parents[2], **pipes) for command in commands]
    for writer in writers:
        writer.stdout.readline()
    for writer in writers:
        writer.stdin.close()
    lines = []
    for writer in writers:
        with writer:
            lines += [line.split() for line in writer.stdout]
    acknowledged = sorted((int(version), name) for version, name in lines)
    log = Log(Store(url))
    assert [version for version, _ in acknowledged] == list(range(1, 4 * each + 1))
    assert contents(log) == [name for _, name in acknowledged]
    assert verify(log, all_versions=True).ok
