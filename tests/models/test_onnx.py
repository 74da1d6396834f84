import json
import os
import subprocess
import sys

import numpy as np
import pytest

from lateshard.indexing.models import checkpoint, onnx_backend
from lateshard.indexing.models.heads import TokenVectors
from lateshard.indexing.models.loaded import Models
from tests import checkpoints
from tests.models.conftest import models_for

WARM_USE = """
import json, sys
from lateshard.indexing.models.loaded import Models
from lateshard.indexing.modes.resolve import resolve_settings
from lateshard.indexing.core.settings import BuildOptions

def no_network(event, _arguments):
    if event in ("socket.connect", "socket.getaddrinfo"):
        raise SystemExit("a warm model reached for the network")

sys.addaudithook(no_network)
settings = resolve_settings(BuildOptions(model=sys.argv[1], splade_model=sys.argv[2]), None)
models = Models(settings, device="cpu", precision=sys.argv[4])
models.chunk("title", "cat " * 500)
found = models.maxsim.encode_query("cat").tolist(), models.splade.encode_query("cat")[1].tolist()
heavy = sorted({"torch", "transformers"} & set(sys.modules))
if sys.argv[3] == "documents":
    models.maxsim.backend
print(json.dumps([heavy, *found]))
"""


def check_warm_use(model, splade, extent, precision):
    models = models_for(precision, model=model, splade_model=splade)
    models.warm()
    run = subprocess.run(
        [sys.executable, "-c", WARM_USE, model, splade, extent, precision], capture_output=True, text=True
    )
    assert (run.returncode, run.stderr) == (0, "")
    heavy, vectors, weights = json.loads(run.stdout)
    assert heavy == []
    np.testing.assert_allclose(vectors, models.maxsim.encode_query("cat"), atol=1e-5)
    np.testing.assert_allclose(weights, models.splade.encode_query("cat")[1], atol=1e-5)


@pytest.mark.parametrize(
    ("model", "splade", "precision"),
    [
        ("stanford", "splade", "fp32"),
        ("stanford", "splade", "auto"),
        ("pylate", "inference_free_splade", "auto"),
    ],
)
def test_a_warm_query_imports_neither_torch_nor_transformers(folder_of, model, splade, precision):
    check_warm_use(folder_of(model), folder_of(splade), "queries", precision)


@pytest.mark.slow
def test_a_warm_hub_model_loads_silently_with_no_network(folder_of):
    check_warm_use("colbert-ir/colbertv2.0", folder_of("splade"), "documents", "fp32")


@pytest.mark.parametrize("precision", ["fp32", "auto"])
def test_a_first_use_prints_nothing(tmp_path, capfd, precision):
    folder = checkpoints.stanford(tmp_path)
    capfd.readouterr()
    models_for(precision, model=str(folder)).warm()
    assert capfd.readouterr() == ("", "")


def test_torch_answers_when_the_export_is_wrong(folder_of, tmp_path, monkeypatch):
    expected = models_for(model=folder_of("stanford")).maxsim.encode_query("cat")
    forward = TokenVectors.forward

    def misleads_a_trace(self, ids, mask):
        return forward(self, ids, mask) * (-1 if ids.shape[1] == 15 else 1)

    monkeypatch.setattr(TokenVectors, "forward", misleads_a_trace)
    monkeypatch.setenv("LATESHARD_CACHE", str(tmp_path))
    np.testing.assert_allclose(
        models_for(model=folder_of("stanford")).maxsim.encode_query("cat"), expected, atol=1e-5
    )
    [left] = tmp_path.glob("models/*/onnx/*")
    assert left.name == checkpoint.FAILURE_FILE and "differs from torch" in left.read_text()


def test_a_full_disk_leaves_no_export_and_is_not_remembered(folder_of, tmp_path, monkeypatch):
    def fill_the_disk(_reference, _probe, file):
        file.write_bytes(b"half a model")
        raise OSError(28, os.strerror(28))

    monkeypatch.setenv("LATESHARD_CACHE", str(tmp_path))
    models = models_for(model=folder_of("stanford"))
    with monkeypatch.context() as patch:
        patch.setattr(onnx_backend, "_trace", fill_the_disk)
        by_torch = models.maxsim.encode_query("cat")
    assert not list(tmp_path.glob("models/*/onnx*/*"))
    by_onnx = Models(models.settings, threads=2, device="cpu", precision="fp32").maxsim.encode_query("cat")
    np.testing.assert_allclose(by_onnx, by_torch, atol=1e-5)
    assert [file.name for file in tmp_path.glob("models/*/onnx/*")] == [onnx_backend.MODEL_FILE]
