import numpy as np
import pytest
from scipy.cluster.hierarchy import fcluster, linkage

import lateshard
from lateshard.indexing.core.errors import InputError
from lateshard.indexing.core.ragged import Ragged, offsets_of
from lateshard.indexing.modes.maxsim.pooling import pool
from tests.indexes import built, corpus, run, sentence, write_jsonl
from tests.maxsim.collections import collection, unit


def rows_of(chunks):
    vectors = np.concatenate(chunks)
    columns = {"vectors": vectors, "token_ids": 100 + np.arange(len(vectors))}
    return Ragged(offsets_of([len(chunk) for chunk in chunks]), columns)


@pytest.mark.parametrize("factor", [2, 3])
def test_a_chunk_keeps_the_directions_of_wards_clusters(factor):
    chunks = collection(6, 48).vectors
    rows = rows_of(chunks)
    pooled = pool(rows, factor)
    for number, chunk in enumerate(chunks):
        clusters = fcluster(linkage(chunk, "ward"), -(-len(chunk) // factor), "maxclust")
        own = pooled.take(np.array([number]))
        assert sorted(clusters[own["places"]]) == sorted(set(clusters))
        means = [chunk[clusters == clusters[place]].mean(axis=0) for place in own["places"]]
        np.testing.assert_allclose(own["vectors"], unit(np.array(means)), atol=1e-5)
        np.testing.assert_array_equal(own["token_ids"], 100 + rows.offsets[number] + own["places"])


def test_empty_single_repeated_and_long_chunks():
    vectors = unit(np.random.default_rng(0).normal(size=(2049, 8)))
    pooled = pool(rows_of([vectors[:0], vectors[:1], vectors[[1] * 9], 0 * vectors[:4], vectors]), 2)
    assert pooled.lengths.tolist() == [0, 1, 1, 1, 1025]
    assert pooled["places"][-1] == 2048 and np.isfinite(pooled["vectors"]).all()


def test_own_vectors_are_pooled(tmp_path):
    data = collection(200)
    index = lateshard.create(tmp_path, model=None, pool=2)
    documents = [{"id": str(at), "vectors": vectors} for at, vectors in enumerate(data.vectors)]
    index.upsert([{"id": "none", "sparse": {1: 1.0}}, *documents])
    assert index.info()["vectors"] == sum(-(-len(vectors) // 2) for vectors in data.vectors)
    assert [index.search(vectors=data.vectors[at])[0].id for at in (0, 77, 199)] == ["0", "77", "199"]


def test_explanations_point_at_real_tokens_through_updates_and_rebuilds(tmp_path, model):
    documents = corpus(60, 30)
    index = built(tmp_path, documents, model=model, pool=3)
    assert index.info()["pool"] == 3
    documents.append({"id": "new", "text": sentence(999)})
    index.upsert(documents[-1:])
    index.compact()
    texts = {document["id"]: document["text"] for document in documents}
    hits = index.search(sentence(999), 100, explain=True, heat_map=True)
    assert len(hits) == len(documents)
    for hit in hits:
        assert sum(part.score for part in hit.explanation) == pytest.approx(hit.score, abs=1e-3)
        assert len(hit.heat_map.tokens) == len(hit.heat_map.similarities[0])
        for part in hit.explanation:
            assert part.field is None or texts[hit.id][part.start : part.end] == part.match.removeprefix("##")
    # The first third of a chunk's tokens would pass all of the above.
    assert any(part.end > 0.8 * hit.end for hit in hits for part in hit.explanation if part.field)

    pooled = index.info()["vectors"]
    run("build", tmp_path / "index", write_jsonl(tmp_path / "all.jsonl", documents), pool=1)
    assert 2.5 * pooled < lateshard.open(tmp_path / "index").info()["vectors"] <= 3 * pooled


@pytest.mark.parametrize("factor", [0, 9, 1.5])
def test_a_bad_factor_is_refused(tmp_path, factor):
    with pytest.raises(InputError, match="pool"):
        lateshard.create(tmp_path, model=None, pool=factor)
