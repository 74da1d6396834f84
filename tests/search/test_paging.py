"""`offset` and `context`."""

import pytest

import lateshard
from lateshard.indexing.search.options import SearchOptions
from lateshard.indexing.search.paging import Ranked, page
from tests.partitions import search_across
from tests.serving.served import MODES, make_index


@pytest.fixture(scope="module")
def index(tmp_path_factory, model, splade_model):
    make_index(path := tmp_path_factory.mktemp("paging") / "docs", model, splade_model)
    return lateshard.open(path)


def pages(search, k, **options):
    found = (search("the cat and the dog ba ko", k=k, offset=at, **options) for at in range(0, 400, k))
    return [(hit.id, hit.start) for hits in found for hit in hits]


@pytest.mark.parametrize("per", ["document", "chunk"])
@pytest.mark.parametrize("mode", MODES)
def test_pages_neither_repeat_nor_skip(index, mode, per):
    paged = pages(index.search, 17, mode=mode, per=per)
    whole = [
        (hit.id, hit.start) for hit in index.search("the cat and the dog ba ko", k=400, mode=mode, per=per)
    ]
    names = dict if per == "document" else set
    assert len(paged) == len(whole) > 34 and set(names(paged)) == set(names(whole))
    assert mode == "hybrid" or paged == whole


def test_a_hit_that_only_a_deeper_search_finds_comes_on_a_later_page():
    def search(options):
        chunks = [*range(options.k)] if options.k > 2 else [1, 2]
        return Ranked(chunks, chunks, chunks, {}), chunks

    assert [page(SearchOptions(k=2, offset=at), search).chunks for at in (0, 2, 4)] == [
        [1, 2],
        [0, 3],
        [4, 5],
    ]


def test_context_runs_from_one_chunk_to_another_of_the_same_document(tmp_path):
    index = lateshard.create(tmp_path / "docs", model=None, chunk_tokens=8)
    parts = [f"Part {word} 語 has so many words." for word in ("one", "two", "three", "four")]
    for id in "abc":
        index.upsert([{"id": id, "text": "\n\n".join(parts)}])
    for search in (index.search, search_across(tmp_path / "docs", 2)):
        found = [search(word, context=1, filter={"id": "b"})[0].context for word in ("one", "three", "four")]
        assert found == ["\n\n".join(some) for some in (parts[:2], parts[1:], parts[2:])]
        assert [
            hit for at in range(0, 15, 5) for hit in search("part", k=5, offset=at, per="chunk")
        ] == index.search("part", k=99, per="chunk")
    assert index.search("one")[0].context is None
    with pytest.raises(lateshard.InputError, match="over 10,000"):
        index.search("one", offset=9995)
