"""Each case runs in an interpreter of its own, whose forked child an alarm ends if it hangs."""

import os
import subprocess
import sys

import pytest

PRELUDE = """
import os, signal, sys, threading
import lateshard
from tests import indexes

def in_child(work):
    if (child := os.fork()) == 0:
        signal.alarm(240)
        work()
        sys.exit()  # An ordinary exit, which runs destructors.
    assert os.waitpid(child, 0)[1] == 0
"""

WRITES = """
import torch
from lateshard.indexing.models.loaded import Models
from lateshard.indexing.modes.maxsim.clustering import kmeans
from lateshard.indexing.storage.log import Log
from lateshard.indexing.storage.store import Store

torch.set_num_threads(2)
index = lateshard.create(sys.argv[1], model=sys.argv[2], splade_model=sys.argv[3])
threaded = Models(Log(Store(sys.argv[1])).head().settings, threads=2)

def work(name):
    index.upsert([{"id": f"{name}{n}", "text": f"{name} `{n}` " + indexes.sentence(n, 50)} for n in range(100)])
    for mode in ("maxsim", "splade", "bm25"):
        assert index.search(name, mode=mode)[0].id.startswith(name)
    assert len(threaded.maxsim.encode_queries([indexes.sentence(n, 50) for n in range(20)])) == 20
    assert len(kmeans(torch.randn(20_000, 16), 256)) == 256  # faiss

work("猫")
in_child(lambda: (work("犬"), in_child(lambda: work("山"))))
work("川")
assert torch.get_num_threads() == 2
print(index.info()["documents"])
"""

LOADING = """
from lateshard.indexing.models.checkpoint import Checkpoint

index = lateshard.create(sys.argv[1], model=sys.argv[2])
loading, forked, tokenizer = threading.Event(), threading.Event(), Checkpoint._tokenizer

def slowly(*given):
    loading.set()
    forked.wait()
    return tokenizer(*given)

def work():
    try:
        index.upsert([{"id": "b", "text": "banana"}])
    except lateshard.ModelError as error:
        print(error)

Checkpoint._tokenizer = slowly
threading.Thread(target=index.search, args=["apple"]).start()
loading.wait()
try:
    in_child(work)
finally:
    forked.set()
"""

COMPILING = """
import numba
from numba.core.compiler_lock import global_compiler_lock
import lateshard.indexing.core.forking

compiling, forking = threading.Event(), threading.Event()
os.register_at_fork(before=forking.set)

def compile_slowly():
    with global_compiler_lock:
        compiling.set()
        forking.wait()

threading.Thread(target=compile_slowly).start()
compiling.wait()
in_child(lambda: print(numba.njit(lambda: 42)()))
"""


def run(script, *arguments, **variables):
    command = [sys.executable, "-c", PRELUDE + script, *map(str, arguments)]
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("precision", ["auto", "fp32"])
def test_a_forked_child_writes_and_searches(tmp_path, model, splade_model, precision):
    variables = {"LATESHARD_PRECISION": precision, "TOKENIZERS_PARALLELISM": "true"}
    assert run(WRITES, tmp_path / "index", model, splade_model, **variables) == "400\n"


def test_a_fork_in_the_midst_of_loading_is_named(tmp_path, model):
    assert "forked while another thread was loading a model" in run(LOADING, tmp_path / "index", model)


def test_a_fork_waits_for_a_kernel_that_is_being_compiled():
    assert run(COMPILING) == "42\n"
