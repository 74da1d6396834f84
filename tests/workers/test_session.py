import os
import socket
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from lateshard.flows.session import prefect_session
from lateshard.indexing.core.errors import ClusterError
from tests.workers.processes import family, is_alive, listening_addresses, wait_until

DRIVER = """
import os, sys
from lateshard.flows.session import prefect_session
import httpx
from prefect import flow, task
from prefect.artifacts import create_markdown_artifact
from prefect.settings import get_current_settings

@task
def fail():
    raise KeyError("meant")

@flow
def outer():
    url = get_current_settings().api.url
    with prefect_session():
        assert get_current_settings().api.url == url
    create_markdown_artifact("counts")
    print(httpx.post(f"{url}/flows/filter", trust_env=False).status_code, flush=True)
    sys.stdin.readline()
    fail()

before = dict(os.environ)
for _ in range(int(sys.argv[1])):
    try:
        with prefect_session():
            outer()
    except KeyError:
        print("failed", flush=True)
    assert dict(os.environ) == before and not get_current_settings().api.url
"""


@pytest.fixture
def closed_url():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{closed.getsockname()[1]}"


def start_driver(rounds, tmp_path, **extra):
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("PREFECT_")}
    variables = {**inherited, "HOME": str(tmp_path), "LATESHARD_CACHE": str(tmp_path / "cache"), **extra}
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    return subprocess.Popen([sys.executable, "-c", DRIVER, str(rounds)], env=variables, text=True, **pipes)


def recorded(tmp_path, query):
    (database,) = tmp_path.rglob("prefect.db")
    assert database.is_relative_to(tmp_path / "cache")
    with closing(sqlite3.connect(database)) as connection:
        return [row[0] for row in connection.execute(query)]


def test_the_embedded_server_is_silent_guarded_and_stopped(tmp_path, closed_url):
    with start_driver(1, tmp_path, http_proxy=closed_url, no_proxy="", NO_PROXY="") as driver:
        assert driver.stdout.readline() == "401\n", driver.communicate()
        processes = family(driver.pid)
        assert [address.is_loopback for address in listening_addresses(processes)] == [True]
        assert driver.communicate("\n") == ("failed\n", "")
    assert driver.returncode == 0
    assert not any(map(is_alive, processes))
    assert recorded(tmp_path, "select state_type from flow_run") == ["FAILED"]
    assert recorded(tmp_path, "select state_type from task_run") == ["FAILED"]
    assert recorded(tmp_path, "select data from artifact where type = 'markdown'") == ['"counts"']


@pytest.mark.slow
def test_two_first_runs_at_once_one_killed_and_one_repeated(tmp_path):
    with start_driver(1, tmp_path) as killed, start_driver(2, tmp_path) as repeated:
        assert killed.stdout.readline() == repeated.stdout.readline() == "401\n"
        processes = family(killed.pid)
        killed.kill()
        wait_until(lambda: not any(map(is_alive, processes)))
        assert repeated.communicate("\n\n") == ("failed\n401\nfailed\n", "")
    assert sorted(recorded(tmp_path, "select state_type from flow_run")) == ["FAILED", "FAILED", "RUNNING"]


def test_an_unreachable_server_is_named_without_its_password(closed_url):
    from prefect.settings import PREFECT_API_URL, temporary_settings

    with (
        temporary_settings({PREFECT_API_URL: closed_url.replace("//", "//me:secret@") + "/api"}),
        pytest.raises(ClusterError, match=f"{closed_url}/api") as caught,
        prefect_session(),
    ):
        pass
    assert "secret" not in str(caught.value)
