from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy

import numpy as np
import pytest
import torch

from lateshard.indexing.chunking.chunker import Passage
from lateshard.indexing.models import graphs
from lateshard.indexing.models.fused import FusedLayer, fuse
from lateshard.indexing.models.loaded import Models
from lateshard.indexing.models.torch_backend import TorchBackend
from tests import indexes


def batch(rows, width, seed=0):
    """As in a ColBERT query, the tokens that are not attended to are real ones."""
    generator = np.random.default_rng(seed)
    mask = np.arange(width) < generator.integers(2, width + 1, (rows, 1))
    return generator.integers(7, 500, (rows, width)), mask.astype(np.int64)


def least_cosine(found, expected):
    return torch.cosine_similarity(torch.as_tensor(found), torch.as_tensor(expected), dim=-1).min()


def on_cpu(settings, kind):
    checkpoint = getattr(Models(settings, device="cpu"), kind).checkpoint
    return TorchBackend(checkpoint.loaded.networks["query"], "cpu", None), checkpoint.query_tokenizer.framing


def stand_in(forward, _device):
    """Like a graph, it writes every result to the same place."""
    output = forward()
    return lambda: output.copy_(forward())


def graphed(settings, kind, device, wrap=lambda network: network):
    reference, framing = on_cpu(settings, kind)
    backend = reference if device == "cpu" else reference.accelerated(device, *batch(2, 12))
    backend = TorchBackend(wrap(backend.network), device, None)
    return graphs.GraphedQueries(backend, framing, stand_in if device == "cpu" else graphs.capture), reference


@pytest.mark.parametrize("architecture", ["bert", "roberta", "xlm-roberta", "distilbert"])
def test_fused_layers_give_the_models_own_output(architecture, device):
    from transformers import AutoConfig, AutoModel

    sizes = {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2, "vocab_size": 500}
    torch.manual_seed(0)
    config = AutoConfig.for_model(architecture, intermediate_size=128, hidden_dim=128, **sizes)
    model = AutoModel.from_config(config).eval().requires_grad_(False)
    for weights in model.parameters():
        weights += 0.1 * torch.randn_like(
            weights
        )  # Biases start at zero, where leaving one out would not show.
    fused = fuse(deepcopy(model)).to(device)
    assert sum(isinstance(module, FusedLayer) for module in fused.modules()) == 2
    ids, mask = map(torch.from_numpy, batch(3, 21))
    for given in (mask, torch.ones_like(mask)):
        found = fused(input_ids=ids.to(device), attention_mask=given.to(device))[0].cpu()
        # A GPU's product applies the tanh form of GELU.
        tolerance = 1e-4 if device == "cpu" else 5e-3
        torch.testing.assert_close(
            found, model(input_ids=ids, attention_mask=given)[0], atol=tolerance, rtol=0
        )


@pytest.mark.parametrize("kind", ["maxsim", "splade"])
def test_buckets_change_no_output(settings, kind, device):
    queries, reference = graphed(settings, kind, device)
    inputs = [batch(*shape) for shape in [(1, 32), (1, 9), (3, 33), (2, 40), (17, 16), (40, 5)]]
    outputs = [queries(*each) for each in inputs]
    for each, found in zip(inputs, outputs, strict=True):
        expected = reference(*each)
        assert found.shape == expected.shape and least_cosine(found, expected) >= 0.999
    assert list(queries.graphs) == [(1, 32), (4, 64), (32, 32)] and all(queries.graphs.values())


def test_threads_get_their_own_queries(settings, device):
    queries, reference = graphed(settings, "maxsim", device)
    inputs = [batch(1 + seed % 3 * 20, 20 + seed % 2 * 20, seed) for seed in range(60)]
    with ThreadPoolExecutor(6) as pool:
        outputs = list(pool.map(lambda each: queries(*each), inputs))
    assert all(
        least_cosine(found, reference(*each)) >= 0.999 for each, found in zip(inputs, outputs, strict=True)
    )
    assert all(queries.graphs.values())


def test_a_graph_that_is_wrong_is_not_used(settings, caplog):
    reference, framing = on_cpu(settings, "maxsim")
    queries = graphs.GraphedQueries(reference, framing, lambda forward, _: forward().clone)
    assert np.array_equal(queries(*batch(1, 20)), reference(*batch(1, 20)))
    assert queries.graphs == {(1, 32): None} and "differs" in caplog.text


def test_a_network_that_cannot_be_captured_runs_eagerly(settings, gpu, caplog):
    def waiting(network):
        return lambda ids, mask: network(ids, mask) * (mask.sum().item() > 0)

    queries, reference = graphed(settings, "maxsim", gpu, waiting)
    assert least_cosine(queries(*batch(1, 20)), reference(*batch(1, 20))) >= 0.999
    assert queries.graphs == {(1, 32): None} and "no CUDA graph" in caplog.text

    assert torch.rand(3, device=gpu).max() < 1
    queries, _ = graphed(settings, "maxsim", gpu)
    queries(*batch(1, 20))
    assert all(queries.graphs.values())


def test_half_precision_is_close_to_fp32(settings, gpu):
    passages = [Passage("title", indexes.sentence(seed, 1 + seed % 40)) for seed in range(5000)]
    text = "light laptop"
    found, expected = Models(settings, device=gpu), Models(settings, device="cpu", precision="fp32")

    def vectors(models):
        rows = {}
        for part in models.maxsim.encode_documents(passages):
            rows.update(zip(part.rows, part.vectors.cpu().split(part.lengths.tolist()), strict=True))
        return torch.cat([rows[row] for row in range(len(passages))])

    def weights(models):
        rows, dense = models.splade.encode_documents(passages), np.zeros((len(passages), 2048), np.float32)
        dense[np.repeat(np.arange(len(rows)), rows.lengths), rows["terms"]] = rows["weights"]
        return dense

    assert next(found.maxsim.backend.network.parameters()).dtype == torch.float16
    assert least_cosine(vectors(found), vectors(expected)) >= 0.999
    assert least_cosine(weights(found), weights(expected)) >= 0.999
    assert least_cosine(found.maxsim.encode_query(text), expected.maxsim.encode_query(text)) >= 0.999


def test_a_full_gpu_halves_the_batch(settings, gpu, caplog):
    encoder = Models(settings.but(chunk_tokens=63), device=gpu).maxsim
    passages = [Passage("", indexes.sentence(seed, 50)) for seed in range(2000)]
    list(encoder.encode_documents(passages[:1]))
    torch.cuda.empty_cache()
    allowed = torch.cuda.memory_reserved() + (24 << 20)
    torch.cuda.set_per_process_memory_fraction(allowed / torch.cuda.mem_get_info()[1])
    try:
        rows = np.concatenate([part.rows for part in encoder.encode_documents(passages)])
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert sorted(rows) == list(range(2000)) and "Out of memory" in caplog.text


def test_a_build_finds_its_documents(folders, gpu, tmp_path):
    records = indexes.corpus(300)
    index = indexes.built(tmp_path, records, model=folders["maxsim"], splade_model=folders["splade"])
    for mode in ("maxsim", "splade"):
        assert [index.search(each["text"], mode=mode)[0].id for each in records[:20]] == [
            each["id"] for each in records[:20]
        ]
