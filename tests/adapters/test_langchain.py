import asyncio

import pytest

import lateshard

pytestmark = pytest.mark.slow


def retriever(**fields):
    from lateshard.adapters.langchain import LateshardRetriever

    return LateshardRetriever(**fields)


def test_documents_are_the_index_s_hits(index):
    hits = index.search("the cat and the dog", k=2)
    found = retriever(index=index, k=2).invoke("the cat and the dog")

    assert [(each.id, each.page_content) for each in found] == [(hit.id, hit.text) for hit in hits]
    first = found[0].metadata
    assert (first["title"], first["tenant"], first["score"]) == ("Pets", "a", "its own")
    assert (first["lateshard"]["score"], first["lateshard"]["version"]) == (hits[0].score, hits.version)


def test_options_apply_to_sync_and_async_calls_and_a_call_can_replace_them(index):
    of_b = retriever(index=index, search_kwargs={"mode": "bm25", "filter": {"tenant": "b"}})
    assert {each.id for each in of_b.invoke("dog", verbose=False)} == {"dog", "long"}
    assert asyncio.run(of_b.ainvoke("dog")) == of_b.invoke("dog")
    assert len(of_b.invoke("dog", k=1)) == 1
    assert [each.id for each in asyncio.run(of_b.ainvoke("dog", filter={"tenant": "a"}))] == ["cat"]


def test_chunks_of_one_document_have_ids_of_their_own(index):
    found = retriever(index=index).invoke("cherry", mode="bm25", per="chunk")
    assert [each.metadata["lateshard"]["id"] for each in found] == ["long", "long"]
    assert found[0].id != found[1].id


def test_it_runs_in_a_chain(index):
    chain = retriever(index=index, k=1) | (lambda found: found[0].id)
    assert chain.batch(["the cat and the dog", "a dog with an apple"]) == ["cat", "dog"]


def test_a_misplaced_or_wrong_setting_is_refused(index):
    with pytest.raises(ValueError, match="filter"):
        retriever(index=index, filter={"tenant": "a"})
    with pytest.raises(lateshard.InputError, match="filters"):
        retriever(index=index, search_kwargs={"filters": {"tenant": "a"}})
    with pytest.raises(lateshard.InputError, match=r"lateshard\.open"):
        retriever(index="./docs")
