"""Looks at the processes that a test has started."""

import ipaddress
import time

from lateshard.workers.processes import is_alive, psutil

__all__ = ["family", "is_alive", "listening_addresses", "wait_until"]


def family(pid):
    parent = psutil.Process(pid)
    return [parent, *parent.children(recursive=True)]


def listening_addresses(processes):
    sockets = [found for process in processes for found in process.net_connections()]
    addresses = [ipaddress.ip_address(found.laddr.ip) for found in sockets if found.status == "LISTEN"]
    return [getattr(address, "ipv4_mapped", None) or address for address in addresses]


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.05)
