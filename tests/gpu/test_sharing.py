from contextlib import ExitStack

import pytest

from lateshard.indexing.models import gpu_turns
from lateshard.workers.sizing import Capacity, Room, Size, choose_size

GB = 1 << 30


@pytest.mark.parametrize(
    ("rooms", "expected"),
    [
        ([Room(16, 1, 128 * GB, "H100")], Size(12, 1, 0.083)),
        ([Room(96, 8, 999 * GB, "A100-80G")], Size(48, 2, 0.166)),
        ([Room(16, 1, 128 * GB, "RTX A1000")], Size(3, 5, 0.333)),
        ([Room(16, 1, 9 * GB, "H100")], Size(2, 8, 0.5)),
        ([Room(2, 2, GB)], Size(2, 1, 1)),
        ([Room(64, 2, 256 * GB), Room(6, 2, 256 * GB), Room(64)], Size(8, 1, 0.5)),
    ],
)
def test_workers_share_a_gpu_as_far_as_cpus_and_memory_allow(rooms, expected):
    assert choose_size(Capacity(rooms, rooms), None, None) == expected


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
