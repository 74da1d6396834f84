"""Cards that are not here, as torch would describe them."""

import numpy as np
import pytest
import torch

import lateshard
from lateshard.indexing.core import devices
from lateshard.indexing.core.errors import ModelError
from lateshard.indexing.models.loaded import Models
from lateshard.indexing.modes.maxsim import clustering

CUDA_13 = "sm_75 sm_80 sm_86 sm_90 sm_100 sm_120 compute_120"


@pytest.fixture
def card(monkeypatch):
    def insert(capability, architectures=CUDA_13):
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device=None: capability)
        monkeypatch.setattr(torch.cuda, "get_arch_list", architectures.split)

    devices._warn_once.cache_clear()
    return insert


@pytest.mark.parametrize(
    ("capability", "architectures", "chosen"),
    [
        ((7, 0), CUDA_13, "cpu"),
        ((6, 1), CUDA_13, "cpu"),
        ((7, 5), CUDA_13, "cuda"),
        ((8, 9), CUDA_13, "cuda"),
        ((13, 0), CUDA_13, "cuda"),
        ((12, 0), "sm_70 sm_80 sm_90", "cpu"),
        ((12, 0), "sm_70 compute_90", "cuda"),
        ((9, 0), "sm_90a", "cuda"),
        ((10, 3), "sm_100a compute_100a", "cpu"),
        ((9, 4), "gfx90a gfx942", "cuda"),
    ],
)
def test_a_card_is_chosen_only_if_torch_has_kernels_for_it(card, capability, architectures, chosen):
    card(capability, architectures)
    assert devices.best_device() == chosen


def test_a_card_with_no_kernels_leaves_all_the_work_to_the_cpu(card, folders, settings, tmp_path, caplog):
    card((7, 0))
    index = lateshard.create(tmp_path / "index", model=folders["maxsim"], splade_model=folders["splade"])
    index.upsert([{"id": word, "text": word} for word in ("apple", "banana", "cherry")])
    assert [index.search("banana", mode=mode)[0].id for mode in ("maxsim", "splade")] == ["banana"] * 2
    vectors = torch.from_numpy(np.random.default_rng(0).random((20_000, 8), np.float32))
    assert clustering.kmeans(vectors.to(devices.best_device()), 256).device.type == "cpu"
    [warning] = [record.message for record in caplog.records if record.name == "lateshard.devices"]
    assert "Using the CPU" in warning and "7.0" in warning and "sm_75" in warning
    with pytest.raises(ModelError, match=r"compute capability 7\.0"):
        Models(settings, device="cuda").warm()


def test_a_card_that_cannot_be_started_is_not_chosen(card, monkeypatch, caplog):
    def refuse(device=None):
        raise RuntimeError("Cannot re-initialize CUDA in forked subprocess")

    card((9, 0))
    monkeypatch.setattr(torch.cuda, "get_device_capability", refuse)
    assert devices.best_device() == "cpu" and "forked" in caplog.text
