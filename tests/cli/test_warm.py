"""A first search says that it is compiling, and after `warm` none has to."""

import os
import subprocess
import sys

import pytest

import lateshard
from tests import indexes
from tests.writing.site import own_documents

pytestmark = pytest.mark.slow

USE = """
import sys
import lateshard
from lateshard.indexing.core.private_numba import before_compiling
from tests.writing.site import own_documents

before_compiling(lambda function: print(function.__module__, function.__name__))
index = lateshard.open(sys.argv[1])
index.upsert([{"id": "new", "text": "A zebra. " * 200, "year": 2024}])
index.delete(["d1"])
for mode in ("maxsim", "splade", "bm25", "hybrid"):
    for options in ({}, {"exact": True}, {"filter": {"year": 2024}}, {"must": "cat", "explain": True}):
        index.search("the cat", mode=mode, **options)
own = lateshard.open(sys.argv[2])
own.upsert(own_documents(3, subject=1, prefix="new"))
[query] = own_documents(1)
assert own.search(vectors=query["vectors"]) and own.search(vectors=query["vectors"], token_ids=query["token_ids"])
"""


def run(cache, *arguments, **options):
    variables = os.environ | {"NUMBA_CACHE_DIR": str(cache)}
    return subprocess.Popen([sys.executable, *map(str, arguments)], env=variables, text=True, **options)


def test_a_first_search_says_why_it_is_slow(tmp_path):
    indexes.built(tmp_path, indexes.corpus(5), model="none")
    with run(
        tmp_path / "code", "-m", "lateshard", "search", tmp_path / "index", "cat", stderr=subprocess.PIPE
    ) as search:
        notice = search.stderr.readline()
        search.terminate()
    assert notice.startswith("Compiling kernels") and "`lateshard warm`" in notice


def test_nothing_compiles_after_warm(tmp_path, model, splade_model):
    indexes.built(tmp_path, indexes.corpus(400, words=40), model=model, splade_model=splade_model)
    lateshard.create(tmp_path / "own", None).upsert(own_documents(3000))
    piped = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    models = ("--model", model, "--splade-model", splade_model)
    said, _ = run(tmp_path / "code", "-m", "lateshard", "warm", *models, **piped).communicate()
    assert said == f"Ready: the kernels, {model}, {splade_model}.\n"
    assert (
        run(tmp_path / "code", "-c", USE, tmp_path / "index", tmp_path / "own", **piped).communicate()[0]
        == ""
    )
