"""Sync and maintain, through real Ray and Prefect."""

import sys

import pytest

import lateshard
from lateshard.api import building
from lateshard.flows import upkeep
from lateshard.workers.runner import RayRunner
from tests import indexes
from tests.flows.runs import artifact_of, command, flow_runs, succeeded, version_of

pytestmark = pytest.mark.slow


def test_sync_checks_the_users_queries_before_publishing(changed, tmp_path, named):
    indexes.write_jsonl(tmp_path / "queries.jsonl", [{"_id": "q", "text": indexes.sentence(3)}])
    (tmp_path / "qrels.tsv").write_text("query-id\tcorpus-id\tscore\nq\td3\t1\n")
    arguments = ["sync", "index", "corpus.jsonl", "--queries", "queries.jsonl", "--qrels", "qrels.tsv"]
    status, _, err = command(*arguments, env=named, cwd=tmp_path)
    assert status == 1 and "nDCG@10" in err and "Traceback" not in err, err
    assert version_of(changed[0]) == 1

    report = succeeded(*arguments, "--margin", 1, env=named, cwd=tmp_path)
    assert (report["version"], report["updated"], report["unchanged"]) == (2, 1, 19)
    assert lateshard.open(changed[0]).get("d3").text == "a zebra has moved in"


def test_a_sync_with_nothing_to_do_loads_no_model(reference, client, monkeypatch):
    source, _ = reference
    loaded = []
    plain_exit = RayRunner.__exit__

    def look_and_exit(runner, *exception):
        loaded.extend(runner.map(lambda worker, item: set(sys.modules), [0], stage="Looking")[0])
        plain_exit(runner, *exception)

    monkeypatch.setattr(RayRunner, "__exit__", look_and_exit)
    report = lateshard.sync(source.parent / "index", source, workers=1).report
    assert (report.version, report.unchanged, report.chunks_encoded) == (1, 1000, 0)
    assert "lateshard.indexing.shards.comparison" in loaded
    assert not {"torch", "transformers", "onnxruntime"} & set(loaded)


def test_maintain_retrains_an_index_that_has_outgrown_its_codebook(tmp_path, model, named, client):
    records = indexes.corpus(80)
    indexes.built(tmp_path, records[:20], model=model).upsert(records[20:])
    index = tmp_path / "index"
    report = succeeded("maintain", index, "--retain-days", 0, "--grace-hours", 0, "--workers", 1, env=named)
    assert (
        report["retrained"] and report["chunks_encoded"] == 80 and report["version"] == version_of(index) > 2
    )
    assert lateshard.open(index).search(records[70]["text"], k=1)[0].id == "d70"
    with pytest.raises(lateshard.NotFoundError):
        lateshard.open(index, version=1)
    [run] = flow_runs(client, index)
    assert (
        artifact_of(client, run).items() >= {"outcome": "succeeded", "retrained": report["retrained"]}.items()
    )


def test_maintain_starts_no_ray_for_an_index_in_good_order(changed, client, monkeypatch):
    monkeypatch.setattr(upkeep, "ray_runner", None)
    report = building.maintain(changed[0])
    assert (report.version, report.retrained) == (1, None)
