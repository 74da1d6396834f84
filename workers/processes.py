"""Finding and ending Ray's processes on this machine."""

import os
import time
from contextlib import suppress

import ray  # noqa: F401  (puts its copy of psutil on the path)

# isort: split
import psutil

KILL_SECONDS = 10


def is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def find_raylet(node_id: str) -> psutil.Process | None:
    for process in psutil.process_iter(["name", "cmdline"]):
        if process.info["name"] == "raylet" and f"--node_id={node_id}" in (process.info["cmdline"] or ()):
            return process
    return None


def kill_session(leader: int) -> None:
    """Ends all that a session's leader started. Orphans stay in it, as do workers with a group of their own."""
    deadline = time.monotonic() + KILL_SECONDS
    while (members := _members(leader)) and time.monotonic() < deadline:  # A raylet may start one more.
        for process in members:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        time.sleep(0.01)


def _members(leader: int) -> list[psutil.Process]:
    members = []
    for pid in psutil.pids():
        with suppress(ProcessLookupError, PermissionError, psutil.NoSuchProcess):
            if pid not in (0, leader) and os.getsid(pid) == leader:
                members.append(psutil.Process(pid))
    return list(filter(is_alive, members))
