"""Records from Python, and users' own vectors, through real Ray and Prefect."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import lateshard
from lateshard.api import building
from tests import indexes
from tests.flows.runs import artifact_of, flow_runs, tasks_of
from tests.workers.processes import wait_until


def frame(records):
    import pandas

    return pandas.DataFrame(records)


FORMS = {
    "list": list,
    "generator": lambda records: (lateshard.Document(**record) for record in records),
    "DataFrame": frame,
    "Arrow": pa.Table.from_pylist,
}


@pytest.mark.slow
@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_records_are_built_synced_and_upserted_and_never_reach_prefect(tmp_path, client, form):
    from prefect.client.schemas.filters import LogFilter

    path, records = tmp_path / "index", [*indexes.corpus(20), {"id": "first", "text": "a vexquil"}]
    assert lateshard.build(path, form(records), model=None, workers=1).report.added == 21
    records[3] = {"id": "d3", "text": "a zorblat"}
    report = lateshard.sync(path, form(records[1:]), workers=1).report
    assert (report.updated, report.deleted, report.unchanged) == (1, 1, 19)
    index = lateshard.upsert(path, form([{"id": "last", "text": "a quizmop"}]), workers=1)
    assert (index.report.added, len(index)) == (1, 21)
    assert {hit.id for hit in index.search("vexquil zorblat quizmop")} == {"first", "d3", "last"}

    runs = flow_runs(client, path)
    assert [(run.state_name, run.parameters["sources"]) for run in runs] == [("Completed", [])] * 3
    wait_until(lambda: tasks_of(client, runs[-1]).get("publish") == "Completed")
    logs = client.read_logs(LogFilter(flow_run_id={"any_": [run.id for run in runs]}))
    stored = str([each.model_dump() for each in (*runs, *logs)] + [artifact_of(client, run) for run in runs])
    # Invented words, because Prefect names its runs after animals.
    assert not any(word in stored for word in ("vexquil", "zorblat", "quizmop"))


@pytest.mark.slow
def test_own_vectors_are_built_from_parquet(tmp_path, client):
    random = np.random.default_rng(0)
    vectors = random.normal(size=(200, 8, 32)).astype(np.float32)
    vectors /= np.linalg.norm(vectors, axis=-1, keepdims=True)
    columns = {
        "id": [f"d{number}" for number in range(200)],
        "vectors": pa.array(vectors.tolist(), pa.list_(pa.list_(pa.float32()))),
        "token_ids": random.integers(50, size=(200, 8)).tolist(),
        "sparse": pa.array([{number: 1.5} for number in range(200)], pa.map_(pa.int32(), pa.float32())),
    }
    for part in range(2):
        pq.write_table(pa.table(columns).slice(100 * part, 100), tmp_path / f"part-{part}.parquet")

    index = lateshard.build(tmp_path / "index", tmp_path / "*.parquet", model=None, workers=2)
    assert index.report.added == 200 and flow_runs(client, tmp_path / "index")[0].state.is_completed()
    for number in (7, 150):
        assert index.search(vectors=vectors[number], k=1)[0].id == f"d{number}"
        assert [hit.id for hit in index.search(sparse={number: 1.0})] == [f"d{number}"]


def test_few_records_are_upserted_and_wrong_ones_refused_with_no_cluster(changed, monkeypatch):
    monkeypatch.setattr(building, "connect", None)
    index, source = changed
    assert lateshard.upsert(index, [{"id": "new", "text": "a zorblat"}]).report.added == 1
    assert lateshard.upsert(index, []).report.version == 2
    with pytest.raises(lateshard.InputError, match="record 1"):
        lateshard.sync(index, [{"id": "a", "text": "fine"}, {"text": "no id"}])
    with pytest.raises(lateshard.InputError, match="either paths or records"):
        lateshard.sync(index, source, [{"id": "a", "text": "fine"}])
    with pytest.raises(lateshard.InputError, match="at least one source"):
        lateshard.build(index, [])
