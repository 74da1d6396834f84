import pytest

from lateshard.indexing.core.errors import ClusterError, InputError
from lateshard.workers.pool import Pool
from lateshard.workers.sizing import Capacity, Room, Size, choose_size

GB = 1 << 30


@pytest.mark.parametrize(
    ("rooms", "workers", "gpus", "expected"),
    [
        ([Room(8, 0, 64 * GB)], None, None, Size(8, 1, 0)),
        ([Room(8, 0, 5 * GB)], None, None, Size(2, 4, 0)),
        ([Room(2, 0, GB)], None, None, Size(1, 2, 0)),
        ([Room(8, 0, 64 * GB)], 2, None, Size(2, 4, 0)),
        ([Room(0), Room(3), Room(3)], 3, None, Size(3, 1, 0)),
        ([Room(16, 2), Room(64)], None, None, Size(6, 2, 0.333)),
        ([Room(16, 1)], 3, None, Size(3, 5, 0.333)),
        ([Room(16, 2)], None, 0.5, Size(4, 4, 0.5)),
        ([Room(16, 2)], None, 0.4, Size(4, 4, 0.4)),
        ([Room(4, 2)], None, 0, Size(4, 1, 0)),
    ],
)
def test_sizes(rooms, workers, gpus, expected):
    assert choose_size(Capacity(rooms, rooms), workers, gpus) == expected


def test_beside_a_server_on_two_cpus():
    capacity = Capacity(total=[Room(2)], free=[Room(1)])
    assert choose_size(capacity, None, None) == Size(1, 1, 0)
    with pytest.raises(ClusterError, match=r"need 2 CPU.*has 1 CPU\(s\) free, out of 2"):
        choose_size(capacity, 2, None)


def test_missing_gpus_are_refused_unless_the_cluster_can_grow():
    rooms = [Room(8)]
    with pytest.raises(ClusterError, match=r"need 2 CPU\(s\) and 2 GPU.*0 GPU\(s\) free"):
        choose_size(Capacity(rooms, rooms), 2, 1)
    assert choose_size(Capacity(rooms, rooms, autoscales=True), 2, 1) == Size(2, 1, 1)


def test_a_cluster_that_can_grow_adds_gpus_and_does_not_crowd_its_one():
    rooms = [Room(16, 1, 64 * GB, "H100")]
    assert choose_size(Capacity(rooms, rooms, autoscales=True), 96, None) == Size(96, 1, 0.083)


@pytest.mark.parametrize(
    "options", [{"workers": 0}, *({"gpus_per_worker": gpus} for gpus in (-1, 1.5, float("nan")))]
)
def test_impossible_amounts(options):
    with pytest.raises(InputError):
        Pool(**options)
