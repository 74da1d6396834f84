import random
import tracemalloc
from functools import partial

import numpy as np
import pytest
from sentence_transformers import MultiVectorEncoder, SparseEncoder

import lateshard
from lateshard.indexing.modes.bm25 import Bm25
from lateshard.indexing.search.options import SearchOptions
from lateshard.indexing.search.query import plan_query
from lateshard.indexing.search.search import Search, merge, rank
from lateshard.indexing.search.snapshot import Snapshot
from lateshard.indexing.shards.catalog import Catalog
from lateshard.indexing.storage.log import Log
from lateshard.indexing.storage.store import Store
from tests.indexes import built, corpus, run, sentence, write_jsonl

SINGLE = ["maxsim", "splade", "bm25"]
MODES = [*SINGLE, "hybrid"]
SPECIAL = [
    {"id": "error", "title": "Faults", "text": "The laptop shows ERR-4012 after v1.2.3.", "year": 2024},
    {"id": "near", "text": "The laptop shows ERR-4013 after v1.2.4. Err on 4012 laptops.", "year": 2020},
    {
        "id": "long",
        "title": "Cherry",
        "text": " ".join(sentence(900 + at) for at in range(30)) + " An apple.",
    },
]
DOCUMENTS = {document["id"]: document for document in [*corpus(200, 20), *SPECIAL]}


@pytest.fixture(scope="module")
def index(tmp_path_factory, model, splade_model):
    folder = tmp_path_factory.mktemp("search")
    return built(folder, DOCUMENTS.values(), model=model, splade_model=splade_model, bits=4)


@pytest.mark.parametrize("mode", MODES)
def test_a_hit_is_a_document_scored_by_its_best_chunk(index, mode):
    query = sentence(905)
    chunks, documents = (index.search(query, 5, mode=mode, per=per) for per in ("chunk", "document"))
    assert (documents.version, documents.mode) == (1, mode)
    assert len({hit.id for hit in documents}) == 5
    assert (documents[0].id, documents[0].start) == ("long", chunks[0].start)
    assert all(DOCUMENTS[hit.id]["text"][hit.start : hit.end] == hit.text for hit in [*chunks, *documents])


@pytest.mark.parametrize("mode", MODES)
def test_must_holds_the_very_identifier(index, mode):
    def found(*terms):
        return [hit.id for hit in index.search("laptop shows", mode=mode, must=terms)]

    assert found("err-4012") == found("v1.2.3", "Faults") == ["error"]
    assert found("laptops") == ["near"]
    assert found("ERR-4012", "v1.2.4") == found("v1.2") == []


@pytest.mark.parametrize(
    "options", [*({"mode": mode} for mode in MODES), {"mode": "hybrid", "fusion": "rrf"}]
)
def test_contributions_add_up_and_point_into_the_source(index, options):
    for hit in index.search("cherry apple " + sentence(929), explain=True, **options):
        assert sum(part.score for part in hit.explanation) == pytest.approx(hit.score, rel=1e-4)
        spelled = [part for part in hit.explanation if part.field]
        assert spelled
        for part in spelled:
            source = DOCUMENTS[hit.id][part.field][part.start : part.end]
            assert source.lower() == part.match.lower().removeprefix("##")


def test_maxsim_explains_each_query_token(index):
    [hit] = index.search("apple", 1, filter={"id": "long"}, explain=True, heat_map=True)
    apple = next(part for part in hit.explanation if part.term == "apple")
    assert (apple.match, apple.expansion) == ("apple", False)
    assert apple.similarity > 0.9
    assert [part.expansion for part in hit.explanation] == [False] * 4 + [True] * 12
    assert np.shape(hit.heat_map.similarities) == (16, len(hit.heat_map.tokens))
    assert lateshard.Hit.from_json(hit.to_json()) == hit


@pytest.mark.parametrize("settings", [{"bits": 1}, {"bits": 2}, {"bits": 4, "pool": 2}])
def test_a_heat_map_s_best_cells_are_its_rows_scores(tmp_path, model, settings):
    index = lateshard.create(tmp_path / "index", model, **settings)
    index.upsert(corpus(30, 90))
    for mode in ("maxsim", "hybrid"):
        for hit in index.search(sentence(999, 40), 30, mode=mode, explain=True, heat_map=True):
            rows = [part for part in hit.explanation if part.mode == "maxsim"]
            best = np.max(hit.heat_map.similarities, 1)
            np.testing.assert_allclose(best, [part.similarity for part in rows], atol=0.00051)
            assert sum(part.score for part in hit.explanation) == pytest.approx(hit.score, abs=1e-4)


@pytest.mark.parametrize("padding", [10, 500_000])
def test_hits_of_one_document_share_large_strings_and_nothing_that_can_change(tmp_path, padding):
    metadata = {"blob": "é" * padding, "tags": [{"a": 1}, ["b"]], "flat": [1, 2]}
    title = "Zebra " + "\ud800 words " * (padding // 100) + "Okapi"
    document = {"id": "big", "title": title, "text": sentence(1, 30_000), "metadata": metadata}
    index = lateshard.create(tmp_path / "index", None)
    index.upsert([document, {"id": "small", "text": "zebra"}])

    def search():
        return index.search("zebra", 1000, per="chunk", must="zebra", explain=True)

    search()
    tracemalloc.start()
    hits = [hit for hit in search() if hit.id == "big"]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(hits) > 100
    assert peak < 32 << 20

    hits[0].metadata["tags"][0]["a"] = hits[1].metadata["flat"][0] = hits[2].metadata["blob"] = None
    for hit in hits[3:]:
        assert (hit.title, hit.metadata, hit.text) == (title, metadata, document["text"][hit.start : hit.end])
        assert [title[part.start : part.end] for part in hit.explanation] == ["Zebra"]
    [part] = index.search("okapi", explain=True)[0].explanation
    assert title[part.start : part.end] == "Okapi"


def test_splade_marks_the_terms_that_neither_side_spells_out(index):
    parts = [
        part for hit in index.search("apple dog", 30, mode="splade", explain=True) for part in hit.explanation
    ]
    assert {part.term for part in parts if not part.expansion} == {"apple", "dog"}
    assert any(part.expansion for part in parts)


@pytest.mark.parametrize("mode", MODES)
def test_the_normalised_score_depends_on_no_other_hit(index, mode):
    hits = index.search(sentence(3), 20, mode=mode)
    [alone] = index.search(sentence(3), mode=mode, filter={"id": hits[7].id})
    assert 0 < alone.normalized_score <= 1
    assert alone.normalized_score == pytest.approx(hits[7].normalized_score)


@pytest.mark.parametrize("per", ["document", "chunk"])
@pytest.mark.parametrize("fusion", ["weighted", "rrf"])
def test_hybrids_first_ten_hits_do_not_depend_on_k(index, fusion, per):
    for number in range(12):
        search = partial(
            index.search, sentence(number, 1 + number % 4), mode="hybrid", fusion=fusion, per=per
        )
        first = search(k=10)
        assert search(k=3) == first[:3]
        for k in (30, 100, 1000):
            hits = search(k=k)
            assert hits[:10] == first and len({(hit.id, hit.start) for hit in hits}) == len(hits) >= min(
                k, 200
            )
            assert [hit.score for hit in hits] == sorted((hit.score for hit in hits), reverse=True)


def test_hybrid_follows_its_weights(index):
    for mode in SINGLE:
        only = {other: float(other == mode) for other in SINGLE}
        expected = [hit.id for hit in index.search(sentence(77, 5), mode=mode)]
        for fusion in ("weighted", "rrf"):
            assert [
                hit.id for hit in index.search(sentence(77, 5), mode="hybrid", weights=only, fusion=fusion)
            ] == expected


def test_reciprocal_rank_fusion_equals_its_definition(index):
    query, equal = sentence(41, 8), dict.fromkeys(SINGLE, 1)
    expected = {}
    for mode in SINGLE:
        hits = index.search(query, 50, mode=mode)
        for hit in hits:
            place = 1 + sum(other.score > hit.score for other in hits)
            expected.setdefault(hit.id, []).append(1 / 3 / (60 + place))
    hits = [
        hit
        for hit in index.search(query, 5, mode="hybrid", fusion="rrf", weights=equal)
        if len(expected[hit.id]) == 3
    ]
    assert len(hits) >= 3
    assert [hit.score for hit in hits] == pytest.approx([sum(expected[hit.id]) for hit in hits], rel=0.02)


@pytest.mark.parametrize("mode", MODES)
def test_search_many_and_rerank_agree_with_search(index, mode):
    queries = [sentence(number, 3 + number) for number in range(4)]
    for query, batched in zip(queries, index.search_many(queries, 4, mode=mode), strict=True):
        alone = index.search(query, 4, mode=mode)
        reranked = index.rerank(query, [hit.id for hit in reversed(alone)], mode=mode)
        for other in (batched, reranked):
            assert {hit.id: hit.normalized_score for hit in other} == pytest.approx(
                {hit.id: hit.normalized_score for hit in alone}, abs=1e-3
            )
    with pytest.raises(lateshard.NotFoundError, match="'nobody'"):
        index.rerank("cat", ["d1", "nobody"])


def test_scores_equal_sentence_transformers(index, model, splade_model):
    query = sentence(8, 6)
    for mode, reference in [("maxsim", MultiVectorEncoder(model)), ("splade", SparseEncoder(splade_model))]:
        hits = index.search(query, 5, mode=mode, filter={"id": {"$nin": ["long", "error"]}})
        documents = reference.encode_document([hit.text for hit in hits])
        expected = reference.similarity(reference.encode_query([query]), documents)[0]
        assert [hit.score for hit in hits] == pytest.approx(expected.tolist(), rel=0.01)


def test_rerank_without_an_index_equals_sentence_transformers(model):
    texts = ["the dog", "a light laptop for the cat", "", "apple " * 200 + "light laptop"]
    hits = lateshard.rerank("light laptop", texts, model=model)
    reference = MultiVectorEncoder(model)
    expected = reference.similarity(
        reference.encode_query(["light laptop"]), reference.encode_document(texts[:3])
    )[0]
    scores = {int(hit.id): hit.score for hit in hits}
    assert [scores[at] for at in range(3)] == pytest.approx(expected.tolist(), rel=0.01)  # int8
    assert {hit.id for hit in hits[:2]} == {"1", "3"}
    assert [hit.id for hit in lateshard.rerank("light laptop", texts, 1, model=model)] == [hits[0].id]
    assert lateshard.rerank("cat", [], model=model) == []


def test_one_tenant_of_a_thousand_gets_all_its_documents(tmp_path, model, splade_model):
    documents = [
        {"id": str(at), "text": f"cat {sentence(at, 3)}", "tenant": f"t{at % 1000}"} for at in range(10_000)
    ]
    index = built(tmp_path, documents, model=model, splade_model=splade_model)
    for mode in MODES:
        hits = index.search("cat", mode=mode, filter={"tenant": "t7"})
        assert sorted(int(hit.id) for hit in hits) == list(range(7, 10_000, 1000))


@pytest.mark.parametrize("mode", MODES)
def test_a_filter_that_matches_nothing_gives_no_hits(index, mode):
    for nothing in ({"year": 1999}, {"year": {"$in": []}}, {"id": {"$in": []}}, '{"id": "nobody"}'):
        assert index.search("laptop", mode=mode, filter=nothing) == []
    assert [hit.id for hit in index.search("laptop", mode=mode, filter={"year": {"$gte": 2024}})] == ["error"]


def test_bm25_after_deletes_equals_a_fresh_build(tmp_path):
    documents = corpus(80)
    gone = set(random.Random(0).sample([document["id"] for document in documents], 30))
    fresh = built(tmp_path, [document for document in documents if document["id"] not in gone], model="none")
    for shards in (1, 4):
        index = lateshard.create(tmp_path / str(shards), model=None)
        for part in range(shards):
            index.upsert(documents[part::shards])
        index.delete(gone)
        assert index.info()["shards"] == shards
        for query in map(sentence, range(5)):
            found, expected = (
                {hit.id: hit.score for hit in each.search(query, 80)} for each in (index, fresh)
            )
            assert found == pytest.approx(expected)


def test_merged_partitions_rank_as_one_snapshot(tmp_path):
    index = lateshard.create(tmp_path / "index", model=None)
    chooser = random.Random(0)
    for part in range(4):
        index.upsert(
            {**each, "sparse": {chooser.randrange(9): chooser.random()}} for each in corpus(400)[part::4]
        )
    store = Store(tmp_path / "index")
    manifest, options = Log(store).head(), SearchOptions(mode="hybrid")
    query = plan_query(manifest, options, sentence(1), None, {3: 1.0, 4: 0.5})
    halves = [Snapshot(Catalog(store, manifest.but(shards=manifest.shards[at : at + 2]))) for at in (0, 2)]
    censuses = [window for half in halves for window in half.words.censuses(set()).values()]
    statistics = {"bm25": Bm25().statistics(censuses, halves[0].manifest.settings)(query)}
    merged = merge(
        [Search(half, query, options, statistics=statistics).collect() for half in halves], [0, 200]
    )
    expected = index.search(query.text, sparse={3: 1.0, 4: 0.5}, mode="hybrid")
    assert rank(merged, query, options).scores == pytest.approx([hit.score for hit in expected])


@pytest.mark.parametrize(
    ("query", "options", "message"),
    [
        ("cat", {"mode": "splade"}, "Rebuild it with splade=True"),
        ("cat", {"mode": "maxsim"}, "Rebuild it with `model`"),
        ("cat", {"mode": "hybrid", "weights": {"splade": 1}}, "Rebuild it with splade=True"),
        ("cat", {"mode": "dense"}, "mode: .*'bm25'"),
        ("cat", {"mode": "hybrid", "weights": {"bm25": 0}}, "above zero"),
        ("cat", {"weights": {"bm25": 1}}, "apply to hybrid"),
        ("cat", {"filter": {"yaer": 2024}}, "yaer"),
        ("cat", {"filter": {"year": {"$gte": "soon"}}}, "year"),
        ("cat", {"filter": {"year": {"$over": 3}}}, r"\$gte"),
        ("cat", {"filter": "{year: 3}"}, "JSON"),
        ("cat", {"k": 10_001}, "10000"),
        ("cat", {"top_k": 3}, "top_k"),
        ("cat", {"filter": [{"year": 3}]}, "one object"),
        ("zzz", {"must": " "}, "must"),
        (" ", {}, "empty"),
        ("cat " * 5000, {}, "limit"),
        (None, {}, "nothing to search for"),
        (None, {"sparse": {1: 1}}, "no sparse vectors"),
    ],
)
def test_a_bad_search_names_the_fix(tmp_path, query, options, message):
    index = built(tmp_path, SPECIAL, model="none")
    with pytest.raises(lateshard.InputError, match=message):
        index.search(query, **options)


def test_a_term_with_no_exact_span_is_still_explained(tmp_path):
    [hit] = built(tmp_path, [{"id": "a", "text": "ㄱㅏ 나"}], model="none").search("가", explain=True)
    assert sum(part.score for part in hit.explanation) == pytest.approx(hit.score)


def test_an_open_index_moves_only_when_asked_or_when_its_version_is_gone(tmp_path):
    index = built(tmp_path, corpus(10), model="none")
    reader, late, pinned = (
        lateshard.open(tmp_path / "index", version=version) for version in (None, None, 1)
    )
    assert reader.search(sentence(1)).version == 1
    run("build", tmp_path / "index", write_jsonl(tmp_path / "more.jsonl", corpus(11)))
    assert (reader.search(sentence(1)).version, reader.refresh(), reader.refresh(), len(reader)) == (
        1,
        True,
        False,
        11,
    )
    index.gc(0, 0)
    assert late.search(sentence(1)).version == 2
    with pytest.raises(lateshard.NotFoundError, match="no longer retained"):
        pinned.search(sentence(1))
    with pytest.raises(lateshard.InputError, match="open at version 1"):
        pinned.delete(["d1"])
