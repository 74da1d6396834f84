"""Drift, compaction and `maintain`: an index that has grown by small steps stays as good as a fresh one."""

import time

import numpy as np
import pytest

import lateshard
from lateshard.indexing.chunking.chunker import Passage
from lateshard.indexing.core.errors import InputError
from lateshard.indexing.core.runner import InProcess
from lateshard.indexing.core.settings import IndexSettings, ModelPin
from lateshard.indexing.models.loaded import Models
from lateshard.indexing.modes.encoding import Encoding
from lateshard.indexing.modes.maxsim.encoding import model_vectors
from lateshard.indexing.shards import writer
from lateshard.indexing.shards.catalog import Catalog
from lateshard.indexing.sources import staging
from lateshard.indexing.storage.log import Log
from lateshard.indexing.storage.manifest import CodebookRef, FileRef, Manifest, ShardRef
from lateshard.indexing.storage.retention import DAY
from lateshard.indexing.upkeep import merge_policy
from lateshard.indexing.upkeep.maintain import maintain, reason_to_retrain
from lateshard.indexing.upkeep.merge_policy import FAN_IN
from lateshard.indexing.writing import planning
from tests.indexes import sentence
from tests.writing.site import Site, own_documents, recall, records, scores, texts


def own_index(path, *batches):
    index = lateshard.create(path, model=None)
    for batch in batches:
        index.upsert(batch)
    return index


def own_recall(index, documents):
    queries = [document["vectors"][:8] for document in documents[:: len(documents) // 150]]
    return recall(index, queries, {document["id"]: document["vectors"] for document in documents})


def test_a_large_write_on_another_subject_keeps_recall(tmp_path):
    first, second = own_documents(50), own_documents(5000, subject=1, prefix="w")
    grown, fresh = own_index(tmp_path / "a", first, second), own_index(tmp_path / "b", first + second)
    assert own_recall(grown, first + second) >= own_recall(fresh, first + second) - 0.02 > 0.7
    assert (grown.info()["drift"], fresh.info()["drift"]) == pytest.approx((1, 1), abs=0.03)


def test_a_small_write_that_fits_badly_adds_centroids_and_old_scores_stay(tmp_path):
    first, fitting = own_documents(1200)[:1000], own_documents(1200)[1000:]
    index = own_index(tmp_path / "a", first)
    centroids, old = index.info()["centroids"], index.search(vectors=first[0]["vectors"], k=5, exact=True)
    index.upsert(fitting)
    assert index.info()["centroids"] == centroids
    index.upsert(own_documents(200, subject=1, prefix="w"))
    assert index.info()["centroids"] > centroids and index.info()["codebooks"] == 1
    assert 1.1 < index.info()["drift"] < 2
    found = index.rerank(None, [hit.id for hit in old], vectors=first[0]["vectors"], exact=True)
    assert [hit.score for hit in found] == [hit.score for hit in old]


def test_a_merge_opens_a_bounded_number_of_shards(site, monkeypatch):
    monkeypatch.setattr(merge_policy, "MOST_INPUTS", 2)
    site.build({"a": "cat"})
    for id in "bcd":
        site.upsert(**{id: "dog"})
    assert site.open().compact().shards_after == 2
    assert site.texts().keys() == set("abcd")


def test_a_lookup_reads_only_the_shards_that_may_hold_its_id(site, monkeypatch):
    monkeypatch.setattr(staging, "BUCKET_BYTES", 300)
    monkeypatch.setattr(planning, "SHARD_CHUNKS", 3)
    documents = site.build({f"d{number}": "cat " * 10 for number in range(40)})
    catalog = Catalog(site.log().store, site.log().head())
    assert catalog.get("d7").text == documents["d7"]
    assert len(catalog.shards) > 4 and sum(bool(shard.loaded) for shard in catalog.shards) == 1


def test_200_small_appends_stay_bounded(tmp_path):
    index, most_shards, words = lateshard.create(tmp_path / "a", model=None), 0, 0
    for number in range(200):
        documents = own_documents(2, subject=number, prefix=f"{number}-")
        words += len(np.unique([document["token_ids"] for document in documents]))
        report = index.upsert(documents)
        assert report.version == index.version
        most_shards = max(most_shards, index.info()["shards"])
    info = index.info()
    assert (info["documents"], info["codebooks"]) == (400, 1)
    assert most_shards <= 3 * FAN_IN
    assert info["centroids"] <= words  # Each write is on a subject of its own, so all its words are new.
    for number in (0, 99, 199):
        [document, _] = own_documents(2, subject=number, prefix=f"{number}-")
        assert index.search(vectors=document["vectors"])[0].id == document["id"]
    index.gc(0, 0)
    stored = sum(path.stat().st_size for path in (tmp_path / "a" / "writes").rglob("*") if path.is_file())
    assert stored < 1.1 * info["bytes"]["total"]


def test_a_small_upsert_leaves_three_files(site):
    site.build(texts(20))
    before = site.keys()
    site.upsert(a="cat")
    assert len(site.keys() - before) == 3  # its shard, its body and its record


def test_a_large_shard_has_a_file_for_each_part_and_the_same_sizes_are_reported(tmp_path, monkeypatch):
    bundled = own_index(tmp_path / "a", own_documents(200))
    monkeypatch.setattr(writer, "BUNDLE_BYTES", 0)
    apart = own_index(tmp_path / "b", own_documents(200))
    assert [len(list((tmp_path / name).rglob("*.maxsim"))) for name in "ab"] == [0, 1]
    assert bundled.info()["bytes"] == pytest.approx(apart.info()["bytes"], abs=10_000)
    query = own_documents(200)[0]["vectors"]
    assert list(bundled.search(vectors=query)) == list(apart.search(vectors=query))


def test_compaction_changes_no_score(site, model, splade_model):
    site.build(texts(40, words=70), model, splade_model=splade_model)
    for number in range(4):
        site.upsert(**{f"d{number}": sentence(number), f"new{number}": sentence(-number, 90)})
    site.delete("d7", "new1")
    index, asked = (
        site.open(),
        [(sentence(n), mode) for n in range(3) for mode in ("maxsim", "splade", "bm25")],
    )
    old, documents = [scores(index, *each) for each in asked], site.documents()
    report = index.compact()
    assert (report.shards_after, report.rows_dropped, index.info()["deleted_documents"]) == (1, 6, 0)
    assert [scores(index, *each) for each in asked] == old
    assert site.documents() == documents
    assert index.compact().version == report.version


def test_maintain_restores_the_recall_of_a_fresh_build(site, tmp_path, model):
    first, rest = dict.fromkeys("abc", "0 1 2 3 4"), texts(600)
    site.build(first, model)
    for start in range(0, 600, 100):
        site.open().upsert(records(rest)[start : start + 100])
    report = maintain(site.log(), InProcess(), retain_days=0, grace_hours=0)
    assert report.retrained and report.chunks_encoded == 603 and report.gc.deleted_files
    assert report.drift_before > 1.1 and report.drift_after == pytest.approx(1)
    assert site.texts() == first | rest

    fresh = Site(tmp_path / "fresh")
    fresh.build(first | rest, model)
    encoding = Encoding(Models(site.log().head().settings))
    true = model_vectors([Passage("", text) for text in (first | rest).values()], encoding)
    vectors = dict(
        zip(first | rest, np.split(true["vectors"].astype(np.float32), true.offsets[1:-1]), strict=True)
    )
    queries = [vectors[id][2:10] for id in list(rest)[::4]]
    assert recall(site.open(), queries, vectors) >= recall(fresh.open(), queries, vectors) - 0.02 > 0.7

    again = maintain(site.log(), InProcess())
    assert (again.retrained, again.chunks_encoded, again.version) == (None, 0, report.version)


def test_maintains_own_write_collects_nothing_that_its_retention_keeps(site, model):
    site.build({"a": "cat"}, model)
    site.open().upsert(records(texts(20)))
    later = Log(site.log().store, clock=lambda: time.time() + 20 * DAY)
    report = maintain(later, InProcess(), retain_days=30)
    assert report.retrained and report.gc.oldest_retained == 1


def test_maintain_refuses_a_bad_period_before_any_work(site):
    site.build(texts(3))
    site.delete("d0")
    with pytest.raises(InputError, match="retention"):
        maintain(site.log(), InProcess(), retain_days=-1)
    assert site.open().version == 2


@pytest.mark.parametrize(
    ("has_model", "codebooks", "vectors", "distortion", "reason"),
    [
        (True, "a", 1900, 1.05, None),
        (True, "a", 1000, 1.2, "drift is 1.20"),
        (True, "a", 2500, 1.0, "2.5 times"),
        (True, "ab", 400, 1.0, "2 codebooks"),
        (True, "", 0, 0.0, None),
        (False, "ab", 9000, 3.0, None),
    ],
)
def test_the_reasons_to_retrain(has_model, codebooks, vectors, distortion, reason):
    model = ModelPin(name="m", revision="1") if has_model else None
    ref = CodebookRef(file=FileRef(key="k", size=1, checksum="c"), centroids=9, trained_on=1000, distortion=1)
    shard = ShardRef(name="s", files={}, documents=1, chunks=1, vectors=vectors, distortion=distortion)
    manifest = Manifest(
        settings=IndexSettings(model=model, chunk_tokens=9, overlap=0),
        shards=tuple(shard.but(codebook=name) for name in codebooks),
        codebooks=dict.fromkeys(codebooks, ref),
    )
    found = reason_to_retrain(manifest)
    assert reason in found if reason else found is None
