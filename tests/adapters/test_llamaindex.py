"""Nothing here splits or tokenises text, which is when LlamaIndex might fetch NLTK's or tiktoken's data."""

import asyncio
import threading

import pytest

import lateshard

pytestmark = pytest.mark.slow


def retriever(*arguments, **settings):
    from lateshard.adapters.llamaindex import LateshardRetriever

    return LateshardRetriever(*arguments, **settings)


def test_nodes_are_the_index_s_hits(index):
    hits = index.search("the cat and the dog")
    found = retriever(index).retrieve("the cat and the dog")

    assert [
        (each.node.ref_doc_id, each.text, each.score, each.node.start_char_idx, each.node.end_char_idx)
        for each in found
    ] == [(hit.id, hit.text, hit.score, hit.start, hit.end) for hit in hits]
    assert found[0].metadata == {"title": "Pets", "tenant": "a", "score": "its own"}


def test_a_node_has_its_location_beside_the_document_s_own(index):
    [found] = retriever(index, search_kwargs={"mode": "bm25"}).retrieve("walrus")
    assert found.metadata["lateshard"] == {"location": {"section": ["Walrus"], "line": 1}}
    assert found.metadata["location"] == "Osaka"


def test_options_apply_to_sync_and_async_calls(index):
    of_a = retriever(index, k=2, search_kwargs={"filter": {"tenant": "a"}})
    assert [each.node.ref_doc_id for each in of_a.retrieve("dog")] == ["cat"]
    assert asyncio.run(of_a.aretrieve("dog")) == of_a.retrieve("dog")


def test_an_async_search_leaves_the_event_loop_free(index):
    threads = []

    class Watched:
        def search(self, query, **options):
            threads.append(threading.current_thread())
            return index.search(query, **options)

    assert asyncio.run(retriever(Watched()).aretrieve("dog"))
    assert threads != [threading.current_thread()]


def test_chunks_of_one_document_all_come_through(index):
    found = retriever(index, search_kwargs={"mode": "bm25", "per": "chunk"}).retrieve("cherry")
    assert [each.node.ref_doc_id for each in found] == ["long", "long"]


def test_fusion_recognises_one_chunk_from_two_modes(index):
    from llama_index.core.llms import MockLLM
    from llama_index.core.retrievers import QueryFusionRetriever

    modes = [retriever(index, k=1, search_kwargs={"mode": mode}) for mode in ("maxsim", "bm25")]
    fusion = QueryFusionRetriever(
        modes, llm=MockLLM(), num_queries=1, mode="reciprocal_rerank", use_async=False
    )
    assert [each.node.ref_doc_id for each in fusion.retrieve("the cat and the dog")] == ["cat"]


def test_llamaindex_s_own_filters_are_refused_and_never_ignored(index):
    with pytest.raises(TypeError, match="filters"):
        retriever(index, filters={"tenant": "a"})
    with pytest.raises(lateshard.InputError, match="filters"):
        retriever(index, search_kwargs={"filters": {"tenant": "a"}})
    with pytest.raises(TypeError, match="filter"):
        retriever(index).retrieve("dog", filter={"tenant": "a"})


def test_a_wrong_setting_is_refused(index):
    with pytest.raises(lateshard.InputError, match="mode"):
        retriever(index, search_kwargs={"mode": "dense"})
