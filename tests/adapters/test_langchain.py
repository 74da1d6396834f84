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


def test_options_apply_to_sync_and_async_calls_and_a_call_can_change_them(index):
    of_b = retriever(index=index, search_kwargs={"mode": "bm25", "filter": {"tenant": "b"}})
    assert {each.id for each in of_b.invoke("dog", verbose=False)} == {"dog", "long"}
    assert asyncio.run(of_b.ainvoke("dog")) == of_b.invoke("dog")
    assert len(of_b.invoke("dog", k=1)) == 1


def overriding(base, **options):
    """The ids found for "dog", by each way that LangChain has to give a retriever other options."""
    from langchain_core.runnables import ConfigurableField

    configurable = base.configurable_fields(search_kwargs=ConfigurableField(id="options"))
    answers = [
        base.invoke("dog", **options),
        asyncio.run(base.ainvoke("dog", **options)),
        *base.batch(["dog"], **options),
        *asyncio.run(base.abatch(["dog"], **options)),
        *base.stream("dog", **options),
        base.bind(**options).invoke("dog"),
        base.with_config(tags=["a"]).invoke("dog", **options),
        configurable.invoke("dog", {"configurable": {"options": options}}),
    ]
    return [{each.id for each in found} for found in answers]


@pytest.mark.parametrize(
    ("own", "given", "wanted"),
    [
        ({"filter": {"tenant": "b"}}, {"filter": {"tenant": "a"}}, set()),
        ({"filter": {"tenant": "b"}}, {"filter": {"id": {"$in": ["cat", "dog"]}}}, {"dog"}),
        ({"filter": '{"tenant": "b"}'}, {"filter": '{"id": {"$ne": "long"}}'}, {"dog"}),
        ({"filter": {"tenant": "b"}}, {"filter": None}, {"dog", "long"}),
        ({"filter": {"tenant": "b"}}, {"filter": {}}, {"dog", "long"}),
        ({"filter": {"tenant": "b"}}, {"must": "cat"}, set()),
        ({"must": "apple"}, {"must": ["dog"]}, {"dog"}),
        ({"must": ["apple"]}, {"must": None}, {"dog"}),
    ],
)
def test_a_filter_only_ever_narrows(index, own, given, wanted):
    for base in (retriever(index=index, search_kwargs=own), retriever(index=index).bind(**own)):
        assert overriding(base, **given) == [wanted] * 8


def test_new_search_kwargs_keep_the_first_filter_and_a_call_leaves_nothing_behind(index):
    of_b = retriever(index=index, search_kwargs={"filter": {"tenant": "b"}})
    assert of_b.invoke("dog", filter={"tenant": "a"}) == of_b.bind(filter={"tenant": "a"}).invoke("dog") == []
    of_b.search_kwargs = {"mode": "bm25"}
    assert {each.id for each in of_b.invoke("dog")} == {"dog", "long"}
    for wrong in ({"filter": '{"id": "cat", "id": "dog"}'}, {"search_kwargs": {"filter": {}}}):
        with pytest.raises(lateshard.InputError, match=r"twice|search_kwargs"):
            of_b.invoke("dog", **wrong)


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
