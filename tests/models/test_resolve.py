import json
import shutil
from pathlib import Path

import httpx
import huggingface_hub
import pytest
from safetensors.torch import load_file, save_file
from sentence_transformers import SentenceTransformer

from lateshard.indexing.core.errors import InputError, ModelError, StoreError
from lateshard.indexing.models.loaded import Models
from tests import checkpoints
from tests.models.conftest import resolve


def test_defaults_follow_the_model(folder_of):
    settings = resolve(model=folder_of("stanford"))
    assert (settings.chunk_tokens, settings.overlap, settings.bits, settings.splade) == (64, "auto", 2, None)
    bare = resolve(settings, model="none")
    assert (bare.model, bare.chunk_tokens, bare.overlap) == (None, 256, "auto")
    assert resolve(bare, chunk_tokens=10**6).chunk_tokens == 10**6
    assert resolve(bare, splade_model=folder_of("splade")).chunk_tokens == checkpoints.POSITIONS


def test_chosen_settings_stay_until_they_are_changed(folder_of):
    chosen = {"chunk_tokens": 100, "overlap": 12, "bits": 4, "language": "german", "id_field": "key"}
    current = resolve(model=folder_of("stanford"), splade_model=folder_of("splade"), **chosen)
    current = current.but(sparse_step=0.5)
    assert resolve(current) == resolve(current, splade=True, model=folder_of("stanford")) == current
    changed = resolve(current, model=folder_of("pylate"), text_field="body")
    assert changed.but(model=current.model, source=current.source) == current
    assert (changed.source.id_field, changed.source.text_field) == ("key", "body")
    assert resolve(current, chunk_tokens=60).overlap == 12
    assert resolve(current, overlap=0).overlap == 0
    assert resolve(current, splade=False).splade is None
    assert resolve(current, splade_model=folder_of("inference_free_splade")).sparse_step is None


def test_an_existing_pin_is_kept_without_a_look_at_the_model(folder_of):
    settings = resolve(model=folder_of("stanford"))
    current = settings.but(model=settings.model.but(name="nobody/nothing", revision="0" * 40))
    assert resolve(current, bits=1).model == resolve(current, model="nobody/nothing").model == current.model


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"chunk_tokens": 129}, "from 7 to 128"),
        ({"language": "elvish"}, "Unknown language"),
        ({"overlap": 33}, "at most 32"),
        ({"splade": False, "splade_model": "a/b"}, "turned off"),
    ],
)
def test_impossible_settings_are_refused(folder_of, options, message):
    with pytest.raises(InputError, match=message):
        resolve(model=folder_of("stanford"), **options)


def test_an_unknown_model_is_named(tmp_path, monkeypatch):
    def refuse(*_args, **_options):
        raise httpx.ConnectError("no route")

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", refuse)
    for name in ("nobody/nothing", str(tmp_path), "./missing", "", "a/b/c"):
        with pytest.raises(ModelError, match="folder") as raised:
            resolve(model=name)
        assert repr(name) in str(raised.value)


def test_random_weights_are_refused(folder_of, tmp_path):
    SentenceTransformer(folder_of("plain"), device="cpu").save(str(tmp_path / "st"), create_model_card=False)
    for folder in (folder_of("plain"), str(tmp_path / "st")):
        with pytest.raises(ModelError, match=f"not a ColBERT model.*tokens:{folder}"):
            resolve(model=folder)
        with pytest.raises(ModelError, match="not a SPLADE model"):
            resolve(model="none", splade_model=folder)
    headless = checkpoints.splade(tmp_path / "headless") / "model.safetensors"
    weights = {key: value for key, value in load_file(headless).items() if not key.startswith("cls.")}
    save_file(weights, headless, {"format": "pt"})
    with pytest.raises(ModelError, match=r"not a SPLADE model.*random"):
        resolve(model="none", splade_model=str(headless.parent))


def test_a_folder_is_pinned_by_its_files(tmp_path, monkeypatch):
    folder = checkpoints.stanford(tmp_path / "model")
    monkeypatch.chdir(tmp_path)
    settings = resolve(model="model")
    assert settings.model.name == str(folder)
    Models(settings).chunk("", "cat")
    (folder / "artifact.metadata").write_text('{"doc_maxlen": 32}')
    with pytest.raises(ModelError, match="have changed"):
        Models(settings).maxsim.encode_query("cat")
    assert resolve(settings, model="model").chunk_tokens == 32
    shutil.rmtree(folder)
    with pytest.raises(ModelError, match="not on this machine"):
        Models(settings).chunk("", "cat")


def test_a_models_own_code_runs_only_when_trusted(tmp_path, monkeypatch):
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "modules"))
    folder, ran = checkpoints.pylate(tmp_path / "model"), tmp_path / "ran"
    code = f"from sentence_transformers.base.modules import Transformer\nopen({str(ran)!r}, 'w').close()\n"
    (folder / "own.py").write_text(code + "class Own(Transformer):\n    pass\n")
    modules = json.loads((folder / "modules.json").read_text())
    (folder / "modules.json").write_text(json.dumps([{**modules[0], "type": "own.Own"}, modules[1]]))
    with pytest.raises(ModelError, match="trust_remote_code=True"):
        resolve(model=str(folder))
    assert not ran.exists()
    settings = resolve(model=str(folder), trust_remote_code=True)
    assert ran.exists()
    with pytest.raises(ModelError, match="trust_remote_code=True"):
        Models(settings).warm()


def test_a_cache_that_cannot_be_written_is_named(folder_of, monkeypatch):
    monkeypatch.setenv("LATESHARD_CACHE", str(Path(folder_of("stanford"), "config.json")))
    with pytest.raises(StoreError, match="LATESHARD_CACHE"):
        resolve(model=folder_of("stanford"))
