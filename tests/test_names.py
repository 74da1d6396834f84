"""The names that release 0.1 documents stay, and no class name has two meanings."""

import ast
from collections import Counter
from importlib import import_module
from inspect import signature
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
WRITE = "index sources options gate placement"
RELEASED = {
    "lateshard": "build sync maintain open create connect rerank evaluate Document Hit Index LateshardError",
    "lateshard.adapters.langchain": "LateshardRetriever",
    "lateshard.adapters.llamaindex": "LateshardRetriever",
    "lateshard.api.evaluating": "evaluate",
    "lateshard.flows.evaluate": "evaluate",
    "lateshard.indexing.evaluation.options": "EvalOptions",
    "lateshard.serving.application": "build_app",
}
RELEASED_FLOWS = {
    "documents.rebuild": WRITE,
    "documents.sync": WRITE,
    "documents.upsert": WRITE,
    "upkeep.maintain": "index retain_days grace_hours trust_remote_code placement",
}


@pytest.mark.slow
@pytest.mark.parametrize("module", RELEASED)
def test_released_imports_work(module):
    assert [name for name in RELEASED[module].split() if not hasattr(import_module(module), name)] == []


@pytest.mark.slow
@pytest.mark.parametrize("path", RELEASED_FLOWS)
def test_released_flows_keep_their_names_and_parameters(path):
    module, name = path.split(".")
    flow = getattr(import_module(f"lateshard.flows.{module}"), name)
    assert (flow.name, [*signature(flow.fn).parameters]) == (
        f"lateshard-{name}",
        RELEASED_FLOWS[path].split(),
    )


def test_no_two_classes_share_a_name():
    folders = ("indexing", "workers", "flows", "serving", "lateshard/api", "lateshard/cli")
    modules = [ast.parse(path.read_text()) for folder in folders for path in (ROOT / folder).rglob("*.py")]
    names = Counter(node.name for module in modules for node in module.body if isinstance(node, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1 and not name.startswith("_")] == []
