"""The checks before publishing, and the dry run."""

from itertools import product

import pytest

from lateshard.indexing.core.errors import CheckError, InputError, LateshardError
from lateshard.indexing.modes.maxsim import codes, scorer
from lateshard.indexing.writing import checks
from tests.indexes import write_jsonl
from tests.writing.site import counts, records, texts, without

BASE = texts(20)
EITHER = pytest.mark.parametrize("operation", ["sync", "build"])


@EITHER
@pytest.mark.parametrize("harm", ["empty", "half", "missing", "broken", "blank"])
def test_a_harmed_source_publishes_nothing(site, operation, harm):
    site.build(BASE)
    files, whole = site.keys(), site.source.read_text()
    if harm == "missing":
        site.source.unlink()
    elif harm == "blank":
        write_jsonl(site.source, records(dict.fromkeys(BASE, " ")))
    else:
        half = "".join(whole.splitlines(keepends=True)[:10])
        site.source.write_text({"empty": "", "half": half, "broken": whole[:-9]}[harm])
    with pytest.raises(LateshardError):
        site.run(operation)
    assert site.keys() == files


@EITHER
@pytest.mark.parametrize("permit", [{"force": True}, {"max_deleted": 0.25}])
def test_removing_over_a_fifth_has_to_be_asked_for(site, operation, permit):
    site.build(BASE)
    with pytest.raises(CheckError, match="5 of 20 documents"):
        site.run(operation, texts(15))
    assert site.run(operation, **permit).deleted == 5
    assert site.run(operation, texts(12)).deleted == 3


def test_upserted_documents_do_not_hide_an_empty_source(site):
    site.build(texts(2))
    site.upsert(**texts(20, "u"))
    with pytest.raises(CheckError, match="source is empty"):
        site.run("sync", {})
    assert site.run("sync", force=True).deleted == 2


def test_a_dry_run_gives_the_plan_and_writes_nothing(site):
    site.build(BASE)
    files = site.keys()
    source = without(BASE, "d0") | {"d1": "dog " * 100, "a": "cat"}
    plan = site.run("sync", source, dry_run=True)
    assert (plan.added_ids, plan.updated_ids, plan.deleted_ids, plan.warnings) == (
        ("a",),
        ("d1",),
        ("d0",),
        (),
    )
    assert (plan.dry_run, plan.version, plan.chunks_encoded) == (True, 1, 0)
    assert 100 <= plan.tokens_to_encode <= 110
    assert "would stop" in site.run("sync", texts(3), dry_run=True).warnings[0]
    assert site.keys() == files
    assert counts(site.run("sync", source)) == counts(plan) == (1, 1, 1, 18)


def test_compression_that_changes_rankings_is_refused(site, model, monkeypatch):
    assert site.run("build", texts(60), model=model).checks["score_agreement"] > 0.95
    decompress = codes.decompress
    monkeypatch.setattr(codes, "decompress", lambda *arguments: decompress(*arguments)[::-1])
    with pytest.raises(CheckError, match="`bits`"):
        site.run("build", bits=1)
    assert site.open().version == 1
    assert site.run("build", bits=1, force=True).checks["score_agreement"] < checks.LEAST_AGREEMENT


def test_a_search_that_loses_rare_words_is_refused(site, model, monkeypatch):
    words = map("".join, product("xqzk", repeat=4))
    source = {id: f"{text} {next(words)}" for id, text in texts(60).items()}
    assert site.run("build", source, model=model).checks["rare_words_found"] == 1
    likely_best = scorer.likely_best

    def worst(family, query, token_ids, count, allowed):
        return tuple(each[-count:] for each in likely_best(family, query, token_ids, family.chunks, allowed))

    monkeypatch.setattr(scorer, "likely_best", worst)
    with pytest.raises(CheckError, match="rare words"):
        site.run("build", bits=4)
    assert site.open().version == 1
    assert site.run("build", bits=4, force=True).checks["rare_words_found"] < checks.LEAST_RARE_WORDS


@pytest.fixture
def judged(tmp_path):
    """Four queries, each the text of its one relevant document."""
    asked = [{"id": f"q{number}", "text": BASE[f"d{number}"]} for number in range(4)]
    (tmp_path / "qrels.txt").write_text("".join(f"q{number} 0 d{number} 1\n" for number in range(4)))
    return {"queries": write_jsonl(tmp_path / "queries.jsonl", asked), "qrels": tmp_path / "qrels.txt"}


@EITHER
@pytest.mark.parametrize("permit", [{"force": True}, {"margin": 0.3}])
def test_ndcg_may_not_fall_past_the_margin(site, judged, operation, permit):
    assert site.run("build", BASE, model="none", **judged).checks == {"ndcg_after": 1}
    assert site.run(operation, without(BASE, "d9"), **judged).checks == {"ndcg_before": 1, "ndcg_after": 1}
    with pytest.raises(CheckError, match=r"from 1\.0000 to 0\.7500"):
        site.run(operation, without(BASE, "d0", "d9"), **judged)
    assert site.texts() == without(BASE, "d9")
    report = site.run(operation, **judged, **permit)
    assert (report.version, report.checks) == (3, {"ndcg_before": 1, "ndcg_after": 0.75})


def test_each_version_is_judged_with_its_own_model(site, judged, model):
    site.build(BASE)
    report = site.run("build", model=model, **judged)
    assert (report.checks["ndcg_before"], report.checks["ndcg_after"]) == (1, 1)


def test_losing_every_judged_document_is_a_fall_to_zero(site, judged):
    site.build(BASE)
    with pytest.raises(CheckError, match=r"to 0\.0000"):
        site.run("sync", without(BASE, "d0", "d1", "d2", "d3"), **judged)


def test_bad_files_of_queries_fail_before_any_work(site, judged):
    with pytest.raises(InputError, match="both `queries` and `qrels`"):
        site.job("build", BASE, queries=judged["queries"])
    judged["qrels"].write_text("other 0 d0 1\n")
    with pytest.raises(InputError, match="No judgment matches"):
        site.job("build", **judged)
    judged["queries"].unlink()
    with pytest.raises(InputError, match=r"queries\.jsonl"):
        site.job("build", **judged)
    assert not site.keys()
