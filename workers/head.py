"""The process that owns a local Ray: it starts the nodes, and removes every trace of them at the end.

Run by `LocalRay`, with two arguments: the folder to make, and a JSON list holding each node's resources.
"""

import json
import os
import shutil
import signal
import sys
import time
from typing import Any

from lateshard.workers.child import ending, tied_to_parent
from lateshard.workers.private_ray import quiet_node
from lateshard.workers.processes import kill_session

OBJECT_STORE_BYTES = 256 << 20
# Every process of the cluster takes these, and so do its drivers.
SYSTEM_CONFIG = {
    "enable_metrics_collection": False,
    # Work and results go straight between processes. A driver dies with an object store that it is using.
    "max_direct_call_object_size": 128 << 20,
    "task_rpc_inlined_bytes_limit": 256 << 20,
}
PROCESS_NAMES = {"gcs_server": "head (gcs_server)"}


def start_node(folder: str, resources: dict[str, Any], head: Any = None) -> Any:
    return quiet_node(
        **resources,
        gcs_address=head.gcs_address if head else None,
        resources={"TPU": 0},  # on finding a TPU, Ray would ask a metadata address about it
        temp_dir=folder,
        _system_config=None if head else SYSTEM_CONFIG,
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


def first_death(node: Any) -> str:
    # In short sleeps, since a signal that another thread receives does not wake this one.
    while not (dead := node.dead_processes()):
        time.sleep(0.1)
    name, process = dead[0]
    return ending(f"its {PROCESS_NAMES.get(name, name)}", process.returncode)


def main() -> None:
    folder, (first, *others) = sys.argv[1], json.loads(sys.argv[2])
    with tied_to_parent() as announce:
        os.mkdir(folder, 0o700)
        try:
            head = start_node(folder, first)
            for resources in others:
                start_node(folder, resources, head)
            announce(head.gcs_address)
            announce(first_death(head))
            signal.signal(signal.SIGTERM, signal.SIG_IGN)  # The parent's must not cut the clean-up short.
        finally:
            kill_session(os.getpid())
            shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    main()
