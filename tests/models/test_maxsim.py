from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from sentence_transformers import MultiVectorEncoder, SentenceTransformer

from lateshard.indexing.chunking.chunker import Passage
from lateshard.indexing.core.errors import InputError, ModelError
from lateshard.indexing.models import batching
from lateshard.indexing.models.loaded import Models
from lateshard.indexing.models.torch_backend import TorchBackend
from tests import checkpoints
from tests.models.conftest import models_for, resolve, vectors_of

PASSAGES = [
    Passage("", "cat"),
    Passage("Light laptops", "It weighs 0.9 kg,\r\nand (they say) lasts all day."),
    Passage("Only a title", ""),
    Passage("", "  Crème brûlée\tin 東京 😀 [SEP] [D] and\x1cafter "),
    Passage("", "apple banana cherry " * 15),
]
QUERIES = ["light laptop?", "", "Is it a cat, or a dog"]


@pytest.fixture
def encoder(folder_of):
    return models_for(model=folder_of("stanford")).maxsim


def largest_differences(name, queries=QUERIES):
    encoder, reference = models_for(model=name).maxsim, MultiVectorEncoder(name, device="cpu")
    documents = reference.encode_document([passage.joined for passage in PASSAGES], convert_to_numpy=True)
    expected = reference.encode_query(queries, convert_to_numpy=True)
    pairs = [(vectors_of(encoder, PASSAGES), documents), (encoder.encode_queries(queries), expected)]
    assert all([v.shape for v in ours] == [v.shape for v in theirs] for ours, theirs in pairs)
    return [max(np.abs(a - b).max() for a, b in zip(*pair, strict=True)) for pair in pairs]


@pytest.mark.parametrize("layout", ["stanford", "pylate"])
def test_vectors_equal_sentence_transformers(folder_of, layout):
    assert max(largest_differences(folder_of(layout))) < 1e-5


@pytest.mark.slow
def test_colbertv2_equals_sentence_transformers():
    differences = largest_differences("colbert-ir/colbertv2.0")
    print("documents, queries:", differences)
    assert max(differences) < 1e-4


@pytest.mark.parametrize(
    "name",
    [
        None,
        pytest.param("sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2", marks=pytest.mark.slow),
    ],
)
def test_a_plain_model_gives_its_own_token_vectors(folder_of, name):
    name = name or folder_of("plain")
    encoder, reference = models_for(model=f"tokens:{name}").maxsim, SentenceTransformer(name, device="cpu")
    for passage, found in zip(PASSAGES, vectors_of(encoder, PASSAGES), strict=True):
        expected = torch.nn.functional.normalize(
            reference.encode(passage.joined, output_value="token_embeddings")
        )
        np.testing.assert_allclose(found, expected, atol=1e-4)
        np.testing.assert_allclose(encoder.encode_query(passage.joined), expected, atol=1e-4)
        assert found.shape == (len(encoder.token_spans(passage)), encoder.dim)


def test_vectors_do_not_depend_on_the_batch(encoder):
    for passage, together in zip(PASSAGES, vectors_of(encoder, PASSAGES), strict=True):
        np.testing.assert_allclose(vectors_of(encoder, [passage])[0], together, atol=1e-5)
    queries = [*QUERIES, "cat " * 60]
    for query, together in zip(queries, encoder.encode_queries(queries), strict=True):
        np.testing.assert_allclose(encoder.encode_query(query), together, atol=1e-5)


def test_a_batch_reports_its_tokens(encoder):
    [batch] = encoder.encode_documents([Passage("cat", "dog, 😀 \ud800")])
    names = encoder.checkpoint.document_tokenizer.names(batch.token_ids.tolist())
    assert names == ["[CLS]", "[unused1]", "cat", "dog", "[UNK]", "[SEP]"]
    assert (batch.tokens, batch.unknown, batch.lengths.tolist()) == (7, 1, [6])
    assert list(encoder.encode_documents([])) == encoder.encode_queries([]) == []


def test_a_short_query_is_expanded_and_a_long_one_keeps_every_token(encoder):
    masks = ["[MASK]"] * (checkpoints.QUERY_LENGTH - 4)
    assert encoder.query_tokens("cat") == ["[CLS]", "[unused0]", "cat", "[SEP]", *masks]
    query = "the " * 59 + "cherry"
    vectors = encoder.encode_query(query)
    assert vectors.dtype == np.float32 and len(vectors) == len(encoder.query_tokens(query)) == 63
    documents = vectors_of(encoder, [Passage("", "the apple"), Passage("", "the cherry")])
    apple, cherry = ((document @ vectors[-2]).max() for document in documents)
    assert cherry > apple + 0.3


def test_input_over_the_models_limit_is_refused(encoder):
    assert len(encoder.encode_query("cat " * 125)) == checkpoints.POSITIONS
    for query in ("cat " * 126, "x" * 10**7):
        with pytest.raises(InputError, match="128 tokens"):
            encoder.encode_query(query)
    with pytest.raises(InputError, match="chunks"):
        vectors_of(encoder, [Passage("", "cat " * 126)])


@pytest.mark.parametrize("layout", ["stanford", "pylate"])
def test_token_spans_point_into_the_title_and_the_text(folder_of, layout):
    encoder = models_for(model=folder_of(layout)).maxsim
    passage = Passage("  Cat!", "\n😀 Dóg,\ud800 xyz東")
    spans = encoder.token_spans(passage)
    shown = [
        (span.field, span.field and passage[span.field == "text"][span.start : span.end]) for span in spans
    ]
    texts = [("text", text) for text in ("😀", "Dóg", "xy", "z", "東")]
    assert shown == [(None, None), (None, None), ("title", "Cat"), *texts, (None, None)]
    for other in [*PASSAGES, Passage("cat " * 500, "dog")]:
        assert len(encoder.token_spans(other)) == len(vectors_of(encoder, [other])[0]) <= 64


def test_out_of_memory_halves_the_batch(encoder, monkeypatch):
    passages = [Passage("", "cat " * count) for count in range(1, 40)]
    expected, backend, room = vectors_of(encoder, passages), encoder.backend, 200

    def cramped(ids, mask):
        if ids.size > room:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return backend(ids, mask)

    monkeypatch.setattr(encoder, "backend", cramped)
    monkeypatch.setattr(encoder._batcher, "budget", batching.CPU_BATCH_TOKENS)
    for found, wanted in zip(vectors_of(encoder, passages), expected, strict=True):
        np.testing.assert_allclose(found, wanted, atol=1e-5)
    room = 10
    with pytest.raises(ModelError, match="not enough memory"):
        vectors_of(encoder, passages)


def test_tokenising_ahead_gives_each_passage_once(encoder, monkeypatch):
    monkeypatch.setattr(batching, "WINDOW", 7)
    passages = [Passage("", "cat " * count) for count in range(30)]
    batcher = batching.PassageBatcher(encoder.checkpoint.document_tokenizer, "cuda")
    batches = list(batcher.run(passages, 64, lambda batch: batch))
    found = sorted(pair for batch in batches for pair in zip(batch.rows, batch.mask.sum(axis=1), strict=True))
    assert found == [(row, row + 3) for row in range(30)]


def test_half_precision_is_used_only_where_it_is_accurate(encoder):
    ids, mask = batching.pad(encoder.checkpoint.document_tokenizer.document_inputs(PASSAGES, 64), 0)
    half = encoder.backend.accelerated("cpu", ids, mask)
    assert next(half.network.parameters()).dtype == torch.float16
    assert torch.cosine_similarity(half(ids, mask), encoder.backend(ids, mask), dim=-1).min() > 0.999

    class Overflows(torch.nn.Linear):
        def forward(self, ids, mask):
            return ids * self.weight[0, 0] * 1000 * 1000

    assert TorchBackend(Overflows(1, 1), "cpu", 1).accelerated("cpu", ids, mask)(ids, mask).isfinite().all()


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_gpu_agrees_with_the_cpu(encoder, folder_of):
    on_gpu = Models(resolve(model=folder_of("stanford")), device="cuda").maxsim
    [found], [expected] = on_gpu.encode_documents(PASSAGES), encoder.encode_documents(PASSAGES)
    assert found.vectors.is_cuda and found.token_ids.is_cuda
    assert torch.cosine_similarity(found.vectors.cpu(), expected.vectors).min() > 0.999
    assert (on_gpu.encode_query("cat") * encoder.encode_query("cat")).sum(axis=1).min() > 0.999


def test_threads_share_one_encoder(folder_of):
    settings = resolve(model=folder_of("pylate"), chunk_tokens=50)

    def work(number):
        encoder = Models(settings, threads=1).maxsim
        return encoder, encoder.encode_query(f"word {number}")

    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(work, range(12)))
    assert len({encoder for encoder, _ in results}) == 1
    for number, (encoder, vectors) in enumerate(results):
        np.testing.assert_array_equal(vectors, encoder.encode_query(f"word {number}"))
