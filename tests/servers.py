"""Servers on a free loopback port. Each context manager yields the base URL."""

import os
import select
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager

from lateshard.serving.engine.heartbeats import Heartbeats
from lateshard.serving.engine.service import Service
from lateshard.serving.http.addresses import bind, url_of
from lateshard.serving.http.api_keys import API_KEY, WRITE_KEY, ApiKeys
from lateshard.serving.http.listener import Listener
from lateshard.serving.http.routes import build_asgi
from lateshard.serving.options import ServeOptions
from lateshard.serving.tokens import TOKEN_SECRET

START_SECONDS = 600


class Url(str):
    """From `asgi_server` it also has `service`, and from `ray_server`, `process` and `stderr()`."""


class MemoryTable:
    def __init__(self):
        self._values = {}

    def put(self, key, value):
        self._values[key] = value

    def remove(self, key):
        self._values.pop(key, None)

    def items(self):
        return self._values.copy()


def paths(indexes):
    return [os.fspath(index) for index in ([indexes] if isinstance(indexes, str | os.PathLike) else indexes)]


@contextmanager
def asgi_server(
    indexes, api_key=None, write_key=None, *, secret=None, table=None, partitions=None, access_log=None
):
    """One replica's app in a thread of this process, with no Ray. Servers that share a `table` are peers."""
    service = Service(
        ServeOptions.of(indexes=paths(indexes)), Heartbeats(table or MemoryTable()), 1, partitions
    )
    with ExitStack() as stack:
        stack.callback(service.close)
        listening = stack.enter_context(bind("127.0.0.1", 0))
        url = Url(url_of(*listening.getsockname()))
        url.service = service
        app = build_asgi(service, ApiKeys.of(api_key, write_key, secret), access_log=access_log)
        stack.callback(Listener(app, listening).stop)
        yield url


@contextmanager
def ray_server(indexes, *cli_flags, env=None):
    """The real command. `env` is added to this process's environment, less any keys in that."""
    command = [
        sys.executable,
        "-m",
        "lateshard",
        "serve",
        *paths(indexes),
        "--port",
        "0",
        *map(str, cli_flags),
    ]
    variables = {**os.environ, API_KEY: "", WRITE_KEY: "", TOKEN_SECRET: "", **(env or {})}
    with (
        tempfile.TemporaryFile("a+") as log,
        subprocess.Popen(command, env=variables, stdout=subprocess.PIPE, stderr=log, text=True) as process,
    ):

        def stderr():
            log.seek(0)
            return log.read()

        try:
            line = (
                process.stdout.readline() if select.select([process.stdout], [], [], START_SECONDS)[0] else ""
            )
            if not line.startswith("Serving"):
                raise RuntimeError(f"The server did not start: {line}{stderr()}")
            url = Url(line.split()[-1])
            url.process, url.stderr = process, stderr
            yield url
        finally:
            process.terminate()
            try:
                process.wait(120)
            except subprocess.TimeoutExpired:
                process.kill()
                raise


def complaints(stderr):
    """Its lines, but for the access log's and the notice of compiling."""
    return [
        line
        for line in stderr.splitlines()
        if not (line.startswith('{"time"') or "Compiling kernels" in line)
    ]


def eventually(condition, seconds=120):
    """The condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"Still false after {seconds} s.")
        time.sleep(0.05)
    return value
