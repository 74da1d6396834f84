"""Users' own vectors and records go through the same pipeline as text files."""

import json
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import lateshard
from lateshard.indexing.core.errors import CheckError, ConflictError, InputError
from lateshard.indexing.core.runner import InProcess
from lateshard.indexing.sources import staging
from lateshard.indexing.upkeep.after_write import run_and_tidy
from lateshard.indexing.writing.job import Job
from lateshard.indexing.writing.request import Gate, Request
from tests import indexes
from tests.writing.site import before, counts, own_documents, recall

DOCUMENTS = [
    {**each, "sparse": {at % 7: 1.0 + at, 100 + at: 0.5}} for at, each in enumerate(own_documents(60))
]
MATRIX = pa.list_(pa.list_(pa.float32()))


def table(documents, vectors=MATRIX, sparse="map"):
    weights = [each["sparse"] for each in documents]
    forms = {
        "map": lambda: pa.array(weights, pa.map_(pa.int32(), pa.float32())),
        "struct": lambda: [{str(term): value for term, value in each.items()} for each in weights],
        "lists": lambda: [{"indices": [*each], "values": [*each.values()]} for each in weights],
    }
    return pa.table(
        {
            "id": [each["id"] for each in documents],
            "vectors": pa.array([each["vectors"].tolist() for each in documents], vectors),
            "token_ids": [each["token_ids"] for each in documents],
            "sparse": forms[sparse](),
        }
    )


def parquet(site, documents, **forms):
    pq.write_table(table(documents, **forms), path := site.source.with_suffix(".parquet"), row_group_size=25)
    return path


def from_files(site, operation, path, step=None, **settings):
    job = indexes.job(
        operation, site.url, path, **{"model": "none"} if operation == "build" else {}, **settings
    )
    return run_and_tidy(job, InProcess(), *filter(None, [step]))


def from_records(site, operation, records, gate=Gate(), **options):
    options = {"model": "none", **options} if operation == "build" else options
    request = Request(operation=operation, index=site.url, options=options, gate=gate)
    return run_and_tidy(Job(site.log(), request, records), InProcess())


def assert_holds(site, documents):
    index = site.open()
    assert len(index) == len(documents) and not index.verify().problems
    for each in documents[::7]:
        assert index.search(vectors=each["vectors"], token_ids=each["token_ids"])[0].id == each["id"]
        [hit] = index.search(sparse={max(each["sparse"]): 2.0})
        assert (hit.id, hit.metadata) == (each["id"], {})
        assert hit.score == pytest.approx(2 * each["sparse"][max(each["sparse"])], rel=0.01)


@pytest.mark.parametrize(
    "forms",
    [{}, {"sparse": "struct"}, {"sparse": "lists", "vectors": pa.large_list(pa.list_(pa.float64(), 32))}],
)
def test_vectors_from_parquet(site, forms):
    report = from_files(site, "build", parquet(site, DOCUMENTS, **forms))
    assert counts(report) == (60, 0, 0, 0) and report.chunks_encoded == 60
    assert report.checks["score_agreement"] > 0.9
    assert_holds(site, DOCUMENTS)
    vectors = {each["id"]: each["vectors"] for each in DOCUMENTS}
    assert recall(site.open(), [each["vectors"][:4] for each in DOCUMENTS], vectors) > 0.85


def through_one_buffer(documents):
    buffer = np.empty_like(documents[0]["vectors"])
    for each in documents:
        buffer[:] = each["vectors"]
        yield {**each, "vectors": buffer}


def test_a_generator_may_reuse_its_buffer(site):
    lateshard.create(site.url, model=None).upsert(through_one_buffer(DOCUMENTS))
    assert_holds(site, DOCUMENTS)


def test_every_kind_of_source_gives_the_same_documents(site):
    from_files(site, "build", parquet(site, DOCUMENTS))
    site.source.write_text("\n".join(json.dumps(each, default=np.ndarray.tolist) for each in DOCUMENTS))
    assert counts(from_files(site, "sync", site.source)) == (0, 0, 0, 60)
    as_json = partial(json.dumps, default=np.ndarray.tolist)
    cells = pd.DataFrame(DOCUMENTS).set_index("id").map(as_json).assign(text="")
    cells.to_csv(csv := site.source.with_suffix(".csv"))
    assert counts(from_files(site, "sync", csv)) == (0, 0, 0, 60)
    tensors = pa.FixedShapeTensorArray.from_numpy_ndarray(np.stack([each["vectors"] for each in DOCUMENTS]))
    kinds = [
        DOCUMENTS,
        iter(DOCUMENTS),
        pd.DataFrame(DOCUMENTS),
        pd.DataFrame(DOCUMENTS).set_index("id"),
        table(DOCUMENTS),
        table(DOCUMENTS).to_reader(7),
        table(DOCUMENTS).rename_columns(["ID", "Vectors", "Token IDs", "SPARSE"]),
        through_one_buffer(DOCUMENTS),
        table(DOCUMENTS).to_pandas(),
        table(DOCUMENTS).set_column(1, "vectors", tensors),
    ]
    for records in kinds:
        assert counts(from_records(site, "sync", records)) == (0, 0, 0, 60)
    assert site.open().version == 1


def test_a_sync_follows_vectors_and_spares_upserts(site):
    from_files(site, "build", parquet(site, DOCUMENTS[:50]))
    site.open().upsert(DOCUMENTS[59:])
    edited = [{**DOCUMENTS[0], "vectors": -DOCUMENTS[0]["vectors"]}, *DOCUMENTS[3:55]]
    report = from_files(site, "sync", parquet(site, edited))
    assert counts(report) == (5, 1, 2, 47) and report.chunks_encoded == 6
    assert_holds(site, [*edited, DOCUMENTS[59]])

    report = from_files(site, "build", parquet(site, edited[:-3]))
    assert counts(report) == (0, 0, 3, 50)
    assert_holds(site, [*edited[:-3], DOCUMENTS[59]])


def test_many_buckets_fill_one_shard(site, monkeypatch):
    monkeypatch.setattr(staging, "BUCKET_BYTES", 8000)
    monkeypatch.setattr(staging, "SPILL_BYTES", 20_000)
    monkeypatch.setattr(staging, "_BATCH_BYTES", 5000)
    monkeypatch.setattr(staging, "FAN_OUT", 4)
    plain = [{"id": f"t{at}", "text": "plain words"} for at in range(20)]
    from_records(site, "build", iter(DOCUMENTS + plain))
    assert site.open().info()["shards"] == 1 and len(site.open().search("plain", k=30)) == 20
    assert not [key for key in site.keys() if "scratch" in key]  # noqa: SIM118
    site.delete(*(each["id"] for each in plain))
    assert_holds(site, DOCUMENTS)


def test_a_rebuild_may_change_the_width_and_the_scale(site):
    from_records(site, "build", DOCUMENTS)
    other = [
        {
            **each,
            "vectors": each["vectors"][:, :24],
            "sparse": {at: w / 1e6 for at, w in each["sparse"].items()},
        }
        for each in DOCUMENTS
    ]
    with pytest.raises(InputError, match="24 dimensions, and the others have 32"):
        from_records(site, "sync", other)
    with pytest.raises(ConflictError, match="own vectors meanwhile"):
        late = before("publish", lambda: site.open().upsert([{**DOCUMENTS[0], "id": "late"}]))
        from_files(site, "build", parquet(site, other), late)
    site.delete("late")
    from_records(site, "build", other)
    assert_holds(site, other)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"vectors": [[1.0, 2.0], [3.0]]}, "line 2: document 'b' has `vectors` that are not a matrix"),
        ({"vectors": [1.0, 2.0]}, "line 2: .*shape \\(2,\\)"),
        ({"vectors": [[1.0, 2.0]], "token_ids": [1, 2]}, "line 2: .*2 `token_ids` for 1"),
        ({"vectors": [[1.0, 2.0, 3.0]]}, "'b' has vectors of 3 dimensions"),
        ({"vectors": [[], [1.0, 0.0]]}, "line 2: .*not a matrix"),
        ({"vectors": "[[1. 0.] [0. 1.]]"}, "line 2: .*not a matrix"),
        ({"sparse": [[10, 20], [1, 2]]}, "line 2: .*term ids"),
        ({"sparse": {"indices": [1, 2], "values": [1.0]}}, "line 2: .*term ids"),
        ({"sparse": {"1": -1}}, "line 2: .*weight of -1"),
        ({"sparse": {"cat": 1}}, "line 2: .*term ids"),
    ],
)
def test_bad_vectors_are_named(site, row, message):
    indexes.write_jsonl(site.source, [{"id": "a", "vectors": [[0.0, 1.0]]}, {"id": "b", **row}])
    with pytest.raises(InputError, match=message):
        from_files(site, "build", site.source)
    assert site.log().tip() is None


def test_columns_that_only_share_the_names_stay_metadata(site):
    metadata = {"vectors": ["tick", "mosquito"], "sparse": True, "token_ids": [1, 2]}
    site.build([{"id": "a", "text": "fever", **metadata}])
    assert site.open().get("a").metadata == metadata


def test_with_a_model_an_embedding_stays_metadata(site, model):
    metadata = {"vectors": [0.5, 0.25], "sparse": {"rows": 3}, "token_ids": None}
    site.build([{"id": "a", "text": "fever", **metadata}], model)
    assert site.open().get("a").metadata == metadata


def test_empty_cells_are_the_same_in_files_and_records(site):
    rows = [
        {"id": "a", "vectors": [[1.0, 0.0]], "token_ids": None, "sparse": None},
        {"id": "b", "vectors": [], "token_ids": [], "sparse": {}},
        {"id": "c", "vectors": None, "token_ids": None, "sparse": None},
    ]
    assert site.run("build", rows, model="none").skipped_ids == ("c",)
    assert [each.metadata for each in site.documents().values()] == [{}, {}]
    assert counts(from_records(site, "sync", rows)) == (0, 0, 0, 2)


@pytest.mark.parametrize("lost", [["vectors", "token_ids"], ["sparse"], ["vectors", "token_ids", "sparse"]])
def test_the_gate_stops_a_source_that_has_lost_its_vectors(site, lost):
    documents = [{**each, "text": f"about {each['id']}"} for each in DOCUMENTS]
    from_records(site, "build", documents)
    stripped = [each | dict.fromkeys(lost) for each in documents]
    for operation in ("sync", "build"):
        with pytest.raises(CheckError, match="take the vectors from 60 of 60"):
            from_records(site, operation, stripped)
    assert from_records(site, "sync", stripped[:5] + documents[5:]).updated == 5


def test_a_rebuild_keeps_a_sparse_scale_that_is_near(site):
    from_records(site, "build", [{"id": "a", "sparse": {1: 0.99}}])
    late = before("publish", lambda: site.open().upsert([{"id": "late", "sparse": {1: 1.0}}]))
    site.run("build", [{"id": "a", "sparse": {1: 1.01}}], late)
    assert [hit.id for hit in site.open().search(sparse={1: 1.0})] == ["a", "late"]


def test_a_frames_floats_and_times_are_those_of_parquet(site):
    times = pd.to_datetime(["2024-03-01 09:30:00.123456789", None])
    frame = pd.DataFrame({"id": [1, 2], "text": ["a", "b"], "share": np.float32([0.1, np.nan]), "at": times})
    frame.to_parquet(path := site.source.with_suffix(".parquet"))
    from_files(site, "build", path)
    assert counts(from_records(site, "sync", frame)) == (0, 0, 0, 2)


def test_an_index_with_a_model_refuses_them(site, model):
    with pytest.raises(InputError, match="model='none'"):
        indexes.run("build", site.url, parquet(site, DOCUMENTS), model=model)


@pytest.mark.parametrize("kind", [pd.DataFrame, pa.Table.from_pylist])
def test_a_tables_empty_cells_are_no_metadata(site, kind):
    rows = [
        {"id": 1, "text": "one", "tag": "x"},
        {"id": 2, "text": "two", "tag": None},
        {"id": 3, "text": None},
    ]
    report = lateshard.create(site.url, model=None).upsert(kind(rows))
    assert report.skipped_ids == ("3",)
    assert {id: each.metadata for id, each in site.documents().items()} == {"1": {"tag": "x"}, "2": {}}


def test_records_follow_the_options_of_files(site):
    rows = [{"sku": "a", "blurb": "one"}, {"sku": None, "blurb": "two"}]
    with pytest.raises(InputError, match=r"record 1.*id is empty"):
        from_records(site, "build", rows, id_field="sku", text_field="blurb")
    with pytest.raises(InputError, match="no id field"):
        from_records(site, "build", rows, text_field="blurb", skip_bad_rows=True)
    report = from_records(site, "build", rows, id_field="sku", text_field="blurb", skip_bad_rows=True)
    assert report.bad_rows[0].startswith("record 1") and site.texts() == {"a": "one"}
    assert counts(from_records(site, "sync", rows[:1])) == (0, 0, 0, 1)


def test_a_generator_that_fails_publishes_nothing(site):
    def failing():
        yield {"id": "a", "text": "new"}
        raise OSError("the database has gone")

    site.build({"a": "old"})
    files = site.keys()
    with pytest.raises(OSError, match="database"):
        from_records(site, "sync", failing())
    assert site.keys() == files


def test_an_upsert_in_process_warns_of_poor_compression(site, monkeypatch):
    monkeypatch.setattr("lateshard.indexing.writing.checks.LEAST_AGREEMENT", 0.9999)
    report = lateshard.create(site.url, model=None).upsert(DOCUMENTS)
    assert report.added == 60 and "Compression changes" in report.warnings[0]
