"""Queries that are documents too."""

import numpy as np
import pytest

import lateshard
from lateshard.api.evaluating import evaluate
from lateshard.indexing.evaluation import gate
from lateshard.indexing.evaluation.judged import load_judged
from lateshard.indexing.models.loaded import Models
from lateshard.indexing.search.snapshot import Snapshot
from lateshard.indexing.shards.catalog import Catalog
from lateshard.indexing.storage.log import Log
from lateshard.indexing.storage.store import Store
from tests import checkpoints, indexes

CLAIM = "The light laptop has an apple, a banana and a cherry on it, which is not for the cat or the dog."
RECORDS = [
    {"id": "1", "title": "Light laptop", "text": CLAIM},
    {"id": "2", "title": "Light laptop", "text": CLAIM + " It was as at this number."},
    *({"id": f"d{number}", "text": f"light x{number} " * 3} for number in range(15)),
]


@pytest.fixture(scope="module")
def index(tmp_path_factory, model, splade_model):
    folder = tmp_path_factory.mktemp("selves") / "index"
    lateshard.create(folder, model=model, splade_model=splade_model).upsert(RECORDS)
    return folder


def files(index, folder, id, text, grades):
    (folder / "qrels").write_text(
        "".join(f"{id} 0 {document} {grade}\n" for document, grade in grades.items())
    )
    return index, indexes.write_jsonl(folder / "queries.jsonl", [{"id": id, "text": text}]), folder / "qrels"


def run_of(folder, name):
    return [line.split()[2] for line in (folder / f"{name}.trec").read_text().splitlines()]


@pytest.mark.parametrize("text", [CLAIM, f"light  LAPTOP: {CLAIM}", "Light laptop", CLAIM[:-12]])
@pytest.mark.parametrize("grades", [{"2": 1}, {"2": 1, "1": 0}])
def test_a_query_is_left_out_of_its_own_hits(index, tmp_path, text, grades):
    summary = evaluate(*files(index, tmp_path, "1", text, grades), runs=tmp_path)
    for mode, values in summary.items():
        assert (values["nDCG@10"], values["queries_in_index"]) == (1, 1)
        assert "1" not in run_of(tmp_path, mode)


def test_ten_other_hits_are_left_with_no_judgments_too(index, tmp_path):
    evaluate(*files(index, tmp_path, "1", CLAIM, {})[:2], modes="bm25", runs=tmp_path)
    hits = [hit.id for hit in lateshard.open(index).search(CLAIM, 11, mode="bm25")]
    assert ["1", *run_of(tmp_path, "bm25")] == hits


def test_it_stays_if_it_is_judged_relevant(index, tmp_path):
    values = evaluate(*files(index, tmp_path, "1", CLAIM, {"1": 1}), modes="bm25")["bm25"]
    assert (values["nDCG@10"], values["queries_in_index"]) == (1, 0)


@pytest.mark.parametrize(("id", "text"), [("1", "a banana and a cherry"), ("7", CLAIM)])
def test_an_equal_id_or_text_alone_changes_nothing(index, tmp_path, id, text):
    values = evaluate(*files(index, tmp_path, id, text, {"2": 1}), modes="bm25")["bm25"]
    assert values["nDCG@10"] == pytest.approx(1 / np.log2(3))


def test_the_gate_and_the_baselines_leave_it_out(index, tmp_path):
    from sentence_transformers import CrossEncoder

    given = files(index, tmp_path, "1", CLAIM, {"2": 1})
    log = Log(Store(index))
    snapshot = Snapshot(Catalog(log.store, log.head()))
    assert gate.ndcg(snapshot, Models(snapshot.manifest.settings), load_judged(*given[1:])) == 1

    plain = str(checkpoints.plain(tmp_path / "plain"))
    CrossEncoder(plain, num_labels=1).save(str(tmp_path / "cross"), create_model_card=False)
    baselines = [f"dense:{plain}", f"cross-encoder:{tmp_path / 'cross'}"]
    evaluate(*given, modes="bm25", baselines=baselines, runs=tmp_path / "runs")
    runs = [run_of(tmp_path / "runs", file.stem) for file in (tmp_path / "runs").iterdir()]
    assert [sorted(run) for run in runs] == [sorted(record["id"] for record in RECORDS[1:])] * 3
