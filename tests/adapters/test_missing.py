import importlib
import sys

import pytest


@pytest.mark.parametrize(
    ("adapter", "needed", "package"),
    [
        ("langchain", "langchain_core.documents", "langchain-core"),
        ("llamaindex", "llama_index.core.callbacks", "llama-index-core"),
    ],
)
def test_a_missing_framework_says_what_to_install(monkeypatch, adapter, needed, package):
    monkeypatch.delitem(sys.modules, f"lateshard.adapters.{adapter}", raising=False)
    monkeypatch.setitem(sys.modules, needed, None)
    with pytest.raises(ModuleNotFoundError, match=f"pip install {package}"):
        importlib.import_module(f"lateshard.adapters.{adapter}")
