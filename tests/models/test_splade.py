import numpy as np
import pytest
from sentence_transformers import SparseEncoder
from sentence_transformers.base.modules import Router
from sentence_transformers.sparse_encoder.modules import SpladePooling
from torch.overrides import TorchFunctionMode

from lateshard.indexing.chunking.chunker import Passage
from lateshard.indexing.models import heads
from tests import checkpoints
from tests.models.conftest import models_for
from tests.models.test_maxsim import PASSAGES

QUERIES = ["light laptop?", "Is it a cat, or a dog, or a cat", "東京"]


def encoder_for(folder):
    return models_for(model="none", splade_model=str(folder)).splade


def dense(vectors, width):
    matrix = np.zeros((len(vectors), width), np.float32)
    for row, (terms, weights) in zip(matrix, vectors, strict=True):
        assert (terms.dtype, weights.dtype) == (np.uint32, np.float32)
        assert (np.diff(terms.astype(int)) > 0).all() and (weights > 0).all()
        row[terms] = weights
    return matrix


def largest_differences(folder, passages=PASSAGES):
    encoder, reference = encoder_for(folder), SparseEncoder(str(folder), device="cpu")
    documents = reference.encode_document([passage.joined for passage in passages]).to_dense().numpy()
    queries = reference.encode_query(QUERIES).to_dense().numpy()
    assert documents.any(axis=1).all() and queries.any(axis=1).all()
    found, width = encoder.encode_documents(passages), documents.shape[1]
    rows = [found.take(np.array([row])) for row in range(len(found))]
    return (
        np.abs(dense([(row["terms"], row["weights"]) for row in rows], width) - documents).max(),
        np.abs(dense(encoder.encode_queries(QUERIES), width) - queries).max(),
    )


@pytest.fixture(autouse=True)
def several_slices(monkeypatch):
    monkeypatch.setattr(heads, "TERMS_PER_SLICE", 700)


@pytest.mark.parametrize("layout", ["splade", "inference_free_splade"])
def test_weights_equal_sentence_transformers(folder_of, layout):
    assert max(largest_differences(folder_of(layout))) < 1e-4


def test_separate_encoders_with_their_own_pooling(folder_of, tmp_path):
    queries, documents = (SparseEncoder(folder_of("splade"), device="cpu")[0] for _ in range(2))
    queries.model.cls.predictions.transform.LayerNorm.weight.data *= 1.2
    router = Router.for_query_document(
        [queries, SpladePooling("sum", "log1p_relu")], [documents, SpladePooling("sum")]
    )
    SparseEncoder(modules=[router], device="cpu").save(str(tmp_path), create_model_card=False)
    assert max(largest_differences(tmp_path)) < 1e-4


def test_a_models_cap_on_terms_and_its_prompts_apply(folder_of, tmp_path):
    prompts = {"query": "search: ", "document": "text"}
    model = SparseEncoder(folder_of("splade"), device="cpu", max_active_dims=3, prompts=prompts)
    model.save(str(tmp_path), create_model_card=False)
    assert max(largest_differences(tmp_path)) < 1e-4
    assert encoder_for(tmp_path).encode_documents(PASSAGES).lengths.max() == 3


@pytest.mark.slow
def test_the_trained_model_equals_sentence_transformers():
    differences = largest_differences(checkpoints.trained_splade())
    print("documents, queries:", differences)
    assert max(differences) < 1e-4


@pytest.mark.parametrize("layout", ["splade", "inference_free_splade"])
def test_a_text_holds_its_literal_terms_and_few_others(folder_of, layout):
    encoder, text = encoder_for(folder_of(layout)), "The light laptop zq"
    literal = encoder.literal_terms(text)
    assert sorted(encoder.term_names(sorted(literal))) == ["laptop", "light", "the", "zq"]
    for terms in (encoder.encode_query(text)[0], encoder.encode_documents([Passage("", text)])["terms"]):
        assert literal <= set(terms.tolist()) and len(terms) < 12


def test_nothing_to_encode(folder_of):
    encoder = encoder_for(folder_of("inference_free_splade"))
    nothing = encoder.encode_documents([])
    assert len(nothing) == 0 and nothing["terms"].dtype == np.uint32
    assert [len(part) for part in encoder.encode_query(" ")] == [0, 0]


def test_the_logits_are_never_whole(folder_of):
    class Largest(TorchFunctionMode):
        size = 0

        def __torch_function__(self, function, _types, args=(), kwargs=None):
            result = function(*args, **(kwargs or {}))
            if hasattr(result, "numel"):
                Largest.size = max(Largest.size, result.numel())
            return result

    encoder, finished = encoder_for(folder_of("splade")), []
    with Largest():
        found = encoder.encode_documents([Passage("", "cat " * 126)] * 256, finished.append)
    assert len(found) == sum(finished) == 256 and len(finished) > 1
    assert Largest.size == max(finished) * 128 * heads.TERMS_PER_SLICE
