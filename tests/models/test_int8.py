"""The CPU's default back end, against fp32, which the other tests hold equal to sentence-transformers."""

import json
import os
import subprocess
import sys

import numba
import numpy as np
import pytest
import transformers

from lateshard.indexing.chunking.chunker import Passage
from lateshard.indexing.core import precision
from lateshard.indexing.core.errors import InputError, ModelError
from lateshard.indexing.models.checkpoint import FAILURE_FILE
from lateshard.indexing.models.int8 import conversion
from lateshard.indexing.models.int8.network import Int8Backend, can_run
from lateshard.indexing.models.int8.products import aligned, as_panels, multiply, quantise, quantise_weights
from lateshard.indexing.models.loaded import Models
from tests import checkpoints, indexes
from tests.models import test_architectures, test_splade
from tests.models.conftest import models_for, resolve, vectors_of
from tests.models.test_maxsim import PASSAGES, QUERIES

pytestmark = pytest.mark.skipif(not can_run(), reason="needs AVX2")

# At the usual 0.02, layers add so little to a token's embedding that a fault in them would not show.
STRONG_LAYERS = {"initializer_range": 0.1}


def token_vectors(encoder):
    queries = encoder.encode_queries([*QUERIES, "cat " * 40 + "[PAD] dog"])
    return np.concatenate([*vectors_of(encoder, PASSAGES), *queries])


def term_weights(encoder, passages=PASSAGES):
    found = encoder.encode_documents(passages)
    rows = [found.take(np.array([row])) for row in range(len(found))]
    vectors = [(row["terms"], row["weights"]) for row in rows]
    return test_splade.dense([*vectors, *encoder.encode_queries(test_splade.QUERIES)], 1 << 15)


def cosines(outputs, kind, **options):
    found, expected = (outputs(getattr(models_for(name, **options), kind)) for name in ("auto", "fp32"))
    assert not np.allclose(found, expected, atol=1e-5), "it ran in fp32"
    norms = np.linalg.norm(found, axis=1) * np.linalg.norm(expected, axis=1)
    return (found * expected).sum(axis=1) / norms


@pytest.fixture
def fresh_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("LATESHARD_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.mark.parametrize("name", ["{stanford}", "{pylate}", "tokens:{plain}"])
def test_token_vectors_are_close_to_fp32(folder_of, name):
    name = name.format(**{layout: folder_of(layout) for layout in ("stanford", "pylate", "plain")})
    assert cosines(token_vectors, "maxsim", model=name).min() > 0.998


@pytest.mark.parametrize("architecture", ["bert", "roberta", "xlm-roberta", "distilbert"])
def test_each_architecture_is_close_to_fp32(tmp_path, architecture):
    folder = test_architectures.save(
        tmp_path, architecture, transformers.AutoModelForMaskedLM, **STRONG_LAYERS
    )
    assert cosines(token_vectors, "maxsim", model=f"tokens:{folder}").min() > 0.995
    assert cosines(term_weights, "splade", model="none", splade_model=folder).min() > 0.995


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    ["colbert-ir/colbertv2.0", "tokens:sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2", None],
)
def test_trained_models_are_close_to_fp32(name):
    if name:
        found = cosines(token_vectors, "maxsim", model=name)
    else:
        found = cosines(term_weights, "splade", model="none", splade_model=checkpoints.trained_splade())
    print("mean and least cosine:", found.mean(), found.min())
    assert found.mean() > 0.995 and found.min() > 0.95  # An empty query's mask tokens stray furthest.


def test_outputs_depend_on_neither_the_batch_nor_the_threads(tmp_path):
    folder = test_architectures.save(tmp_path, "bert", transformers.AutoModelForMaskedLM, **STRONG_LAYERS)
    settings = resolve(model=f"tokens:{folder}", splade_model=folder)
    alone, together = (Models(settings, threads=threads, device="cpu") for threads in (1, 3))
    passages = [Passage("", indexes.sentence(seed, 1 + seed)) for seed in range(30)]
    texts = [passage.text for passage in passages]
    vectors, queries = vectors_of(together.maxsim, passages), together.maxsim.encode_queries(texts)
    weights = term_weights(together.splade, passages)
    for row, passage in enumerate(passages):
        np.testing.assert_array_equal(vectors_of(alone.maxsim, [passage])[0], vectors[row])
        np.testing.assert_array_equal(alone.maxsim.encode_query(passage.text), queries[row])
        np.testing.assert_array_equal(term_weights(alone.splade, [passage])[0], weights[row])


def test_expanded_queries_do_not_depend_on_the_batch(folder_of):
    encoder, queries = models_for("auto", model=folder_of("stanford")).maxsim, [*QUERIES, "cat " * 60]
    for query, together in zip(queries, encoder.encode_queries(queries), strict=True):
        np.testing.assert_array_equal(encoder.encode_query(query), together)


def assert_stays_in_fp32(folder):
    found, expected = (token_vectors(models_for(name, model=folder).maxsim) for name in ("auto", "fp32"))
    np.testing.assert_array_equal(found, expected)


def test_a_model_that_int8_spoils_stays_in_fp32(tmp_path, fresh_cache):
    """One channel of its last layer dwarfs the others, so its vectors differ by less than int8 can tell."""
    folder = checkpoints.pylate(tmp_path / "model")
    model = transformers.AutoModel.from_pretrained(folder)
    model.encoder.layer[-1].output.LayerNorm.bias.data[0] = 300
    model.save_pretrained(folder)
    assert_stays_in_fp32(str(folder))
    [left] = fresh_cache.glob("models/*/int8*/*")
    assert left.name == FAILURE_FILE and "of its variance" in left.read_text()


def test_an_architecture_with_no_kernels_stays_in_fp32(tmp_path, fresh_cache):
    folder = test_architectures.save(tmp_path / "model", "modernbert", transformers.AutoModel)
    assert_stays_in_fp32(f"tokens:{folder}")
    [left] = fresh_cache.glob("models/*/int8*/*")
    assert "ModernBertModel" in left.read_text()


def test_a_processor_without_avx2_uses_fp32_and_leaves_no_verdict(folder_of, fresh_cache, monkeypatch):
    monkeypatch.setattr(numba.config, "CPU_FEATURES", "+neon")
    assert_stays_in_fp32(folder_of("stanford"))
    assert not list(fresh_cache.glob("models/*/int8*"))


def a_product():
    rng, out = np.random.default_rng(0), aligned(2, 32)
    values, weights = (rng.standard_normal((32, 200), np.float32) for _ in range(2))
    multiply(quantise(as_panels(values)), quantise_weights(weights), np.zeros(32, np.float32), out, False)
    return out.tolist()


@pytest.mark.slow
def test_avx2_alone_gives_the_same_products():
    program = f"import json; from {__name__} import a_product; print(json.dumps(a_product()))"
    older = os.environ | {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2,+fma"}
    output = subprocess.run([sys.executable, "-c", program], env=older, capture_output=True, check=True)
    assert json.loads(output.stdout) == a_product()


def test_the_variable_forces_fp32(folder_of, monkeypatch):
    settings = resolve(model=folder_of("stanford"))
    assert isinstance(Models(settings, device="cpu").maxsim._backends.queries, Int8Backend)
    monkeypatch.setenv(precision.VARIABLE, "fp32")
    expected = token_vectors(models_for("fp32", model=folder_of("stanford")).maxsim)
    np.testing.assert_array_equal(token_vectors(Models(settings, threads=1, device="cpu").maxsim), expected)
    monkeypatch.setenv(precision.VARIABLE, "float32")
    with pytest.raises(InputError, match="LATESHARD_PRECISION is 'float32'"):
        Models(settings)


def test_a_full_disk_is_not_remembered_and_damage_is_named(folder_of, fresh_cache, monkeypatch):
    def fill_the_disk(_arrays):
        raise OSError(28, "No space left on device")

    settings = resolve(model=folder_of("stanford"))
    with monkeypatch.context() as patch:
        patch.setattr(conversion, "pack", fill_the_disk)
        assert_stays_in_fp32(folder_of("stanford"))
    Models(settings, threads=2, device="cpu").warm()
    [file] = fresh_cache.glob("models/*/int8*/document")
    file.unlink()
    file.write_bytes(b"half a model")
    with pytest.raises(ModelError, match=f"Delete {file.parent}"):
        Models(settings, threads=3, device="cpu").warm()


RACER = """
import json, sys
from lateshard.indexing.models.loaded import Models
from lateshard.indexing.core.settings import IndexSettings

vectors = Models(IndexSettings.model_validate_json(sys.argv[1]), device="cpu").maxsim.encode_query("cat")
print(json.dumps(["torch" in sys.modules, vectors.tolist()]))
"""


@pytest.mark.slow
def test_one_of_several_processes_converts_the_model(folder_of, fresh_cache):
    command = [sys.executable, "-c", RACER, resolve(model=folder_of("stanford")).model_dump_json()]
    racers = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(3)]
    converted, vectors = zip(*(json.loads(racer.communicate()[0]) for racer in racers), strict=True)
    assert sum(converted) == 1 and vectors[0] == vectors[1] == vectors[2]


@pytest.mark.slow
def test_the_variable_reaches_workers_and_replicas_of_a_running_cluster(monkeypatch):
    from ray import serve

    from lateshard.workers.child import environment
    from lateshard.workers.cluster import connect
    from lateshard.workers.runner import RayRunner
    from tests.clusters import local_cluster

    with local_cluster(1, 2) as cluster, environment(cluster.environment):
        monkeypatch.setenv(precision.VARIABLE, "fp32")
        with connect(cluster.address):
            with RayRunner(workers=1) as pool:
                assert pool.map(lambda *_: precision.chosen_precision(), [0], stage="ask") == ["fp32"]

            @serve.deployment(ray_actor_options={"num_cpus": 0})
            def replica():
                return precision.chosen_precision()

            serve.start(proxy_location="Disabled")
            try:
                assert serve.run(replica.bind(), route_prefix=None).remote().result() == "fp32"
            finally:
                serve.shutdown()
