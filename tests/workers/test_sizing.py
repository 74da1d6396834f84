import pytest

from lateshard.indexing.core.errors import ClusterError, InputError
from lateshard.workers.runner import RayRunner
from lateshard.workers.sizing import Allocation, Capacity, Resources, allocate

GB = 1 << 30


@pytest.mark.parametrize(
    ("nodes", "workers", "gpus", "expected"),
    [
        ([Resources(8, 0, 64 * GB)], None, None, Allocation(8, 1, 0)),
        ([Resources(8, 0, 5 * GB)], None, None, Allocation(2, 4, 0)),
        ([Resources(2, 0, GB)], None, None, Allocation(1, 2, 0)),
        ([Resources(8, 0, 64 * GB)], 2, None, Allocation(2, 4, 0)),
        ([Resources(0), Resources(3), Resources(3)], 3, None, Allocation(3, 1, 0)),
        ([Resources(16, 2), Resources(64)], None, None, Allocation(6, 2, 0.333)),
        ([Resources(16, 1)], 3, None, Allocation(3, 5, 0.333)),
        ([Resources(16, 2)], None, 0.5, Allocation(4, 4, 0.5)),
        ([Resources(16, 2)], None, 0.4, Allocation(4, 4, 0.4)),
        ([Resources(4, 2)], None, 0, Allocation(4, 1, 0)),
    ],
)
def test_sizes(nodes, workers, gpus, expected):
    assert allocate(Capacity(nodes, nodes), workers, gpus) == expected


def test_beside_a_server_on_two_cpus():
    capacity = Capacity(total=[Resources(2)], free=[Resources(1)])
    assert allocate(capacity, None, None) == Allocation(1, 1, 0)
    with pytest.raises(ClusterError, match=r"need 2 CPU.*has 1 CPU\(s\) free, out of 2"):
        allocate(capacity, 2, None)


def test_missing_gpus_are_refused_unless_the_cluster_can_grow():
    nodes = [Resources(8)]
    with pytest.raises(ClusterError, match=r"need 2 CPU\(s\) and 2 GPU.*0 GPU\(s\) free"):
        allocate(Capacity(nodes, nodes), 2, 1)
    assert allocate(Capacity(nodes, nodes, autoscales=True), 2, 1) == Allocation(2, 1, 1)


def test_a_cluster_that_can_grow_adds_gpus_and_does_not_crowd_its_one():
    nodes = [Resources(16, 1, 64 * GB, "H100")]
    assert allocate(Capacity(nodes, nodes, autoscales=True), 96, None) == Allocation(96, 1, 0.083)


@pytest.mark.parametrize(
    "options", [{"workers": 0}, *({"gpus_per_worker": gpus} for gpus in (-1, 1.5, float("nan")))]
)
def test_impossible_amounts(options):
    with pytest.raises(InputError):
        RayRunner(**options)
