"""A limit on the size of files stands in for a full disk."""

import os
import subprocess
import sys

import pytest

STARTER = """
import resource, sys
from lateshard.flows.session import prefect_session
from lateshard.indexing.core.errors import ClusterError
from lateshard.workers.cluster import connect

resource.setrlimit(resource.RLIMIT_FSIZE, (int(sys.argv[2]), resource.RLIM_INFINITY))
try:
    with {"prefect": prefect_session, "ray": connect}[sys.argv[1]]() as server:
        server.client.read_flows()
except ClusterError as error:
    print(error)
"""


def said_on_starting(what, cache, most_bytes=1 << 40):
    variables = {name: value for name, value in os.environ.items() if not name.startswith("PREFECT_")}
    variables |= {"LATESHARD_CACHE": str(cache), "TMPDIR": "/tmp"}
    command = [sys.executable, "-c", STARTER, what, str(most_bytes)]
    return subprocess.check_output(command, env=variables, text=True)


@pytest.mark.parametrize(("what", "variable"), [("prefect", "LATESHARD_CACHE"), ("ray", "TMPDIR")])
def test_a_full_folder_is_named(tmp_path, what, variable):
    said = said_on_starting(what, tmp_path, 100_000)
    assert (
        said.startswith(f"Cannot write to {tmp_path if what == 'prefect' else '/tmp'}") and variable in said
    )


@pytest.mark.slow
def test_a_damaged_database_is_named(tmp_path):
    from importlib.metadata import version

    home = tmp_path / "prefect" / version("prefect")
    home.mkdir(parents=True)
    (home / "migrated").touch()
    (home / "prefect.db").write_bytes(b"no database" * 1000)
    said = said_on_starting("prefect", tmp_path)
    assert f"{home} holds Prefect's database" in said and "sqlalche.me" not in said
