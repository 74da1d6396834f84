"""A model gives its own library's vectors, or is refused."""

import json
import runpy
from importlib.metadata import version

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from sentence_transformers import MultiVectorEncoder, SparseEncoder
from sentence_transformers.base.modules import Normalize
from sentence_transformers.multi_vector_encoder.modules import MultiVectorMask

import lateshard
from lateshard.indexing.chunking.chunker import Passage
from lateshard.indexing.core.errors import ModelError
from lateshard.indexing.models import checkpoint, fidelity
from lateshard.indexing.models.loaded import Models
from lateshard.indexing.models.splade import SpladeEncoder
from tests import checkpoints
from tests.models.conftest import models_for, resolve, vectors_of

TEMPLATE = "[CLS] search : {% for message in messages %}{{ message['content'] }}{% endfor %} [SEP]"

OWN_CODE = """
import torch
from transformers import BertConfig, BertModel


class TurningConfig(BertConfig):
    model_type = "turning"


class Turn(torch.nn.Module):
    def __init__(self, width):
        super().__init__()
        frequencies = 1 / 100 ** (torch.arange(width) / width)
        KEEP

    def forward(self, hidden):
        return hidden + torch.sin(torch.arange(hidden.shape[1])[:, None] * self.frequencies)


class TurningModel(BertModel):
    config_class = TurningConfig

    def __init__(self, config):
        super().__init__(config)
        self.turn = Turn(config.hidden_size)
        self.post_init()

    def forward(self, input_ids=None, attention_mask=None, **others):
        output = super().forward(input_ids=input_ids, attention_mask=attention_mask)
        output.last_hidden_state = self.turn(output.last_hidden_state)
        return output
"""


def saved(model, folder):
    model.save(str(folder), create_model_card=False)
    return str(folder)


def with_template(folder, loader):
    model = loader(str(folder), device="cpu")
    transformer = model[0]
    transformer.query_expansion = None
    transformer.tokenizer.chat_template = TEMPLATE
    transformer.modality_config["message"] = {**transformer.modality_config["text"], "format": "flat"}
    return model


def with_own_code(folder, keep):
    checkpoints.plain(folder)
    (folder / "turning.py").write_text(OWN_CODE.replace("KEEP", keep))
    config = json.loads((folder / "config.json").read_text())
    classes = {"AutoConfig": "turning.TurningConfig", "AutoModel": "turning.TurningModel"}
    config |= {"model_type": "turning", "architectures": ["TurningModel"], "auto_map": classes}
    (folder / "config.json").write_text(json.dumps(config))
    return f"tokens:{folder}"


@pytest.fixture(autouse=True)
def own_modules(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.getbasetemp() / "modules"
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(folder))


def test_a_chat_template_is_refused(folder_of, tmp_path):
    folder = saved(with_template(folder_of("stanford"), MultiVectorEncoder), tmp_path / "maxsim")
    for name in (folder, f"tokens:{folder}"):
        with pytest.raises(ModelError, match=r"as sentence-transformers does.*search.*chat template"):
            resolve(model=name)
    folder = saved(with_template(folder_of("splade"), SparseEncoder), tmp_path / "splade")
    with pytest.raises(ModelError, match="chat template"):
        resolve(model="none", splade_model=folder)


def test_keeping_only_some_tokens_is_refused_though_the_probes_hold_none_of_the_rest(folder_of, tmp_path):
    model = MultiVectorEncoder(folder_of("stanford"), device="cpu")
    [mask] = [module for module in model if isinstance(module, MultiVectorMask)]
    mask.keep_only_token_ids = list(range(len(checkpoints.vocabulary()) - 1))
    with pytest.raises(ModelError, match="keep_only_token_ids"):
        resolve(model=saved(model, tmp_path))


@pytest.mark.parametrize(
    ("left_out", "difference"), [(Normalize, "values differ"), (MultiVectorMask, "shape")]
)
def test_other_vectors_from_the_same_tokens_are_refused(folder_of, tmp_path, left_out, difference):
    modules = [each for each in MultiVectorEncoder(folder_of("stanford")) if not isinstance(each, left_out)]
    with pytest.raises(ModelError, match=difference):
        resolve(model=saved(MultiVectorEncoder(modules=modules, device="cpu"), tmp_path))


@pytest.mark.parametrize("layout", ["splade", "inference_free_splade"])
def test_other_term_weights_are_refused(folder_of, tmp_path, monkeypatch, layout):
    folder, strongest = folder_of(layout), SpladeEncoder._strongest
    monkeypatch.setenv("LATESHARD_CACHE", str(tmp_path))
    monkeypatch.setattr(
        SpladeEncoder, "_strongest", lambda self, terms, weights: strongest(self, terms, weights * 1.01)
    )
    with pytest.raises(ModelError, match=r"encode a query.*values differ"):
        resolve(model="none", splade_model=folder)


def test_an_index_that_holds_such_a_model_is_refused_too(folder_of, tmp_path, monkeypatch):
    folder = saved(with_template(folder_of("stanford"), MultiVectorEncoder), tmp_path / "model")
    with monkeypatch.context() as unchecked:
        unchecked.setenv("LATESHARD_CACHE", str(tmp_path / "cache"))
        unchecked.setattr(fidelity, "check_faithful", lambda *_: None)
        settings = resolve(model=folder)
    with pytest.raises(ModelError, match="chat template"):
        Models(settings).maxsim.encode_query("cat")


def test_the_check_runs_once_for_each_version_of_the_libraries(folder_of, tmp_path, monkeypatch):
    folder, checked, check = folder_of("stanford"), [], fidelity.check_faithful
    monkeypatch.setenv("LATESHARD_CACHE", str(tmp_path))
    monkeypatch.setattr(fidelity, "check_faithful", lambda *given: checked.append(check(*given)))
    assert resolve(model=folder) == resolve(model=folder) and len(checked) == 1
    assert version("transformers") in checkpoint._library_versions()
    monkeypatch.setattr(checkpoint, "_library_versions", lambda: ["later"])
    resolve(model=folder)
    assert len(checked) == 2


@pytest.mark.parametrize(
    "keep",
    ['self.register_buffer("frequencies", frequencies, persistent=False)', "self.frequencies = frequencies"],
)
def test_a_models_own_constants_have_the_values_that_its_code_gives_them(tmp_path, keep):
    settings = resolve(model=with_own_code(tmp_path, keep), trust_remote_code=True)
    code = runpy.run_path(str(tmp_path / "turning.py"))
    built = code["TurningModel"](code["TurningConfig"].from_pretrained(tmp_path)).eval()
    built.load_state_dict(load_file(tmp_path / "model.safetensors"))
    encoder = Models(settings, device="cpu", trust_remote_code=True).maxsim
    with torch.no_grad():
        hidden = built(torch.from_numpy(encoder.query_token_ids("the light laptop"))[None]).last_hidden_state
    expected = torch.nn.functional.normalize(hidden[0], dim=-1).numpy()
    for found in (
        encoder.encode_query("the light laptop"),
        *vectors_of(encoder, [Passage("the", "light laptop")]),
    ):
        np.testing.assert_allclose(found, expected, atol=1e-4)


@pytest.mark.parametrize(
    "keep",
    [
        'self.register_buffer("frequencies", frequencies)',
        "self.frequencies = torch.nn.Parameter(frequencies)",
    ],
)
def test_a_weight_that_is_neither_saved_nor_initialised_is_refused(tmp_path, keep):
    with pytest.raises(ModelError, match=r"turn\.frequencies are missing"):
        resolve(model=with_own_code(tmp_path, keep), trust_remote_code=True)


@pytest.mark.parametrize("precision", ["auto", "fp32"])
@pytest.mark.parametrize("kind", ["maxsim", "splade"])
def test_output_that_is_not_finite_is_neither_stored_nor_searched_with(
    tmp_path, monkeypatch, kind, precision
):
    """The fault lies in one word, which no probe holds."""
    monkeypatch.setenv("LATESHARD_PRECISION", precision)
    folder = (checkpoints.stanford if kind == "maxsim" else checkpoints.splade)(tmp_path / "model")
    weights = load_file(folder / "model.safetensors")
    name = "bert.embeddings.word_embeddings.weight"
    weights[name][checkpoints.vocabulary().index("banana"), 0] = torch.inf
    if kind == "splade":  # The head keeps weights of its own, or every text would be spoilt.
        weights["cls.predictions.decoder.weight"] = weights[name].nan_to_num(posinf=0)
        weights["cls.predictions.decoder.bias"] = weights["cls.predictions.bias"].clone()
        config = json.loads((folder / "config.json").read_text())
        (folder / "config.json").write_text(json.dumps({**config, "tie_word_embeddings": False}))
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    named = {"model": str(folder)} if kind == "maxsim" else {"model": None, "splade_model": str(folder)}
    index = lateshard.create(tmp_path / "index", **named)
    version = index.upsert([{"id": "a", "text": "apple"}]).version
    with pytest.raises(ModelError, match="not finite"):
        index.upsert([{"id": "b", "text": "cherry"}, {"id": "c", "text": "a banana"}])
    with pytest.raises(ModelError, match="not finite"):
        index.search("banana", mode=kind)
    hits = index.search("apple", mode=kind)
    assert ([hit.id for hit in hits], hits.version) == (["a"], version)


@pytest.mark.slow
def test_real_models_are_accepted():
    for name, dim in [
        ("colbert-ir/colbertv2.0", 128),
        ("tokens:sentence-transformers/all-MiniLM-L6-v2", 384),
    ]:
        assert resolve(model=name).model.config["dim"] == dim
    splade = models_for(model="none", splade_model=str(checkpoints.trained_splade())).splade
    assert "laptop" in splade.term_names(splade.encode_query("laptop")[0])
