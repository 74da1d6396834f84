import numpy as np
import pytest

from lateshard.api.evaluating import evaluate
from lateshard.indexing.core.errors import ModelError
from lateshard.indexing.sources.document import encodable
from tests import checkpoints
from tests.evaluation.test_evaluate import ndcg


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return str(checkpoints.plain(tmp_path_factory.mktemp("plain")))


def test_dense_scores_a_document_by_its_best_chunk(collection, plain):
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer(plain)
    chunks = collection.index.search("any", 10_000, per="chunk", exact=True)
    vectors = model.encode([f"{chunk.title} {chunk.text}" for chunk in chunks], normalize_embeddings=True)
    each = []
    for id, text in collection.texts.items():
        order = np.argsort(-vectors @ model.encode(encodable(text)))
        each.append(ndcg([*dict.fromkeys(chunks[at].id for at in order)], collection.grades[id]))
    values = evaluate(*collection.files, modes="bm25", baselines=f"dense:{plain}")[f"dense:{plain}"]
    assert values["nDCG@10"] == pytest.approx(np.mean(each)) and values["nDCG@10"] > 0
    assert values["bytes"] == vectors.nbytes


def test_a_cross_encoder_reorders_bm25(collection, plain, tmp_path):
    import torch
    from sentence_transformers import CrossEncoder

    torch.manual_seed(0)
    model = CrossEncoder(plain, num_labels=1)
    model.save(str(tmp_path), create_model_card=False)
    each = []
    for id, text in collection.texts.items():
        hits = collection.index.search(text, 100, mode="bm25")
        pairs = [(text, f"{hit.title} {hit.text}") for hit in hits]
        scores = model.predict(pairs, activation_fn=torch.nn.Identity()) if hits else np.zeros(0)
        each.append(ndcg([hits[at].id for at in np.argsort(-scores, kind="stable")], collection.grades[id]))
    bm25, reranked = evaluate(*collection.files, modes="bm25", baselines=f"cross-encoder:{tmp_path}").values()
    assert reranked["nDCG@10"] == pytest.approx(np.mean(each))
    assert reranked["R@1000"] == bm25["R@100"]


def test_a_cross_encoder_with_no_trained_head_is_refused(collection, plain):
    with pytest.raises(ModelError, match="not a cross-encoder"):
        evaluate(*collection.files, baselines=f"cross-encoder:{plain}")
