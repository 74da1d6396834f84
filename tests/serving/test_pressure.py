"""The real server under large requests and bad clients, all at once and with its default limits."""

import os
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path
from threading import Barrier

import pytest

from tests.clusters import local_cluster
from tests.servers import complaints, eventually, ray_server
from tests.serving.crowds import PLAIN, ask, make_heavy_index, megabytes, outcome
from tests.serving.served import SEARCH, answer, client, refusal
from tests.workers.processes import family

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="It reads /proc.")]

CAP = 2_000_000_000
VISIBLE_GPUS = """
import os, sys, ray
ray.init(sys.argv[1], namespace="serve", log_to_driver=False)
names = [name for name in ray.util.list_named_actors() if name.startswith("SERVE_REPLICA")]
calls = [ray.get_actor(name).__ray_call__.remote(lambda _: os.environ.get("CUDA_VISIBLE_DEVICES")) for name in names]
print(sorted(ray.get(calls)))
"""


@pytest.fixture(scope="module")
def heavy(tmp_path_factory, model):
    return make_heavy_index(tmp_path_factory.mktemp("heavy") / "docs", model)


def measure(process, file, name):
    with suppress(OSError):
        for line in Path(f"/proc/{process.pid}/{file}").read_text().splitlines():
            if line.startswith(f"{name}:"):
                return 1024 * int(line.split()[1])
    return 0


class Peak:
    """A bound on what some processes hold together: their shares now, and the most that each then grows by."""

    def __init__(self, processes):
        self.idle = sum(measure(process, "smaps_rollup", "Pss") for process in processes)
        for process in processes:
            with suppress(OSError):
                Path(f"/proc/{process.pid}/clear_refs").write_text("5")  # Resets the high-water mark.
        self._before = {process: measure(process, "status", "VmHWM") for process in processes}

    def growth(self):
        return sum(
            max(measure(process, "status", "VmHWM") - size, 0) for process, size in self._before.items()
        )


def in_progress(http):
    [line] = [
        line for line in http.get("/metrics").text.splitlines() if line.startswith("lateshard_requests_in")
    ]
    return float(line.split()[-1])


def answer_a_crowd(url, count):
    together = Barrier(count)

    def search(_):
        together.wait(120)
        with ask(url, {"query": "search"}) as connection:
            return outcome(connection)

    with ThreadPoolExecutor(count) as pool:
        assert Counter(pool.map(search, range(count))) == {200: count}


def test_large_replies_and_slow_clients_fit_in_2_gb_while_200_others_are_answered(heavy):
    with ray_server([heavy]) as url, client(url) as http, ExitStack() as stack:
        peak = Peak(family(url.process.pid))
        assert "over the limit of 64 MiB" in refusal(http.post(SEARCH, json=megabytes(500)))[2]
        refusing = peak.growth()

        stalled = [stack.enter_context(ask(url, megabytes(29))) for _ in range(30)]
        with ExitStack() as half_sent:
            for _ in range(140):
                half_sent.enter_context(ask(url, PLAIN, unsent=20))
            eventually(lambda: in_progress(http) >= 140)
            too_large = [stack.enter_context(ask(url, megabytes(500))) for _ in range(30)]
            for _ in range(40):
                with ask(url, megabytes(29)):
                    pass
            answer_a_crowd(url, 200)
            assert Counter(map(outcome, too_large)) == {400: 30}

        eventually(lambda: in_progress(http) == 0, 300)
        assert set(map(outcome, stalled)) == {"cut off", 503}
        assert len(answer(http.post(SEARCH, json=megabytes(64)))["hits"]) == 128
        print(f"Idle {peak.idle:,}; refusing adds {refusing:,}; the peak adds {peak.growth():,}")
        assert peak.idle + peak.growth() < CAP
        assert complaints(url.stderr()) == []


def test_on_a_cluster_the_proxy_is_bounded_and_replicas_see_only_their_own_gpus(heavy):
    with (
        local_cluster(nodes=1, cpus_per_node=3, gpus_per_node=1) as cluster,
        ray_server(
            [heavy], "--partitions", 2, "--ray-address", cluster.address, env=cluster.environment
        ) as url,
        ExitStack() as stack,
    ):
        command = [sys.executable, "-c", VISIBLE_GPUS, cluster.address]
        seen = subprocess.run(command, env=os.environ | cluster.environment, capture_output=True, text=True)
        assert seen.stdout.strip() == "['', '', '']", seen.stderr

        peak = Peak(family(os.getpid())[1:])
        stalled = [stack.enter_context(ask(url, megabytes(29))) for _ in range(60)]
        answer_a_crowd(url, 50)
        with client(url) as http:
            eventually(lambda: in_progress(http) == 0, 300)
            assert 503 in set(map(outcome, stalled))
            assert len(answer(http.post(SEARCH, json=megabytes(29)))["hits"]) == 58
        print(f"Idle {peak.idle:,}; the peak adds {peak.growth():,}")
        assert peak.growth() < CAP
