"""Every kind of file, damaged in every way, is named by `verify` and never read as if it were whole."""

import re

import pytest

from lateshard.indexing.core.errors import DamagedError
from lateshard.indexing.storage.commit_files import HINT, commit_key
from lateshard.indexing.storage.log import Log
from lateshard.indexing.storage.store import Store
from lateshard.indexing.upkeep.verify import verify
from tests.storage.history import add, add_pages, contents, reopen, replace

FILES = {
    "first record": lambda log: commit_key(1),
    "middle record": lambda log: commit_key(2),
    "head record": lambda log: commit_key(3),
    "body": lambda log: log.tip().body.key,
    "page": lambda log: next(iter(log.latest()[1].pages)).key,
    "shard": lambda log: log.head().shards[0].files["text"].key,
}


def filled(url, names=("aaaa", "bbbb", "cccc")):
    log = Log(Store(url))
    for name in names:
        add(log, name)
    return log


def flipped(data, position):
    return data[:position] + bytes([data[position] ^ 1]) + data[position + 1 :]


def named(log, all_versions=False):
    report = verify(reopen(log), all_versions)
    assert all(log.store.path(problem.key) in problem.message for problem in report.problems)
    assert report.ok == (not report.problems)
    return [problem.key for problem in report.problems]


@pytest.mark.parametrize("harm", ["flip", "cut", "empty", "remove", "swap", "foreign"])
@pytest.mark.parametrize("kind", FILES)
def test_damage_is_named_and_refused(kind, harm, memory_url):
    log, other = filled(memory_url, ["aaaa", "bbbb"]), filled(memory_url + "2", ["xxxx", "yyyy"])
    add_pages(log)
    add_pages(other)
    key = FILES[kind](log)
    data = log.store.read(key)
    replacements = {
        "flip": flipped(data, len(data) // 2),
        "cut": data[:-1],
        "empty": b"",
        "swap": log.store.read(commit_key(2 if kind == "first record" else 1)),
        "foreign": other.store.read(FILES[kind](other)),
    }
    if harm == "remove":
        log.store.delete([key])
    else:
        log.store.write(key, replacements[harm])
    assert named(log) == [key]
    with pytest.raises(DamagedError, match=re.escape(key)):
        contents(log)
        reopen(log).versions()


def test_every_byte_of_a_record_counts(memory_url):
    log = filled(memory_url, ["a"])
    data = log.store.read(commit_key(1))
    for position in range(len(data)):
        log.store.write(commit_key(1), flipped(data, position))
        with pytest.raises(DamagedError):
            reopen(log).tip()


@pytest.mark.parametrize("key", [HINT, commit_key(3)])
def test_a_newer_format_asks_for_an_upgrade(memory_url, key):
    log = filled(memory_url)
    log.store.write(key, log.store.read(key).replace(b'"format":2', b'"format":3'))
    with pytest.raises(DamagedError, match=f"{key} is in format 3.*upgrade"):
        reopen(log).head()


@pytest.mark.parametrize("hint", ["stale", "damaged", "absent"])
@pytest.mark.parametrize("gap", [[], [2], [2, 3]])
def test_no_hint_or_gap_makes_an_older_version_the_head(memory_url, hint, gap):
    log = filled(memory_url, ["a"])
    stale = log.store.read(HINT)
    for name in "bcd":
        add(log, name)
    log.store.write(HINT, stale if hint == "stale" else stale[:-9])
    log.store.delete([commit_key(number) for number in gap] + [HINT] * (hint == "absent"))
    assert log.head().version == reopen(log).head().version == 4
    assert named(log) == [commit_key(number) for number in gap] + [HINT] * (hint == "damaged")
    assert add(reopen(log), "e").version == 5


def test_a_polling_reader_sees_past_a_gap(memory_url):
    reader = filled(memory_url, ["a"])
    reader.head()
    filled(memory_url, ["b", "c"]).store.delete([commit_key(2)])
    assert reader.head().version == 3


def test_another_indexs_hint_is_named(memory_url):
    log, other = filled(memory_url), filled(memory_url + "2")
    log.store.write(HINT, other.store.read(HINT))
    assert named(log) == [HINT]
    with pytest.raises(DamagedError, match=HINT):
        reopen(log).head()


def test_verify_names_every_damaged_file_of_the_versions_asked_for(url):
    log = filled(url, ["a"])
    old = log.head().files()[0].key
    replace(log, "b")
    new = [file.key for file in add(log, "c").files()]
    log.store.delete([old, new[0]])
    log.store.write(new[1], b"x")
    assert named(log) == new
    assert named(log, all_versions=True) == [old, *new]
