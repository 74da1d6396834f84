"""Every example of the manual, run in the order of its page. `pages.py` says how they are marked.

The tutorial gets the real default model. The other pages get tiny ones under the default names, so the output
that they show must not depend on a model's training.
"""

import os
import shutil

import pytest

from lateshard.indexing.core.settings import DEFAULT_MODEL, DEFAULT_SPLADE_MODEL
from tests import checkpoints
from tests.clusters import local_cluster, prefect_server
from tests.manual.pages import PAGES, ROOT, blocks_of
from tests.manual.reader import Reader

pytestmark = pytest.mark.slow

README, TUTORIAL = "README.md", "docs/tutorial.md"


def examples(page):
    return [block for block in blocks_of(page) if block.runs]


def follow(blocks, folder, environment):
    with Reader(folder, environment) as reader:
        for block in blocks:
            reader.follow(block)


@pytest.fixture(scope="module")
def plain(own_cache, tmp_path_factory):
    """A new user's environment, in which the clients' libraries neither call out nor write to the home folder."""
    return {
        **os.environ,
        "LATESHARD_API_KEY": "",
        "LATESHARD_WRITE_KEY": "",
        "LANGSMITH_TRACING_V2": "false",
        "LITELLM_LOCAL_MODEL_COST_MAP": "True",
        "DSPY_CACHEDIR": str(tmp_path_factory.mktemp("dspy")),
    }


@pytest.fixture(scope="module")
def stand_ins(tmp_path_factory, model):
    """The variables for a Hugging Face cache that holds tiny models under the default names."""
    hub, commit = tmp_path_factory.mktemp("hub"), "0" * 40
    splade = checkpoints.inference_free_splade(tmp_path_factory.mktemp("splade"))
    for name, folder in {DEFAULT_MODEL: model, DEFAULT_SPLADE_MODEL: splade}.items():
        repository = hub / f"models--{name.replace('/', '--')}"
        shutil.copytree(folder, repository / "snapshots" / commit)
        (repository / "refs").mkdir()
        (repository / "refs/main").write_text(commit)
    return {"HF_HUB_CACHE": str(hub), "HF_HUB_OFFLINE": "1"}


def test_the_readme(tmp_path, plain, stand_ins):
    (tmp_path / "docs").mkdir()
    for page in (TUTORIAL, "docs/guides/scheduling.md"):
        shutil.copy(ROOT / page, tmp_path / "docs")
    (tmp_path / ".venv/bin").mkdir(parents=True)
    (tmp_path / ".venv/bin/activate").touch()
    follow(examples(README), tmp_path, plain | stand_ins)


def test_the_tutorial(tmp_path, plain):
    follow(examples(TUTORIAL), tmp_path, plain)


@pytest.fixture(scope="module")
def shared(plain, stand_ins):
    """One Ray and one Prefect server for the other pages, which would take seconds to start for each example."""
    with pytest.MonkeyPatch.context() as patch:
        for name, value in stand_ins.items():
            patch.setenv(name, value)
        with local_cluster(1, 1) as cluster, prefect_server() as prefect:
            patch.undo()
            yield {**plain, **stand_ins, **cluster.environment, **prefect, "RAY_ADDRESS": cluster.address}


@pytest.fixture(scope="module")
def after_step_two(tmp_path_factory, shared):
    """The tutorial's notes and index, from which the other pages start."""
    folder = tmp_path_factory.mktemp("start")
    follow(examples(TUTORIAL)[:2], folder, shared)
    return folder


@pytest.mark.parametrize(
    "page", [page for page in PAGES if page not in (README, TUTORIAL) and examples(page)]
)
def test_a_page(page, tmp_path, shared, after_step_two):
    shutil.copytree(after_step_two, tmp_path, dirs_exist_ok=True)
    follow(examples(page), tmp_path, shared)
