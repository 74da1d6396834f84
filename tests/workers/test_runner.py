import os
import signal
import sys
import time
from contextlib import contextmanager

import pytest
import ray

from lateshard.indexing.core.errors import ClusterError, InputError, StoreError
from lateshard.workers import actor_group, dispatch
from lateshard.workers.runner import RayRunner

pytestmark = pytest.mark.usefixtures("cluster")


class Recorder:
    """Leaves a file for each total, so that a worker can wait until the driver has seen it."""

    def __init__(self, folder):
        self.folder, self.done = folder, 0

    @contextmanager
    def stage(self, name, total, unit=""):
        yield self.advance

    def advance(self, amount):
        self.done += amount
        (self.folder / f"seen-{self.done}").touch()


def wait_for(path):
    deadline = time.monotonic() + 60
    while not path.exists():
        if time.monotonic() > deadline:
            raise TimeoutError(path)
        time.sleep(0.02)


def test_order_reuse_and_threads(tmp_path):
    def visit(worker, item):
        if item == 0:
            wait_for(tmp_path / "5")  # so the other actor must take all the rest
        (tmp_path / str(item)).touch()
        worker.visits = getattr(worker, "visits", 0) + 1
        return item, worker.visits

    def look(worker, item):
        import numpy

        heavy = {"torch", "faiss", "numba"} & set(sys.modules)
        variables = [
            os.environ[name] for name in ("OMP_NUM_THREADS", "NUMBA_NUM_THREADS", "CUDA_VISIBLE_DEVICES")
        ]
        return heavy, variables, numpy.zeros(100_000)

    with RayRunner(workers=2, gpus_per_worker=0) as runner:
        assert runner.map(look, [], stage="none") == []
        [(heavy, variables, array)] = runner.map(look, [0], stage="look")
        assert len(runner._actors.idle) == 1
        visits = runner.map(visit, range(6), stage="visit")
    assert visits == [(0, 1), (1, 1), (2, 2), (3, 3), (4, 4), (5, 5)]
    assert (heavy, variables) == (set(), ["2", "2", ""])
    assert array.flags.writeable


def test_the_earliest_error_arrives_plain_and_stops_the_rest(tmp_path, monkeypatch):
    monkeypatch.setattr(dispatch, "GRACE_SECONDS", 60)

    def fail(worker, item):
        (tmp_path / f"began-{item}").touch()
        if item == 0:
            wait_for(tmp_path / "began-1")
            time.sleep(0.5)
        if item == 2:
            time.sleep(3600)
        raise InputError(f"row {item} \ud800")

    with RayRunner(workers=3, gpus_per_worker=0) as runner:
        with pytest.raises(InputError) as caught:
            runner.map(fail, range(9), stage="fail")
        assert (type(caught.value), str(caught.value)) == (InputError, "row 0 \ud800")
        assert not (tmp_path / "began-3").exists()
        with pytest.raises(ZeroDivisionError):
            runner.map(lambda worker, item: 1 / item, [0], stage="fault")
        assert runner.map(lambda worker, item: -item, [1, 2], stage="after") == [-1, -2]


def test_a_killed_worker_is_replaced_and_counted_once(tmp_path, caplog, capfd):
    def die_once(worker, item):
        import logging

        worker.advance(4)
        if not (tmp_path / "died").exists():
            wait_for(tmp_path / "seen-4")
            (tmp_path / "died").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        logging.getLogger("lateshard.stage").warning("100%% of %s", item)
        worker.advance(3)
        wait_for(tmp_path / "seen-7")
        worker.advance(3)
        return item

    progress = Recorder(tmp_path)
    with RayRunner(
        workers=1, progress=progress, probe=lambda: (tmp_path / f"probe-{os.getpid()}").touch()
    ) as runner:
        assert runner.map(die_once, ["a"], stage="write", total=10) == ["a"]
        assert progress.done == 10
        assert len(list(tmp_path.glob("probe-*"))) == 2
        assert caplog.messages.count("100% of a") == 1
        with pytest.raises(ClusterError, match=r"died 3 times on item 1 of 1 in the stage 'write'.*memory"):
            runner.map(lambda worker, item: os.kill(os.getpid(), signal.SIGKILL), [0], stage="write")
    output = capfd.readouterr()
    assert output.out == ""
    assert "raylet" not in output.err


def test_each_worker_gets_a_gpu_by_default():
    with RayRunner() as runner:
        seen = runner.map(lambda worker, item: os.environ["CUDA_VISIBLE_DEVICES"], [0, 1], stage="gpus")
    assert sorted(seen) == ["0", "1"]
    assert runner.allocation.cpus == 2


def test_shortfalls_beside_other_work():
    with pytest.raises(ClusterError, match=r"3 GPU.*2 GPU"), RayRunner(workers=3, gpus_per_worker=1):
        pass
    held = ray.util.placement_group([{"CPU": 3}])
    assert held.wait(60)
    try:
        with pytest.raises(ClusterError, match=r"1 CPU\(s\) free"), RayRunner(workers=2, gpus_per_worker=0):
            pass
        with RayRunner() as runner:
            assert runner.allocation.workers == 1
    finally:
        ray.util.remove_placement_group(held)


def test_room_taken_after_sizing_is_no_deadlock(monkeypatch):
    monkeypatch.setattr(actor_group, "GATHER_SECONDS", 0.1)
    monkeypatch.setattr(actor_group, "START_SECONDS", 0.1)
    with RayRunner(workers=1) as runner:
        held = ray.util.placement_group([{"CPU": 4}])
        assert held.wait(60)
        with pytest.raises(ClusterError, match="found no room"):
            runner.map(lambda worker, item: item, [0], stage="late")
    ray.util.remove_placement_group(held)


def test_another_version_is_refused(monkeypatch):
    monkeypatch.setattr(actor_group, "installed_version", lambda: "99.0")
    with RayRunner(workers=1) as runner, pytest.raises(ClusterError, match=r"the driver runs 99\.0"):
        runner.map(lambda worker, item: item, [0], stage="never")


def test_one_bad_worker_is_refused_before_any_item(tmp_path):
    def probe():
        try:
            (tmp_path / "first").touch(exist_ok=False)
        except FileExistsError:
            time.sleep(0.5)
            raise StoreError("cannot see the store") from None

    with (
        RayRunner(workers=2, probe=probe) as runner,
        pytest.raises(StoreError, match=r"^cannot see the store$"),
    ):
        runner.map(lambda worker, item: (tmp_path / "ran").touch(), [0, 1], stage="never")
    assert not (tmp_path / "ran").exists()
