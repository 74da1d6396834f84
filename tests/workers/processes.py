"""Looks at the processes that a test has started."""

import ipaddress
import time

import ray  # noqa: F401  (puts its copy of psutil on the path)

# isort: split
import psutil


def family(pid):
    parent = psutil.Process(pid)
    return [parent, *parent.children(recursive=True)]


def listening_addresses(processes):
    sockets = [found for process in processes for found in process.net_connections()]
    addresses = [ipaddress.ip_address(found.laddr.ip) for found in sockets if found.status == "LISTEN"]
    return [getattr(address, "ipv4_mapped", None) or address for address in addresses]


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.05)
