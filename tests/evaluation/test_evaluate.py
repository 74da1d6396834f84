import json
import math
from html.parser import HTMLParser

import ir_measures
import numpy as np
import pytest
from typer.testing import CliRunner

import lateshard
from lateshard.api.evaluating import evaluate
from lateshard.cli.main import app
from lateshard.indexing.core.errors import InputError
from lateshard.indexing.evaluation import gate, metrics
from lateshard.indexing.evaluation.judged import load_judged
from lateshard.indexing.models.loaded import Models
from lateshard.indexing.models.maxsim import MaxSimEncoder
from lateshard.indexing.modes.maxsim import scorer
from lateshard.indexing.modes.splade import Splade
from lateshard.indexing.search.snapshot import Snapshot
from lateshard.indexing.shards.catalog import Catalog
from lateshard.indexing.storage.log import Log
from lateshard.indexing.storage.store import Store
from tests.evaluation.conftest import MARKUP

MODES = ["maxsim", "splade", "bm25", "hybrid"]


def ndcg(ids, grades):
    def gain(values):
        return sum(value / math.log2(rank + 2) for rank, value in enumerate(values))

    return gain([grades.get(id, 0) for id in ids[:10]]) / gain(sorted(grades.values(), reverse=True))


def found(collection, mode, k=10, **options):
    search = collection.index.search
    return {
        id: [hit.id for hit in search(text, k, mode=mode, **options)] for id, text in collection.texts.items()
    }


def snapshot_of(collection):
    log = Log(Store(collection.files[0]))
    return Snapshot(Catalog(log.store, log.head()))


@pytest.fixture(scope="module")
def output(tmp_path_factory):
    return tmp_path_factory.mktemp("output")


@pytest.fixture(scope="module")
def summary(collection, output):
    options = {"runs": output / "runs", "report": output / "new" / "report.html", "group_by": "language"}
    return evaluate(*collection.files, **options)


@pytest.mark.parametrize("mode", MODES)
def test_quality_is_that_of_a_users_search(collection, summary, mode):
    grades, values = collection.grades, summary[mode]
    each = [ndcg(ids, grades[id]) for id, ids in found(collection, mode).items()]
    assert values["nDCG@10"] == pytest.approx(np.mean(each)) and values["queries"] == 12
    assert values["groups"]["en"]["nDCG@10"] == pytest.approx(np.mean(each[::2]))
    recalls = [len(grades[id].keys() & ids) / 3 for id, ids in found(collection, mode, 1000).items()]
    assert values["R@1000"] == pytest.approx(np.mean(recalls))
    low, high = values["intervals"]["nDCG@10"]
    assert low < values["nDCG@10"] < high
    sizes = collection.index.info()["bytes"]
    assert values["bytes"] == sum(sizes[name] for name in MODES[:3] if mode in (name, "hybrid"))


def test_a_query_with_no_hits_counts_as_zero(collection, summary):
    assert found(collection, "bm25")[MARKUP] == []
    assert summary["bm25"]["queries"] == 12 and summary["bm25"]["R@1000"] <= 11 / 12 * 2 / 3


@pytest.mark.parametrize("mode", MODES)
def test_a_run_gives_the_same_figures_elsewhere(collection, summary, output, mode):
    run = list(ir_measures.read_trec_run(str(output / "runs" / f"{mode}.trec")))
    for name in metrics.MEASURES:
        each = ir_measures.iter_calc([ir_measures.parse_measure(name)], collection.grades, run)
        assert summary[mode][name] == pytest.approx(sum(metric.value for metric in each) / 12)


def test_ties_keep_their_order_and_ids_stay_one_word(tmp_path):
    index = lateshard.create(tmp_path / "index", model=None)
    index.upsert([{"id": f"copy {number}", "text": "apple"} for number in range(5)])
    second = index.search("apple")[1].id
    (tmp_path / "q.csv").write_text("id,text\n1,apple\n")
    (tmp_path / "j.csv").write_text(f"qid,doc_id\n1,{second}\n")
    files = [tmp_path / name for name in ("index", "q.csv", "j.csv")]
    assert evaluate(*files, runs=tmp_path)["bm25"]["RR@10"] == 0.5
    run = ir_measures.read_trec_run(str(tmp_path / "bm25.trec"))
    assert ir_measures.RR.calc_aggregate({"1": {second.replace(" ", "%20"): 1}}, run) == 0.5


def test_splade_costs(collection, summary):
    snapshot = snapshot_of(collection)
    splade = Models(snapshot.manifest.settings).splade
    queries = [set(terms.tolist()) for terms, _ in splade.encode_queries([*collection.texts.values()])]
    chunks = []
    for number, _, rows in snapshot.catalog.by_shard(
        np.flatnonzero(snapshot.live), snapshot.catalog.chunk_base
    ):
        stored = snapshot.catalog.shards[number].encoded(Splade(), rows)
        chunks += [set(terms.tolist()) for terms in np.split(stored["terms"], stored.offsets[1:-1])]
    values = summary["splade"]
    assert values["query_nonzeros"] == pytest.approx(np.mean([*map(len, queries)]))
    assert values["chunk_nonzeros"] == pytest.approx(np.mean([*map(len, chunks)]))
    assert values["flops"] == pytest.approx(
        np.mean([len(one & other) for one in queries for other in chunks])
    )


def test_the_report_holds_users_text_as_text(summary, output):
    tags, texts = [], []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.handle_data = texts.append
    parser.feed((output / "new" / "report.html").read_text(encoding="utf-8"))
    assert not {"script", "link"} & {tag for tag, _ in tags}
    assert [attributes["src"][:19] for _, attributes in tags if "src" in attributes] == [
        "data:image/svg+xml;"
    ]
    assert MARKUP in texts and f"{summary['maxsim']['nDCG@10']:.3f}" in texts
    assert "Queries on which the modes differ most" in texts


def test_the_gate_measures_the_default_mode(collection, summary):
    snapshot, judged = snapshot_of(collection), load_judged(*collection.files[1:])
    assert gate.ndcg(snapshot, Models(snapshot.manifest.settings), judged) == summary["maxsim"]["nDCG@10"]


def test_each_query_is_encoded_once(collection, monkeypatch):
    encoded, encode = [], MaxSimEncoder.encode_queries
    monkeypatch.setattr(
        MaxSimEncoder, "encode_queries", lambda self, texts: encoded.extend(texts) or encode(self, texts)
    )
    evaluate(*collection.files, limit=3)
    assert encoded[1:] == [collection.texts[id] for id in ("q0", "q4", "q8")]  # The first is the warm-up.


def test_with_no_judgments_search_is_compared_with_exact_search(collection):
    pairs = zip(
        found(collection, "maxsim").values(), found(collection, "maxsim", exact=True).values(), strict=True
    )
    shares = [len({*pruned} & {*exact}) / 10 for pruned, exact in pairs]
    assert evaluate(*collection.files[:2])["maxsim"]["agreement@10"] == pytest.approx(np.mean(shares))
    pruned, exact = (metrics.Ranking(np.array(numbers), np.zeros(2)) for numbers in ([1, 2], [2, 3]))
    assert metrics.agreement([pruned], [exact]).tolist() == [0.5]
    assert metrics.best_found([pruned, exact], [exact, pruned]).tolist() == [1, 0]


@pytest.mark.parametrize("files", [2, 3])
def test_best_found_shows_a_search_that_loses_its_best_hit(collection, monkeypatch, files):
    assert evaluate(*collection.files[:files], modes=["maxsim"])["maxsim"]["best_found"] == 1
    best = scorer.likely_best
    monkeypatch.setattr(scorer, "likely_best", lambda *given: tuple(each[1:] for each in best(*given)))
    assert evaluate(*collection.files[:files], modes=["maxsim"])["maxsim"]["best_found"] < 0.5


def test_the_command(collection, summary):
    index, queries, qrels = map(str, collection.files)
    command = ["eval", index, "--queries", queries, "--qrels", qrels, "--mode", "bm25"]
    printed = json.loads(CliRunner().invoke(app, [*command, "--json"], catch_exceptions=False).stdout)
    assert list(printed) == ["bm25"] and printed["bm25"]["R@100"] == summary["bm25"]["R@100"]
    assert printed["bm25"].keys() >= {
        "nDCG@10",
        "RR@10",
        "p50_ms",
        "p95_ms",
        "encode_p50_ms",
        "search_p95_ms",
    }
    table = CliRunner().invoke(app, [*command, "--group-by", "language"], catch_exceptions=False).stdout
    assert f"{summary['bm25']['nDCG@10']:.3f}" in table and MARKUP in table


def test_wrong_requests(collection, tmp_path):
    index, queries, qrels = collection.files
    for options, cause in [
        ({"modes": "dense"}, "modes"),
        ({"baselines": "bert"}, "dense:MODEL"),
        ({"group_by": "tongue"}, "no 'tongue' field.*Language"),
        ({"limit": 0}, "limit"),
        ({"report": qrels}, "one of the input files"),
        ({"runs": qrels}, "Cannot write"),
    ]:
        with pytest.raises(InputError, match=cause):
            evaluate(index, queries, qrels, **options)
    (tmp_path / "qrels").write_text("q0 0 0 1\n")
    with pytest.raises(InputError, match=r"No judged document is in the index.*'0'.*'d"):
        evaluate(index, queries, tmp_path / "qrels")
    (tmp_path / "q.csv").write_text("id,text\nblank,\n")
    with pytest.raises(InputError, match="Query 'blank': The query is empty"):
        evaluate(index, tmp_path / "q.csv")


@pytest.mark.slow
def test_the_flow_leaves_an_artifact(collection, summary):
    from lateshard.flows.session import prefect_session
    from lateshard.indexing.evaluation.options import EvalOptions

    index, queries, qrels = collection.files
    with prefect_session():
        from prefect.artifacts import Artifact

        from lateshard.flows.evaluate import evaluate as flow

        result = flow(str(index), EvalOptions(queries=queries, qrels=qrels, modes=["bm25"]))
        rows = json.loads(Artifact.get("lateshard-evaluation").data)
    assert result["bm25"]["nDCG@10"] == summary["bm25"]["nDCG@10"]
    assert {"name": "bm25 nDCG@10", "value": result["bm25"]["nDCG@10"]} in rows
