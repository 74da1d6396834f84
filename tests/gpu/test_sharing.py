import pytest

from lateshard.workers.sizing import Capacity, Room, Size, choose_size

GB = 1 << 30


@pytest.mark.parametrize(
    ("rooms", "expected"),
    [
        ([Room(16, 1, 128 * GB)], Size(6, 2, 0.166)),
        ([Room(4, 1, 16 * GB)], Size(2, 2, 0.5)),
        ([Room(16, 1, 9 * GB)], Size(2, 8, 0.5)),
        ([Room(2, 2, GB)], Size(2, 1, 1)),
        ([Room(64, 2, 256 * GB), Room(8, 2, 256 * GB), Room(64)], Size(8, 2, 0.5)),
    ],
)
def test_workers_share_a_gpu_as_far_as_cpus_and_memory_allow(rooms, expected):
    assert choose_size(Capacity(rooms, rooms), None, None) == expected
