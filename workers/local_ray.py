"""A Ray of lateshard's own on loopback, as its parent sees it. `head` is the other side."""

import json
import os
import secrets
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from lateshard.indexing.core import telemetry
from lateshard.indexing.core.errors import ClusterError
from lateshard.workers.child import Child, WorkFolder

# Ray puts sockets 68 characters below its folder, and a socket's path holds about 103.
LONGEST_TEMPORARY_ROOT = 16

# Ray Client's server forks for each client, and gRPC's fork handlers kill about one such child in four.
FORK_SWITCH = {"GRPC_ENABLE_FORK_SUPPORT": "0"}
HEAD_SWITCHES = {
    **telemetry.SWITCHES,
    **FORK_SWITCH,
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on every system, this keeps Ray on loopback
    "RAY_enable_metrics_collection": "0",
    "RAY_enable_worker_prestart": "0",
    "RAY_prestart_worker_first_driver": "0",
    "RAY_worker_register_timeout_seconds": "300",
}


def new_credentials() -> dict[str, str]:
    """The environment that a local Ray and its drivers must share."""
    return {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}


class LocalRay(Child):
    """A node is `num_cpus` and `num_gpus`, which Ray detects if left out. Its address is the line it announces."""

    def __init__(self, credentials: Mapping[str, str], nodes: Sequence[Mapping[str, float]] = ({},)) -> None:
        root = WorkFolder(_temporary_root(), "the local Ray's logs and sockets", "TMPDIR")
        self._folder = root.path / f"lateshard-{secrets.token_hex(4)}"
        elsewhere = {"RAY_ADDRESS", "RAY_REDIS_ADDRESS"}
        inherited = {name: value for name, value in os.environ.items() if name not in elsewhere}
        super().__init__(
            "The local Ray",
            "lateshard.workers.head",
            [str(self._folder), json.dumps(nodes)],
            {**inherited, **HEAD_SWITCHES, **credentials},
            works_in=root,
        )

    def __exit__(self, *exception: object) -> None:
        super().__exit__(*exception)
        if self.was_killed:  # and so could not clear up
            from lateshard.workers.processes import kill_session

            kill_session(self.pid)
            shutil.rmtree(self._folder, ignore_errors=True)


def _temporary_root() -> Path:
    try:
        root = tempfile.gettempdir()
    except FileNotFoundError as error:  # It has tried to write to each of the usual folders.
        raise ClusterError(f"{error.strerror}. Make room in one, or set TMPDIR to another.") from error
    return Path(root if len(os.fsencode(root)) <= LONGEST_TEMPORARY_ROOT else "/tmp")
