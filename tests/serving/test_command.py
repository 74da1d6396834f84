"""`lateshard serve` itself, on real Ray Serve."""

import os
import signal
import socket
import subprocess
import sys

import pytest

import lateshard
from lateshard.serving.http.addresses import bind
from tests.clusters import local_cluster
from tests.indexes import sentence
from tests.servers import complaints, eventually, ray_server
from tests.serving.churn import check_answers_under_writes
from tests.serving.served import (
    DOCUMENTS,
    MODES,
    SEARCH,
    TWIN,
    WRITER,
    answer,
    assert_same_hits,
    client,
    publish_damaged,
    refusal,
)
from tests.workers.processes import family, is_alive, listening_addresses

KEYS = {"LATESHARD_API_KEY": "read-key", "LATESHARD_WRITE_KEY": "write-key"}


def replicas(pid, name):
    """Among the descendants of a process that the test started."""
    living = filter(is_alive, family(pid))
    return [process for process in living if f"ServeReplica:lateshard:{name}" in " ".join(process.cmdline())]


def failure(*arguments, env=None):
    command = [sys.executable, "-m", "lateshard", "serve", *map(str, arguments)]
    finished = subprocess.run(command, capture_output=True, text=True, timeout=600, env=env)
    assert (finished.returncode, finished.stdout) == (1, "")
    assert "Traceback" not in finished.stderr
    return finished.stderr


def test_the_command_serves_on_loopback_and_stops_cleanly(docs_copy):
    with ray_server([docs_copy], env=KEYS) as url, client(url, headers=WRITER) as http:
        assert url.startswith("http://127.0.0.1:")
        assert answer(http.get("/readyz")) == {"status": "ready"}
        assert http.get("/v1/indexes", headers={"authorization": "Bearer wrong"}).status_code == 401
        got = answer(http.post(SEARCH, json={"query": sentence(5)}))
        assert_same_hits(got, lateshard.open(docs_copy).search(sentence(5)).to_json())

        processes = family(url.process.pid)
        assert all(address.is_loopback for address in listening_addresses(processes))
        [replica] = replicas(url.process.pid, "search")
        assert replica.nice() <= os.nice(0)
        assert not set(KEYS.values()) & set(replica.environ().values())

        # A request whose body is still on its way when the signal comes is answered all the same.
        def slow_body():
            yield b'{"query": '
            eventually(
                lambda: (
                    "} 1.0"
                    in http.get("/metrics").text.split("\nlateshard_requests_in_progress")[1].split("\n")[0]
                )
            )
            url.process.send_signal(signal.SIGINT)
            eventually(lambda: not is_open(idle))
            yield b'"search"}'

        with socket.create_connection(("127.0.0.1", http.base_url.port)) as idle:
            assert answer(
                http.post(SEARCH, content=slow_body(), headers={"content-type": "application/json"})
            )["hits"]
        assert url.process.wait(120) == 0
        assert (url.process.stdout.read(), complaints(url.stderr())) == ("", [])
        eventually(lambda: not any(map(is_alive, processes)))


def is_open(connection):
    try:
        return connection.recv(1, socket.MSG_DONTWAIT) != b""
    except BlockingIOError:
        return True


@pytest.mark.slow
@pytest.mark.parametrize("victim", ["raylet", "gcs_server"])
def test_the_death_of_ray_ends_the_command_and_leaves_nothing(docs_copy, victim):
    with ray_server([docs_copy]) as url:
        processes = family(url.process.pid)
        [process] = [each for each in processes if each.name() == victim]
        process.kill()
        assert url.process.wait(120) == 1
        assert "Error: The local Ray stopped" in url.stderr()
        eventually(lambda: not any(map(is_alive, processes)))


def test_mistakes_are_reported_before_ray_starts(docs_index, tmp_path):
    assert "There is no index at" in failure(tmp_path / "none")
    assert "Two indexes are named 'docs'" in failure(docs_index, tmp_path / "docs")
    with socket.create_server(("127.0.0.1", 0), reuse_port=True) as taken:
        port = taken.getsockname()[1]
        assert f"Cannot listen on 127.0.0.1, port {port}" in failure(docs_index, "--port", port)


@pytest.mark.slow
def test_an_index_that_no_replica_can_load_is_reported(docs_copy):
    publish_damaged(docs_copy, [{"id": "new", "text": "zebra"}])
    assert "is damaged: its checksum" in failure(docs_copy, "--port", 0)


@pytest.mark.slow
def test_replicas_follow_versions_and_load_and_outlive_a_kill(docs_copy):
    with ray_server([docs_copy], "--max-replicas", 2) as url, client(url) as http:
        check_answers_under_writes(url, docs_copy, clients=16, versions=20)

        def counted():
            return http.get("/metrics").text.count("\nlateshard_version{")

        # Bodies that have not arrived yet keep requests in progress, at no cost to the machine.
        waiting = [socket.create_connection(("127.0.0.1", http.base_url.port)) for _ in range(16)]
        head = [
            f"POST {SEARCH} HTTP/1.1",
            "host: localhost",
            "content-type: application/json",
            "content-length: 9",
        ]
        for connection in waiting:
            connection.sendall("\r\n".join([*head, "", ""]).encode())
        eventually(lambda: counted() == 2, 300)
        for connection in waiting:
            connection.close()

        killed = replicas(url.process.pid, "search")
        for replica in killed:
            replica.kill()
        eventually(lambda: not any(map(is_alive, killed)))
        with client(url) as anew:
            assert (
                answer(anew.post(SEARCH, json={"query": TWIN}))["version"]
                == lateshard.open(docs_copy).version
            )
        url.process.terminate()
        assert url.process.wait(120) == 0


JOINING = """
import sys
import ray
from ray import serve
from lateshard.indexing.core.errors import ClusterError
from lateshard.serving.on_ray.heartbeat_tables import ActorTable
from lateshard.serving.on_ray.starting import require_proxy_at, start_with_proxy
from lateshard.workers.cluster import connect

port, closed = map(int, sys.argv[2:])
with connect(sys.argv[1]):
    start_with_proxy("127.0.0.1", port)
    require_proxy_at("127.0.0.1", port)
    try:
        require_proxy_at("127.0.0.1", closed)
    except ClusterError as error:
        print(error)
    serve.shutdown()

    table = ActorTable("one")
    table.put("replica", b"1")
    assert ActorTable("one").items() == {"replica": b"1"}
    ray.kill(table._actor, no_restart=False)
    while table.items():
        pass
    table.put("replica", b"2")
    assert table.items() == {"replica": b"2"}
    table.destroy()
"""


@pytest.mark.slow
def test_a_running_proxy_is_found_and_the_heartbeats_actor_comes_back():
    with local_cluster(nodes=1, cpus_per_node=1) as cluster, bind("127.0.0.1", 0) as closed:
        with bind("127.0.0.1", 0) as free:
            port = free.getsockname()[1]
        command = [sys.executable, "-c", JOINING, cluster.address, str(port), str(closed.getsockname()[1])]
        ran = subprocess.run(
            command, capture_output=True, text=True, timeout=600, env=os.environ | cluster.environment
        )
        assert ran.returncode == 0, ran.stderr
        assert f"has no proxy at 127.0.0.1, port {closed.getsockname()[1]}" in ran.stdout


@pytest.mark.slow
def test_two_partitions_on_three_nodes(docs_copy):
    index = lateshard.open(docs_copy)
    queries = [TWIN, *(sentence(number) for number in range(0, 120, 17))]

    def search(query, **options):
        return answer(http.post(SEARCH, json={"query": query, **options}))

    def found(hits, truth):
        return len({hit["id"] for hit in hits["hits"]} & {hit.id for hit in truth})

    with local_cluster(nodes=3, cpus_per_node=1) as cluster:
        flags = ["--partitions", 2, "--ray-address", cluster.address]
        too_many = failure(
            docs_copy, *flags, "--port", 0, "--replicas", 2, env=os.environ | cluster.environment
        )
        assert "need 6 CPUs, and the Ray cluster has 3 free" in too_many
        with (
            ray_server([docs_copy], *flags, env=cluster.environment | KEYS) as url,
            client(url, headers=WRITER) as http,
        ):
            assert http.get("/v1/indexes", headers={"authorization": "Bearer wrong"}).status_code == 401
            for query in queries:
                for mode in MODES:
                    options = {"mode": mode, "exact": mode in ("maxsim", "hybrid")}
                    assert_same_hits(search(query, **options), index.search(query, **options).to_json())
                truth = index.search(query, exact=True)
                assert found(search(query), truth) >= found(index.search(query).to_json(), truth)
            assert "colour" in refusal(http.post(SEARCH, json={"query": "a", "filter": {"colour": 1}}))[2]
            assert answer(http.delete(f"{DOCUMENTS}/d0"))["version"] == search(TWIN)["version"]

            before = search(TWIN, mode="hybrid")
            publish_damaged(docs_copy, [{"id": "new", "text": TWIN}])
            eventually(lambda: "is damaged" in url.stderr())
            assert search(TWIN, mode="hybrid") == before

            [replica] = replicas(os.getpid(), "partition-1")
            replica.kill()

            def recovered():
                response = http.post(SEARCH, json={"query": TWIN, "mode": "hybrid"})
                assert response.status_code == 503 or answer(response) == before
                return response.status_code == 200

            eventually(recovered, 300)
            eventually(lambda: http.get("/readyz").status_code == 200)
        assert url.process.returncode == 0
        eventually(lambda: not replicas(os.getpid(), ""))


@pytest.mark.slow
def test_a_partitions_replicas_share_searches_and_outlive_their_actors(docs_copy):
    def actors():
        living = filter(is_alive, family(url.process.pid))
        return [process for process in living if "ray::PartitionActor" in " ".join(process.cmdline())]

    def ask():
        return http.post(SEARCH, json={"query": TWIN, "mode": "bm25"})

    flags = ["--partitions", 2, "--replicas", 2, "--max-replicas", 3]
    with ray_server([docs_copy], *flags) as url, client(url) as http:
        expected, first = answer(ask()), actors()
        assert len(first) == 4
        first[0].kill()
        assert [answer(ask()) for _ in range(20)] == [expected] * 20
        eventually(lambda: len(actors()) == 4 and first[0] not in actors(), 300)
        # Only the new one is left, so the searching replicas must come to know of it and of all that follow.
        for actor in first[1:]:
            actor.kill()
        eventually(lambda: (response := ask()).status_code == 200 and answer(response) == expected, 300)
        last = actors()
    eventually(lambda: not any(map(is_alive, last)))
