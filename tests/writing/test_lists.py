"""Inverted lists that span shards: who writes them, that they change no hit, and that they survive every race."""

import gc
import random
import weakref
from itertools import count

import numpy as np
import pytest

import lateshard
from lateshard.api.index import Index
from lateshard.indexing.core.errors import DamagedError
from lateshard.indexing.core.runner import InProcess
from lateshard.indexing.modes.maxsim import listing, opening, training
from lateshard.indexing.modes.sparse import listing as sparse_listing
from lateshard.indexing.search.snapshot import Snapshot
from lateshard.indexing.shards.catalog import Catalog
from lateshard.indexing.shards.lists import with_lists
from lateshard.indexing.storage.log import Log
from lateshard.indexing.storage.manifest import CodebookRef, FileRef, ListsRef, Manifest, ShardRef
from lateshard.indexing.storage.store import Store
from lateshard.indexing.upkeep.compaction import compact
from lateshard.indexing.upkeep.gc import collect
from lateshard.indexing.upkeep.merge_policy import Policy
from lateshard.indexing.writing import planning
from lateshard.indexing.writing.job import _NO_INDEX
from tests.indexes import sentence
from tests.partitions import search_across
from tests.writing.site import own_documents, texts
from tests.writing.test_faults import run_every_fault

DOCUMENTS = own_documents(1600)
LISTS_ALONE = Policy(lambda manifest: [], is_asked=True)


@pytest.fixture(autouse=True)
def small_limits(monkeypatch):
    """A file for every 100 documents or more, and subcentroids, as a large index has."""
    monkeypatch.setattr(listing, "UNLISTED_VECTORS", 1200)
    monkeypatch.setattr(planning, "SHARD_CHUNKS", 300)
    monkeypatch.setattr(training, "SPLIT_FROM", 0)
    monkeypatch.setattr(training, "LIST_VECTORS", 8)


@pytest.fixture
def filled(site):
    site.build({})
    site.open().upsert(DOCUMENTS[:1200])
    return site


def files_of(site, mode="maxsim"):
    return [shard.lists[mode].file if mode in shard.lists else None for shard in site.log().head().shards]


def assert_each_finds_itself(search, held, gone=()):
    for document in [*held[:: len(held) // 15 + 1], *gone[:5]]:
        ids = [hit.id for hit in search(vectors=document["vectors"], token_ids=document["token_ids"])]
        assert (
            ids[0] == document["id"] if any(each is document for each in held) else document["id"] not in ids
        )


def assert_whole(site, held, gone=()):
    site.sweep()
    assert site.texts().keys() == {document["id"] for document in held}
    assert_each_finds_itself(site.open().search, held, gone)


class Meanwhile(InProcess):
    """Does something once the lists are written, before they are published."""

    def __init__(self, action):
        super().__init__()
        self.action = action

    def map(self, *arguments, stage, **options):
        results = super().map(*arguments, stage=stage, **options)
        if stage == "Listing":
            self.action()
        return results


def test_a_large_write_publishes_one_file_with_its_shards(filled):
    files = files_of(filled)
    assert len(files) > 3 and set(files) == {*filled.log().head().list_files()} and len(set(files)) == 1
    assert filled.open().version == 2
    assert_whole(filled, DOCUMENTS[:1200])
    assert_each_finds_itself(search_across(filled.url, 3), DOCUMENTS[:1200])


def test_small_writes_are_found_at_once_and_get_few_files(filled):
    index = filled.open()
    for first in range(1200, 1600, 16):
        index.upsert(DOCUMENTS[first : first + 16])
        assert_each_finds_itself(index.search, DOCUMENTS[first : first + 1])
        shards = filled.log().head().shards
        assert sum(shard.vectors for shard in shards if not shard.lists) < listing.UNLISTED_VECTORS
    assert 1 < len({*files_of(filled)} - {None}) <= 3
    index.compact()
    assert len({*files_of(filled)}) == 1 and not index.compact().has_changed
    assert_whole(filled, DOCUMENTS)


def test_a_new_version_makes_again_only_what_it_changed(filled, monkeypatch):
    index, made, open_set = filled.open(), [], opening._open_set
    monkeypatch.setattr(opening, "_open_set", lambda *given: made.append(len(given[2])) or open_set(*given))
    assert_each_finds_itself(index.search, DOCUMENTS[:1])
    for at in (1200, 1201):
        index.upsert(DOCUMENTS[at : at + 1])
        index.delete([f"v{at - 1200}"])
        assert_each_finds_itself(index.search, DOCUMENTS[at : at + 1], DOCUMENTS[at - 1200 : at - 1199])
    assert made == [len(files_of(filled)) - 2, 1, 2]


def test_a_reader_lets_go_of_lists_that_were_merged(filled):
    index = filled.open()
    index.upsert(DOCUMENTS[1200:1400])
    index.search(vectors=DOCUMENTS[0]["vectors"])
    sets = [weakref.ref(each) for each in index._snapshot.opened("maxsim")[0]._sets]
    compact(filled.log(), policy=LISTS_ALONE)
    index.refresh()
    gc.collect()
    assert [each() for each in sets] == [None, None]


def test_lists_outlast_some_of_their_shards_and_come_back_with_a_rollback(filled):
    index, before = filled.open(), files_of(filled)
    first_shard = {*index._snapshot.catalog.shards[0].ids.to_pylist()}
    index.delete(first_shard)
    held, gone = (
        [each for each in DOCUMENTS[:1200] if (each["id"] in first_shard) == side] for side in (False, True)
    )
    assert_each_finds_itself(index.search, held, gone)
    index.rollback(2)
    assert files_of(filled) == before
    assert_whole(filled, DOCUMENTS[:1200])


@pytest.mark.parametrize("rival", ["delete", "upsert", "compaction", "rollback"])
def test_a_merge_of_lists_against_another_writer(filled, rival):
    index, held = filled.open(), DOCUMENTS[:1400]
    index.upsert(DOCUMENTS[1200:1400])

    def merge_shards():
        index.delete([f"v{at}" for at in range(1, 1400, 2)])
        index.compact()

    action, held = {
        "delete": (lambda: index.delete(["v0"]), held[1:]),
        "upsert": (lambda: index.upsert(DOCUMENTS[1400:]), DOCUMENTS),
        "compaction": (merge_shards, held[::2]),
        "rollback": (lambda: index.rollback(2), held[:1200]),
    }[rival]
    report = compact(filled.log(), Meanwhile(action), LISTS_ALONE)
    assert report.lists_written == (rival != "compaction")
    assert_whole(filled, held, [each for each in DOCUMENTS[:1400] if not any(each is own for own in held)])


def test_gc_revokes_a_slow_merge_of_lists(filled):
    filled.open().upsert(DOCUMENTS[1200:1400])
    with pytest.raises(lateshard.ConflictError):
        compact(filled.log(), Meanwhile(lambda: collect(filled.log(), 0, 0)), LISTS_ALONE)
    assert_whole(filled, DOCUMENTS[:1400])


def test_damage_is_named_and_refused_and_a_backup_mends_it(filled, tmp_path):
    filled.open().backup(tmp_path / "backup")
    store, [file] = Store(filled.url), {*files_of(filled)}
    data = store.read(file.key)
    store.write(file.key, data[:2000] + bytes([data[2000] ^ 1]) + data[2001:])
    assert [problem.key for problem in filled.open().verify().problems] == [file.key]
    with pytest.raises(DamagedError, match=file.key):
        filled.open().search(vectors=DOCUMENTS[0]["vectors"])
    filled.open().delete([each["id"] for each in DOCUMENTS])
    filled.sweep()
    lateshard.restore(filled.url, tmp_path / "backup")
    assert None not in files_of(filled) and file not in files_of(filled)
    assert_whole(filled, DOCUMENTS[:1200])


@pytest.mark.parametrize("crash", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_a_fault_in_an_upsert_that_writes_and_merges_lists_loses_nothing(site, monkeypatch, crash):
    monkeypatch.setattr(listing, "UNLISTED_VECTORS", 100)
    site.build({})
    site.open().upsert(DOCUMENTS[:12])

    def upsert(site, store):
        Index(Log(store)).upsert(DOCUMENTS[12:24])

    old, new = ({each["id"]: "" for each in DOCUMENTS[:end]} for end in (12, 24))
    run_every_fault(site, upsert, old, new, crash)
    upsert(site, Store(site.url))
    assert [record.operation for record in site.log().versions()][-2:] == ["upsert", "compact"]
    assert len({*files_of(site)}) == 1


def sparse_records(count):
    weights = np.random.default_rng(0).random((count, 3)) + 0.1
    return [
        {
            "id": id,
            "text": text,
            "sparse": dict(zip([at % 7, 7 + at % 11, 18 + at], weights[at].tolist(), strict=True)),
        }
        for at, (id, text) in enumerate(texts(count).items())
    ]


def sparse_answers(search):
    asked = [{"query": sentence("d3", 12), "mode": "bm25"}, {"sparse": {1: 1.0, 9: 2.0}}]
    return [[(hit.id, hit.score) for hit in search(**each, k=300)] for each in asked]


@pytest.fixture
def built_in_pieces(monkeypatch):
    monkeypatch.setattr(planning, "SHARD_CHUNKS", 10)
    monkeypatch.setattr(sparse_listing, "LEAST_CHUNKS", 20)
    monkeypatch.setattr(sparse_listing, "SHARD_CHUNKS", 40)


def test_a_builds_postings_span_its_shards_and_change_no_score(site, built_in_pieces, monkeypatch):
    site.build(sparse_records(200))
    index = site.open()
    for mode in ("splade", "bm25"):
        assert None not in files_of(site, mode)[:16] and len({*files_of(site, mode)[:16]}) <= 5
    assert all(sparse_answers(index.search))
    assert len(index._snapshot.words._windows.table) < len(files_of(site)) / 2

    def assert_as_with_none():
        expected = Index(site.log())
        head = expected._snapshot.manifest
        bare = head.but(shards=tuple(shard.but(lists={}) for shard in head.shards))
        expected._snapshot = Snapshot(Catalog(Store(site.url), bare))
        for search in (index.search, search_across(site.url, 3)):
            assert sparse_answers(search) == sparse_answers(expected.search)

    ids = [shard.ids.to_pylist() for shard in index._snapshot.catalog.shards]
    # A row of a file's first shard, one of a later shard, and then whole shards: a first, a middle and a last one.
    for gone in ([], ids[0][:1], ids[2][:1], ids[4], ids[9], ids[15]):
        index.delete(gone)
        assert_as_with_none()
    index.rollback(1)
    assert_as_with_none()


@pytest.mark.slow
@pytest.mark.parametrize("crash", [False, True])
def test_a_fault_in_a_build_that_writes_postings_leaves_no_index_or_a_whole_one(site, built_in_pieces, crash):
    def build(site, store):
        site.run("build", texts(20), store=store, model="none")

    run_every_fault(site, build, None, texts(20), crash)
    build(site, Store(site.url))
    assert None not in files_of(site, "bm25")


def test_full_shards_get_no_copy_of_their_postings():
    files = {"bm25": FileRef(key="", size=1, checksum="")}
    shard = ShardRef(name="", files=files, documents=1, chunks=20_000, built=True)
    for vectors, runs in [(1 << 20, 2), (3 << 20, 0)]:
        manifest = Manifest(settings=_NO_INDEX.settings, shards=(shard.but(vectors=vectors),) * 6)
        assert len(sparse_listing.plan_lists(manifest, "bm25", 100)) == runs


@pytest.mark.parametrize("eagerness", [listing.UNASKED, listing.ASKED])
def test_merges_are_few_and_bounded_and_come_to_an_end(monkeypatch, eagerness):
    monkeypatch.setattr(listing, "UNLISTED_VECTORS", 1 << 18)
    chooser, names, nothing = random.Random(0), count(), FileRef(key="", size=0, checksum="")
    codebook = CodebookRef(file=nothing, centroids=1, trained_on=1, distortion=1)
    manifest, written = Manifest(settings=_NO_INDEX.settings, codebooks={"c": codebook}), 0
    for _ in range(300):
        size = int(2 ** chooser.uniform(10, 22))
        shard = ShardRef(
            name=str(next(names)), format=2, files={}, documents=1, chunks=1, vectors=size, codebook="c"
        )
        manifest = manifest.but(shards=(*manifest.shards, shard))
        for run in listing.plan_lists(manifest, eagerness):
            vectors, file = sum(each.vectors for each in run), nothing.but(key=str(next(names)))
            places = {each.name: {"maxsim": ListsRef(file=file, place=0, total=vectors)} for each in run}
            manifest, written = with_lists(manifest, places), written + vectors
            assert vectors <= eagerness.vectors
        assert not listing.plan_lists(manifest, eagerness)
    total = sum(shard.vectors for shard in manifest.shards)
    assert len(listing.sets_of(manifest)) <= 3 * total / eagerness.vectors + 6
    assert written <= (3 if eagerness is listing.UNASKED else 30) * total
