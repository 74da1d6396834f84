"""The index kept in each format: it still gives its recorded answers, and damage to any file is caught."""

import json
import re
import shutil
import uuid

import numpy as np
import pytest

import lateshard
from lateshard.indexing.core.errors import DamagedError
from lateshard.indexing.core.runner import InProcess
from lateshard.indexing.modes.maxsim import listing
from lateshard.indexing.modes.maxsim.candidates import NO_BITS, from_lists
from lateshard.indexing.modes.maxsim.probes import Probes
from lateshard.indexing.search.snapshot import Snapshot
from lateshard.indexing.shards.catalog import Catalog
from lateshard.indexing.storage.commit_files import HINT
from lateshard.indexing.storage.log import Log
from lateshard.indexing.storage.store import Store
from lateshard.indexing.upkeep.maintain import maintain
from lateshard.indexing.upkeep.verify import verify
from tests.fixtures.make_format import INDEXES, answer

INDEX = INDEXES[1]
FILES = {path.relative_to(INDEX).as_posix(): path.read_bytes() for path in INDEX.rglob("*") if path.is_file()}


@pytest.mark.parametrize("number", INDEXES)
def test_every_version_gives_its_recorded_answers(number):
    assert lateshard.open(INDEXES[number]).verify().ok
    for recorded in json.loads(INDEXES[number].with_suffix(".json").read_text()):
        index = lateshard.open(INDEXES[number], version=recorded["version"])
        assert (len(index), index.info()["format"]) == (recorded["documents"], number)
        for search in recorded["searches"]:
            expected = [hit | {"score": pytest.approx(hit["score"], rel=0.02)} for hit in search["hits"]]
            assert answer(index, search["asked"]) == expected


@pytest.mark.parametrize("version", [3, 8])
def test_the_stored_lists_of_format_2_lead_to_every_chunk(version):
    snapshot = lateshard.open(INDEXES[2], version=version)._snapshot
    [group] = snapshot.opened("maxsim")
    modes = {mode for shard in snapshot.manifest.shards for mode in shard.lists}
    assert modes == ({"maxsim", "splade", "bm25"} if version == 8 else {"maxsim"}) and len(
        group.codebook.subcentroids
    )
    keys = np.arange(256 * 64)
    found = from_lists(group.lists, Probes(keys, np.ones((1, len(keys), 32), np.uint8)), NO_BITS, 100)
    assert sorted(found) == [*range(group.chunks)]


def test_format_2_has_locations_captions_and_outlines(tmp_path):
    index = lateshard.open(shutil.copytree(INDEXES[2], tmp_path / "copy"))
    before = index.search("seals", mode="bm25", per="chunk", explain=True)
    assert sorted(hit.place for hit in before) == ["Pumps › Seals · #s", "Pumps › Seals › Sizes"]
    index.compact()
    assert index.search("seals", mode="bm25", per="chunk", explain=True) == before


def test_maintain_brings_format_1_up_to_date(tmp_path, monkeypatch):
    monkeypatch.setattr(listing, "UNLISTED_VECTORS", 1)
    log = Log(Store(shutil.copytree(INDEX, tmp_path / "copy")))
    assert maintain(log, InProcess()).chunks_encoded == 0
    assert all(shard.format == 2 and "maxsim" in shard.lists for shard in log.head().shards)
    for search in json.loads(INDEX.with_suffix(".json").read_text())[-1]["searches"]:
        assert answer(lateshard.open(tmp_path / "copy"), search["asked"]) == answer(
            lateshard.open(INDEX), search["asked"]
        )


def test_it_is_whole_names_no_path_and_can_be_written_to(tmp_path):
    assert not [key for key, data in FILES.items() if re.search(rb'"/\w+/', data)]
    index = lateshard.open(shutil.copytree(INDEX, tmp_path / "copy"))
    assert index.verify().ok
    held = len(index)
    assert index.info()["format"] == 1
    index.upsert([{"id": "new", "text": "zebra", "vectors": [[1.0] * 8], "sparse": {3: 1.0}}])
    index.compact()
    index.gc(0, 0)
    assert (len(index), index.search("zebra", mode="bm25")[0].id) == (held + 1, "new")
    assert index.verify().ok and index.info()["format"] == 2


def test_its_scores_stay_beside_a_new_words_centroid_and_through_compaction(tmp_path):
    index = lateshard.open(shutil.copytree(INDEX, tmp_path / "copy"))
    word, centroids = [[1.0, -1.0] * 4], index.info()["centroids"]
    before = index.search(vectors=word)
    index.upsert([{"id": "new", "vectors": word, "token_ids": [99]}])
    assert index.info()["centroids"] == centroids + 1
    index.compact()
    new, *old = index.search(vectors=word, token_ids=[99])
    assert (new.id, new.score, old) == ("new", pytest.approx(8, rel=0.02), before)


def kind_of(key):
    return re.sub(r".*\.(?!json)|-\w+\.json|/[0-9/]+\.json|writes/.*/", "", key)


def read_everything(url):
    log = Log(Store(url))
    for version in log.versions():
        Snapshot(Catalog(log.store, log.at(version.version))).load()


@pytest.mark.parametrize("place", ["local", "remote"])
@pytest.mark.parametrize("harm", ["flip", "cut", "swap"])
def test_damage_to_each_kind_of_file_is_named_and_refused(tmp_path, monkeypatch, place, harm):
    store = Store(tmp_path / "copy" if place == "local" else f"memory://{uuid.uuid4().hex}/copy")
    for key, data in FILES.items():
        store.write(key, data)
    kinds = {kind_of(key): key for key in sorted(FILES) if FILES[key]}
    parts = {"keys", "text", "filters", "bm25", "splade", "maxsim", "deleted", "codebook"}
    assert kinds.keys() == {HINT, "commits", "body", "page", *parts}

    for kind, key in kinds.items():
        data, middle = FILES[key], len(FILES[key]) // 2
        # The hardest swap to notice is with another file of the same kind.
        other = max(
            (each for each in sorted(FILES) if FILES[each] != data), key=lambda each: kind_of(each) == kind
        )
        flipped = data[:middle] + bytes([data[middle] ^ 1]) + data[middle + 1 :]
        store.write(key, {"flip": flipped, "cut": data[:-1], "swap": FILES[other]}[harm])
        monkeypatch.setenv("LATESHARD_CACHE", str(tmp_path / f"cache-{kind}"))
        assert [problem.key for problem in verify(Log(store), all_versions=True).problems] == [key]
        if key == HINT:  # It only saves a listing, so readers go on without it.
            assert Log(store).head().version == lateshard.open(INDEX).version
        else:
            with pytest.raises(DamagedError, match=re.escape(key)):
                read_everything(store.url)
        store.write(key, data)
