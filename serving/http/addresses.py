"""One listening socket that every replica on a machine accepts from, with no proxy in between.

The command binds it and keeps it open, so connections wait while a replica is being replaced.
"""

import ipaddress
import os
import socket
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path

from lateshard.indexing.core.errors import InputError

STDERR = 2
LONGEST_FOLDER = 60
"""A socket's path holds about 103 characters."""


@lru_cache(maxsize=64)
def is_loopback(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host.lower() == "localhost"
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def url_of(host: str, port: int) -> str:
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def bind(host: str, port: int) -> socket.socket:
    """Connections are refused until a `Listener` starts on it."""
    listening = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
    try:
        listening.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listening.bind((host, port))
    except OSError as error:
        listening.close()
        raise InputError(
            f"Cannot listen on {host}, port {port}: {error.strerror}. Choose another --host or --port."
        ) from None
    return listening


@contextmanager
def lend(listening: socket.socket) -> Iterator[str]:
    """Gives the path, in a folder closed to other users, from which `borrow` gets the socket and stderr."""
    root = None if len(tempfile.gettempdir().encode()) <= LONGEST_FOLDER else "/tmp"
    with (
        tempfile.TemporaryDirectory(prefix="lateshard-", dir=root) as folder,
        socket.socket(socket.AF_UNIX) as door,
    ):
        path = str(Path(folder, "listener"))
        door.bind(path)
        door.listen()

        def hand_out() -> None:
            while door.fileno() >= 0:
                with suppress(OSError), door.accept()[0] as replica:
                    socket.send_fds(replica, [b"."], [listening.fileno(), STDERR])

        threading.Thread(target=hand_out, daemon=True).start()
        yield path


def borrow(path: str) -> tuple[socket.socket, int]:
    with socket.socket(socket.AF_UNIX) as door:
        door.connect(path)
        listening, stderr = socket.recv_fds(door, 1, 2)[1]
    for descriptor in (listening, stderr):
        os.set_inheritable(descriptor, False)
    return socket.socket(fileno=listening), stderr
