"""Each test here runs twice: on the CPU, made to take the GPU's branches, and on a GPU if there is one.

This folder needs nothing from the conftest above it, so it also runs with `--confcutdir tests/gpu`.
"""

import os

import pytest

from tests import checkpoints


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    return request.getfixturevalue("gpu") if request.param == "cuda" else "cpu"


@pytest.fixture
def gpu():
    import torch

    if not torch.cuda.is_available():
        pytest.skip("needs an NVIDIA GPU, and torch sees none")
    return "cuda"


@pytest.fixture(scope="package")
def folders(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(
            "LATESHARD_CACHE", os.environ.get("LATESHARD_CACHE") or str(tmp_path_factory.mktemp("cache"))
        )
        makers = {"maxsim": checkpoints.stanford, "splade": checkpoints.splade}
        yield {kind: str(make(tmp_path_factory.mktemp(kind))) for kind, make in makers.items()}


@pytest.fixture(scope="package")
def settings(folders):
    from lateshard.indexing.core.settings import BuildOptions
    from lateshard.indexing.modes.resolve import resolve_settings

    return resolve_settings(BuildOptions(model=folders["maxsim"], splade_model=folders["splade"]), None)
