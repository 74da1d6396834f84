import json
import shutil
import sys

import numpy as np
import pytest

import lateshard
from lateshard.cli.main import main
from lateshard.indexing.evaluation import tuning
from lateshard.indexing.evaluation.metrics import NDCG
from tests import indexes
from tests.partitions import NearPartitions
from tests.servers import asgi_server


@pytest.fixture
def liking(collection, tmp_path):
    """A copy of the index, with queries whose relevant documents are one mode's best hits."""

    def make(count=40, **options):
        path = shutil.copytree(collection.files[0], tmp_path / "index")
        texts = {f"q{at}": indexes.sentence(f"query {at}", 3) for at in range(count)}
        best = {id: collection.index.search(text, 3, **options) for id, text in texts.items()}
        lines = [f"{id} 0 {hit.id} {3 - at}\n" for id, hits in best.items() for at, hit in enumerate(hits)]
        (tmp_path / "qrels").write_text("".join(lines))
        records = [{"id": id, "text": text} for id, text in texts.items()]
        return path, indexes.write_jsonl(tmp_path / "queries.jsonl", records), tmp_path / "qrels"

    return make


def hybrid_ndcg(files, **options):
    return lateshard.evaluate(*files, modes="hybrid", progress=False, **options)["hybrid"][NDCG]


@pytest.mark.parametrize("mode", ["bm25", "splade"])
def test_weights_that_win_are_stored_and_every_search_takes_them(liking, mode):
    files = liking(mode=mode)
    before, old = hybrid_ndcg(files), lateshard.open(files[0])
    assert not lateshard.tune(*files, dry_run=True, progress=False).stored and not old.refresh()

    report = lateshard.tune(*files, progress=False)
    index = lateshard.open(files[0])
    assert report.stored and report.weights[mode] >= 0.9 and index.info()["weights"] == report.weights
    assert report.ndcg_before == pytest.approx(before)
    assert (
        hybrid_ndcg(files)
        == pytest.approx(1)
        == hybrid_ndcg(files, version=old.version, weights=report.weights)
    )
    assert set(lateshard.evaluate(*files, limit=2, progress=False)) == {"maxsim", "splade", "bm25", "hybrid"}

    wanted = old.search("the cat", mode="hybrid", weights=report.weights)
    assert index.search("the cat", mode="hybrid") == wanted != old.search("the cat", mode="hybrid")
    defaults = {"maxsim": 0.5, "splade": 0.2, "bm25": 0.3}
    assert index.search("the cat", mode="hybrid", weights=defaults) == old.search("the cat", mode="hybrid")
    with (
        asgi_server(files[0], partitions=NearPartitions(files[0], 2)) as url,
        lateshard.connect(url) as remote,
    ):
        assert [hit.id for hit in remote.search("the cat", mode="hybrid")] == [hit.id for hit in wanted]


def test_weights_that_do_not_win_are_not_stored(liking, monkeypatch, capsys):
    path, queries, qrels = liking(mode="hybrid")
    command = ["tune", path, "--queries", queries, "--qrels", qrels, "--json"]
    monkeypatch.setattr(sys, "argv", ["lateshard", *map(str, command)])
    monkeypatch.setattr("lateshard.cli.main._log_to_stderr", lambda: None)
    with pytest.raises(SystemExit):
        main()
    report = json.loads(capsys.readouterr().out)
    assert (report["stored"], report["ndcg_before"], report["version"]) == (
        False,
        1,
        lateshard.open(path).version,
    )
    assert lateshard.open(path).info()["weights"] is None


def test_the_best_of_many_weights_gains_nothing_on_noise():
    noise = np.random.default_rng(1).random((200, 66))
    assert noise.mean(axis=0).max() > 0.535 and tuning.cross_validated(noise).mean() < 0.535


def test_weights_last_as_long_as_the_models(liking, collection, tmp_path):
    files = liking(mode="bm25")
    weights = lateshard.tune(*files, progress=False).weights
    source = indexes.write_jsonl(tmp_path / "corpus.jsonl", collection.records[1:])
    for operation, settings, wanted in [
        ("sync", {}, weights),
        ("build", {"bits": 4}, weights),
        ("build", {"splade": False}, None),
    ]:
        indexes.run(operation, files[0], source, **settings)
        assert lateshard.open(files[0]).info()["weights"] == wanted


def test_too_few_queries_or_modes_are_refused(liking, tmp_path):
    path, *judged = liking(9, mode="bm25")
    with pytest.raises(lateshard.InputError, match="at least 10 judged queries, and there are 9"):
        lateshard.tune(path, *judged)
    lateshard.create(tmp_path / "words", None)
    with pytest.raises(lateshard.InputError, match="Only bm25"):
        lateshard.tune(tmp_path / "words", *judged)
    with pytest.raises(lateshard.InputError, match="apply to hybrid"):
        lateshard.evaluate(path, *judged, modes="bm25", weights={"bm25": 1})
