from lateshard.indexing.core import precision
from lateshard.indexing.core.runner import Worker
from lateshard.indexing.models.loaded import Models
from tests.models.conftest import resolve


def test_one_pin_is_loaded_once_whatever_uses_it(folder_of):
    settings = resolve(model=folder_of("stanford"))
    first = Models(settings, device="cpu").maxsim
    assert Models(settings.but(language="german"), device="cpu").maxsim is first
    shorter = Models(settings.but(chunk_tokens=20), device="cpu").maxsim
    assert shorter is not first and shorter._backends is first._backends
    threaded = Models(settings, device="cpu", threads=2).maxsim
    assert threaded._backends is not first._backends and threaded.checkpoint is first.checkpoint


def test_a_worker_keeps_the_precision_that_it_was_made_with(folder_of, monkeypatch):
    settings = resolve(model=folder_of("stanford"))
    monkeypatch.setenv(precision.VARIABLE, "fp32")
    worker = Worker()
    monkeypatch.setenv(precision.VARIABLE, "auto")
    assert Models.on(worker, settings).maxsim is Models(settings, precision="fp32").maxsim
