import json
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from lateshard.indexing.core.errors import ClusterError
from lateshard.workers.child import Child, environment
from lateshard.workers.cluster import connect
from lateshard.workers.local_ray import LocalRay, new_credentials
from lateshard.workers.runner import RayRunner
from tests.clusters import local_cluster
from tests.workers.processes import family, is_alive, listening_addresses, wait_until

DRIVER = """
import json, os, sys
from lateshard.workers.cluster import connect
from lateshard.workers.runner import RayRunner

before = dict(os.environ)
for _ in range(int(sys.argv[1])):
    with connect(wait=False), RayRunner(workers=1) as runner, connect():
        import ray
        [home] = runner.map(lambda worker, item: os.environ["HOME"], [0], stage="home")
        folder = ray._private.worker._global_node.get_temp_dir_path()
        print(json.dumps({"home": home, "folder": folder}), flush=True)
        sys.stdin.readline()
    assert not ray.is_initialized() and not os.path.exists(folder)
    assert dict(os.environ) == before
"""


def start_driver(rounds, tmp_path):
    long_folder = tmp_path / ("long" * 30)
    long_folder.mkdir(exist_ok=True)
    variables = {**os.environ, "TMPDIR": str(long_folder), "HOME": str(tmp_path)}
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    return subprocess.Popen([sys.executable, "-c", DRIVER, str(rounds)], env=variables, text=True, **pipes)


def next_round(driver):
    line = driver.stdout.readline()
    assert line, driver.stderr.read()
    return json.loads(line), family(driver.pid)


def test_a_local_ray_is_silent_on_loopback_and_gone_afterwards(tmp_path):
    with start_driver(2, tmp_path) as driver:
        first, processes = next_round(driver)
        addresses = listening_addresses(processes)
        assert addresses and all(address.is_loopback for address in addresses)
        assert not any("dashboard.py" in " ".join(process.cmdline()) for process in processes)
        assert first["home"] == str(tmp_path)
        driver.stdin.write("\n")
        driver.stdin.flush()

        _, later_processes = next_round(driver)
        assert driver.communicate("\n") == ("", "")
    assert driver.returncode == 0
    assert not any(map(is_alive, processes + later_processes))
    assert [path.name for path in tmp_path.rglob("*")] == ["long" * 30]


@pytest.mark.slow
def test_two_drivers_at_once_one_interrupted_and_one_killed(tmp_path):
    with start_driver(1, tmp_path) as interrupted, start_driver(1, tmp_path) as killed:
        first, first_processes = next_round(interrupted)
        second, second_processes = next_round(killed)
        assert first["folder"] != second["folder"]
        interrupted.send_signal(signal.SIGINT)
        interrupted.wait()
        assert not any(map(is_alive, first_processes))
        assert Path(second["folder"]).exists()
        killed.kill()
        wait_until(lambda: not any(map(is_alive, second_processes)))
    assert not Path(first["folder"]).exists() and not Path(second["folder"]).exists()


LOSER = """
import sys, time
from lateshard.indexing.core.errors import ClusterError
from lateshard.workers.runner import RayRunner

def hang(worker, item):
    open(item[0], "w").close()
    time.sleep(600)

try:
    with RayRunner(workers=1) as runner:
        runner.map(hang, [(sys.argv[1], bytes(int(sys.argv[2])))], stage="hang")
except ClusterError as error:
    print(error)
"""


def lose(victim, number, tmp_path, item_bytes=0, owner=None, variables=None):
    """Signals one of Ray's processes under a driver at work. Gives what the driver said, and the processes."""
    command = [sys.executable, "-c", LOSER, tmp_path / "begun", str(item_bytes)]
    with subprocess.Popen(
        command, env=os.environ | (variables or {}), stdout=subprocess.PIPE, text=True
    ) as driver:
        wait_until(lambda: (tmp_path / "begun").exists() or driver.poll() is not None)
        processes = family(owner or driver.pid)
        [head] = [each for each in processes if "lateshard.workers.head" in each.cmdline()]
        folder = Path(head.cmdline()[-2])
        [target] = [head] if victim == "owner" else [each for each in processes if each.name() == victim]
        target.send_signal(number)
        said, _ = driver.communicate(timeout=120)
    assert driver.returncode == 0
    return said, processes, folder


@pytest.mark.slow
@pytest.mark.parametrize(
    ("victim", "number", "cause"),
    [
        ("raylet", signal.SIGTERM, "its raylet has shut down"),
        ("gcs_server", signal.SIGKILL, "its head (gcs_server) was killed by SIGKILL"),
        ("owner", signal.SIGKILL, "it was killed by SIGKILL"),
    ],
)
def test_the_death_of_a_local_ray_is_named_and_leaves_nothing(tmp_path, victim, number, cause):
    said, processes, folder = lose(victim, number, tmp_path, item_bytes=1 << 20)
    assert said.startswith(f"The local Ray stopped: {cause}")
    assert not any(map(is_alive, processes)) and not folder.exists()


@pytest.mark.slow
def test_the_death_of_a_named_clusters_raylet_is_named(tmp_path):
    credentials = new_credentials()
    with LocalRay(credentials, [{"num_cpus": 1}]) as head:
        address = head.wait_until_ready()
        variables = {**credentials, "RAY_ADDRESS": address}
        said, _, _ = lose("raylet", signal.SIGKILL, tmp_path, owner=head.pid, variables=variables)
    assert said.startswith(f"The Ray cluster at {address} was lost: its raylet on this machine has died")


@pytest.mark.parametrize("form", ["127.0.0.1:{}", "ray://127.0.0.1:{}", "127.0.0.1", "127.0.0.1:port"])
def test_an_unreachable_cluster_is_named(form):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = form.format(closed.getsockname()[1])
        with pytest.raises(ClusterError, match=f"Cannot reach a Ray cluster at {address}"), connect(address):
            pass


def test_a_child_that_fails_gives_its_last_words():
    child = Child("The server", "lateshard.absent", [], os.environ)
    with child, pytest.raises(ClusterError, match=r"The server failed to start: .*No module named"):
        child.wait_until_ready()


@pytest.mark.slow
def test_two_nodes_a_wrong_token_and_the_users_own_session():
    import ray

    from lateshard.workers.cluster import _token
    from lateshard.workers.private_ray import driver_settings

    def node(worker, item):
        return ray.get_runtime_context().get_node_id()

    with local_cluster(2, 1) as (address, variables):
        wrong = {**variables, "RAY_AUTH_TOKEN": "wrong"}
        with environment(wrong), pytest.raises(ClusterError, match="Cannot join"), connect(address):
            pass
        with environment(variables), connect(address), RayRunner() as runner:
            assert len(set(runner.map(node, [0, 1], stage="nodes"))) == 2
        with _token(variables), driver_settings(required=True):
            ray.init(address)
            try:
                with RayRunner(workers=1) as runner:
                    assert runner.map(lambda worker, item: item, [7], stage="own") == [7]
                assert ray.is_initialized()
            finally:
                ray.shutdown()


PUBLIC_ONLY = """
import sys
from lateshard.workers import private_ray
from lateshard.workers.cluster import connect
from lateshard.workers.runner import RayRunner

private_ray._find = lambda module, name: None
with connect(sys.argv[1]), RayRunner() as runner:
    print(runner.allocation.workers, runner.map(lambda worker, item: -item, [1, 2], stage="public"))
"""


@pytest.mark.slow
def test_a_named_cluster_needs_none_of_rays_private_names():
    with local_cluster(2, 1) as (address, variables):
        command = [sys.executable, "-c", PUBLIC_ONLY, address]
        assert subprocess.check_output(command, env=os.environ | variables, text=True) == "2 [-1, -2]\n"


CLIENT = """
import sys, time
from lateshard.workers.cluster import connect
from lateshard.workers.runner import RayRunner

with connect(sys.argv[1]), RayRunner(workers=2) as runner:
    print(runner.allocation.workers, runner.map(lambda worker, item: time.sleep(1.5) or item, [7], stage="client"))
"""


@pytest.mark.slow
def test_through_a_ray_client_on_a_cluster_that_can_grow():
    """In a new process: gRPC does not survive forks, and other tests fork this one."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    credentials = new_credentials()
    node = {"num_cpus": 1, "ray_client_server_port": port}
    with LocalRay({**credentials, "RAY_NODE_TYPE_NAME": "group"}, [node]) as head:
        head.wait_until_ready()
        wait_until(lambda: is_listening(port))
        command = [sys.executable, "-c", CLIENT, f"ray://127.0.0.1:{port}"]
        said = subprocess.check_output(command, env=os.environ | credentials, text=True)
    assert said == "2 [7]\n"  # one more worker than fits


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
