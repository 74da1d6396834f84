import numpy as np
import pytest
import torch

from lateshard.indexing.core.errors import ModelError
from lateshard.indexing.core.ragged import Ragged
from lateshard.indexing.core.vectors import NO_TOKEN
from lateshard.indexing.modes.maxsim import assigning_on_gpu, clustering, codes, compressor, training
from tests.codebooks import train


def place(patch, as_gpu):
    for module in (clustering, compressor):
        patch.setattr(module, "is_gpu", lambda _: as_gpu)


def sample(count, seed, tokens=300):
    generator = np.random.default_rng(seed)
    ids = np.where(generator.random(count) < 0.05, NO_TOKEN, generator.zipf(1.3, count) % tokens)
    vectors = np.random.default_rng(0).standard_normal((400, 48))[ids] + generator.standard_normal(
        (count, 48)
    )
    return (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(np.float32), ids


def compress(codebook, vectors, ids, bits=2, device="cpu"):
    rows = Ragged(np.array([0, len(ids)]), {"vectors": vectors, "token_ids": ids})
    return compressor.Compressor(codebook, bits, device).compress_rows(rows)


@pytest.fixture(scope="module")
def codebook():
    return train(*sample(4000, 1))


@pytest.mark.parametrize(
    ("count", "centroids", "groups"), [(1, 1, 1), (700, 900, 3), (1000, 300, 400), (130, 5, 900)]
)
@pytest.mark.parametrize("as_gpu", [True, False])
def test_the_nearest_centroid_of_each_group_is_found(device, monkeypatch, count, centroids, groups, as_gpu):
    place(monkeypatch, as_gpu)
    monkeypatch.setattr(assigning_on_gpu, "_BLOCKS_AT_ONCE", 5)
    generator = np.random.default_rng(count)
    # Small whole numbers make every product exact, and many of them equal.
    rows, columns = (generator.integers(-2, 3, (size, 8)).astype(np.float32) for size in (count, centroids))
    own, theirs = generator.integers(groups, size=count), generator.integers(groups, size=centroids)
    scores = np.where(own[:, None] == theirs, rows @ columns.T - np.square(columns).sum(1) / 2, -np.inf)
    found = clustering.nearest_in_group(
        *(torch.tensor(each, device=device) for each in (rows, own, columns, theirs))
    )
    best, nearness = (each.cpu().numpy() for each in found)
    assert np.array_equal(nearness, scores.max(1))
    assert np.array_equal(best[np.isin(own, theirs)], scores.argmax(1)[np.isin(own, theirs)])


@pytest.mark.parametrize("bits", [1, 2, 4])
def test_codes_are_those_of_the_cpu(codebook, device, monkeypatch, bits):
    vectors, ids = sample(3000, 2, tokens=400)
    place(monkeypatch, as_gpu=False)
    expected = compress(codebook, vectors, ids, bits).vectors
    place(monkeypatch, as_gpu=True)
    found = compress(codebook, vectors, ids, bits, device).vectors
    for name in codes.COLUMNS:  # Rounding may settle a near tie the other way.
        assert found[name].dtype == expected[name].dtype and np.mean(found[name] == expected[name]) > 0.995


def test_no_centroid_for_any_token(codebook, device, monkeypatch):
    place(monkeypatch, as_gpu=True)
    vectors = codebook.trained.take(slice(40)).vectors() @ codebook.query_basis.T + codebook.mean
    assert compress(codebook, vectors, np.full(40, NO_TOKEN), device=device).vectors[
        "centroids"
    ].tolist() == list(range(40))
    unseen = compress(codebook, vectors, np.arange(9000, 9040), device=device)
    assert unseen.added.centroids.tokens[unseen.vectors["centroids"] - len(codebook)].tolist() == [
        *range(9000, 9040)
    ]


def test_training_is_as_good_and_repeats(device, monkeypatch):
    vectors, ids = sample(4000, 1)
    place(monkeypatch, as_gpu=False)
    expected = codes.errors(compress(train(vectors, ids), vectors, ids), 2).mean()
    place(monkeypatch, as_gpu=True)
    first, second = train(vectors, ids, device), train(vectors, ids, device)
    assert np.array_equal(first.centroids, second.centroids)
    assert codes.errors(compress(first, vectors, ids, device=device), 2).mean() == pytest.approx(
        expected, rel=0.02
    )


def test_subcentroids_are_those_of_the_cpu(device, monkeypatch):
    monkeypatch.setattr(training, "SPLIT_FROM", 0)
    monkeypatch.setattr(training, "LIST_VECTORS", 10)
    vectors, ids = sample(4000, 1)
    place(monkeypatch, as_gpu=True)
    codebook = train(vectors, ids, device)
    found = compress(codebook, vectors, ids, device=device).vectors["subcentroids"]
    place(monkeypatch, as_gpu=False)
    assert np.mean(found == compress(codebook, vectors, ids).vectors["subcentroids"]) > 0.995
    assert found.max() > 3


def test_out_of_memory_halves_the_vectors_at_once(codebook, monkeypatch):
    vectors, ids = (each[:1000] for each in sample(4000, 1))  # None of them needs a new centroid.
    expected, whole, room = compress(codebook, vectors, ids), compressor.Compressor._compress, 300

    def cramped(self, vectors, *rest):
        if len(vectors) > room:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return whole(self, vectors, *rest)

    monkeypatch.setattr(compressor.Compressor, "_compress", cramped)
    assert np.array_equal(
        compress(codebook, vectors, ids).vectors["centroids"], expected.vectors["centroids"]
    )
    room = 0
    with pytest.raises(ModelError, match="not enough memory"):
        compress(codebook, vectors, ids)
