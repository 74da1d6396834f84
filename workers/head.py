"""The process that owns a private Ray: it starts the nodes, and removes every trace of them at the end.

Run by `cluster.start_private`, with one argument: a JSON list holding each node's resources.
"""

from __future__ import annotations

import json
import os
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

from ray._private.node import Node
from ray._private.parameter import RayParams

from lateshard.workers.child import environment, sleep_until_stopped, tied_to_parent

OBJECT_STORE_BYTES = 256 << 20  # only descriptions of work and their results pass through it
# Ray puts sockets 68 characters below its folder, and a socket's path holds about 103.
LONGEST_TEMPORARY_ROOT = 16


class QuietNode(Node):
    def start_head_processes(self) -> None:
        # A head asks three cloud metadata addresses which cloud it is on, unless its home holds this file.
        # Workers come from the raylet, which starts later, so they keep the user's models and credentials.
        home = Path(self.get_temp_dir_path(), "home")
        home.mkdir()
        (home / "ray_bootstrap_config.yaml").write_text("{}")
        with environment({"HOME": str(home)}):
            super().start_head_processes()

    def start_api_server(self, **options: object) -> None:
        """With the dashboard off, this server would only report usage."""


def start_node(folder: str, resources: dict[str, Any], head: Node | None) -> Node:
    parameters = RayParams(
        **resources,
        gcs_address=head.gcs_address if head else None,
        resources={"TPU": 0},  # on finding a TPU, Ray would ask a metadata address about it
        temp_dir=folder,
        object_store_memory=OBJECT_STORE_BYTES,
        include_dashboard=False,
        include_log_monitor=False,
        no_monitor=True,
        # Zero takes any free port, so that several clusters can share a machine.
        node_manager_port=0,
        min_worker_port=0,
        max_worker_port=0,
        dashboard_agent_listen_port=0,
    )
    return QuietNode(parameters, head=head is None, shutdown_at_exit=False, spawn_reaper=True)


def kill_descendants() -> None:
    import psutil  # Ray's own copy, on the path once Ray is imported

    for process in psutil.Process().children():
        process.suspend()  # so that the raylet starts no worker behind our back
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            process.kill()
    # Only children can be waited for. The others are orphans now, and the system reaps them.
    psutil.wait_procs(psutil.Process().children(), timeout=10)


def main() -> None:
    first, *others = json.loads(sys.argv[1])
    root = tempfile.gettempdir()
    short_root = root if len(os.fsencode(root)) <= LONGEST_TEMPORARY_ROOT else "/tmp"
    with (
        tied_to_parent() as announce,
        tempfile.TemporaryDirectory(prefix="lateshard-", dir=short_root) as folder,
    ):
        try:
            head = start_node(folder, first, None)
            for resources in others:
                start_node(folder, resources, head)
            announce(head.gcs_address)
            sleep_until_stopped()
        finally:
            kill_descendants()


if __name__ == "__main__":
    main()
