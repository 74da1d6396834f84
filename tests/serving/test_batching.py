import threading
from concurrent.futures import ThreadPoolExecutor

import lateshard
from tests.indexes import sentence
from tests.servers import eventually
from tests.serving.served import SEARCH, answer, assert_same_hits


def crowd(reader, monkeypatch, queries):
    """Sends one query, and the others while that one is being encoded. Gives the batches' sizes too."""
    encoder, sizes, release = reader.service.indexes["docs"].loaded.models.maxsim, [], threading.Event()
    encode = encoder.encode_queries

    def held(texts):
        sizes.append(len(texts))
        release.wait(120)
        return encode(texts)

    with monkeypatch.context() as patch, ThreadPoolExecutor(len(queries)) as pool:
        patch.setattr(encoder, "encode_queries", held)
        sent = [pool.submit(reader.post, SEARCH, json={"query": queries[0]})]
        eventually(lambda: sizes)
        sent += [pool.submit(reader.post, SEARCH, json={"query": query}) for query in queries[1:]]
        eventually(lambda: reader.service._batcher._waiting.qsize() == len(queries) - 1)
        release.set()
        return [each.result() for each in sent], sizes


def test_a_lone_query_starts_alone_and_those_behind_it_share_a_batch(reader, docs_index, monkeypatch):
    queries = [sentence(number, 3 + number) for number in range(6)]
    responses, sizes = crowd(reader, monkeypatch, queries)
    assert sizes == [1, 5]
    for query, response in zip(queries, responses, strict=True):
        assert_same_hits(answer(response), lateshard.open(docs_index).search(query).to_json())


def test_a_bad_query_fails_no_other_in_its_batch(reader, monkeypatch):
    responses, _ = crowd(reader, monkeypatch, ["a", "b", "c " * 5000, "d"])
    assert [response.status_code for response in responses] == [200, 200, 400, 200]
