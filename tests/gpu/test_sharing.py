from contextlib import ExitStack

import pytest

from lateshard.indexing.models import gpu_turns
from lateshard.workers.sizing import Allocation, Capacity, Resources, allocate

GB = 1 << 30


@pytest.mark.parametrize(
    ("rooms", "expected"),
    [
        ([Resources(16, 1, 128 * GB, "H100")], Allocation(12, 1, 0.083)),
        ([Resources(96, 8, 999 * GB, "A100-80G")], Allocation(48, 2, 0.166)),
        ([Resources(16, 1, 128 * GB, "RTX A1000")], Allocation(3, 5, 0.333)),
        ([Resources(16, 1, 9 * GB, "H100")], Allocation(2, 8, 0.5)),
        ([Resources(2, 2, GB)], Allocation(2, 1, 1)),
        ([Resources(64, 2, 256 * GB), Resources(6, 2, 256 * GB), Resources(64)], Allocation(8, 1, 0.5)),
    ],
)
def test_workers_share_a_gpu_as_far_as_cpus_and_memory_allow(rooms, expected):
    assert allocate(Capacity(rooms, rooms), None, None) == expected


def test_only_a_few_have_a_turn_on_one_gpu(tmp_path, monkeypatch):
    monkeypatch.setenv("LATESHARD_CACHE", str(tmp_path))
    monkeypatch.setattr(gpu_turns, "PATIENCE_SECONDS", 0.05)
    with ExitStack() as held:
        had = [held.enter_context(gpu_turns.turn("cuda")) for _ in range(gpu_turns.AT_ONCE + 1)]
        assert had == [True] * gpu_turns.AT_ONCE + [False]
        assert held.enter_context(gpu_turns.turn("cuda:1"))
    with gpu_turns.turn("cuda") as again:
        assert again


def test_a_cache_that_cannot_be_written_stops_no_work(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("LATESHARD_CACHE", str(tmp_path / "file"))
    with gpu_turns.turn("cuda") as had:
        assert not had
