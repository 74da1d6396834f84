"""Running a server from the command line: check what can be checked, start it, and stop it on a signal."""

import os
import secrets
import signal
from collections.abc import Callable
from contextlib import ExitStack, suppress

from lateshard.indexing.core.errors import InputError
from lateshard.indexing.storage.log import Log
from lateshard.serving.http.addresses import bind, is_loopback, lend, url_of
from lateshard.serving.http.api_keys import API_KEY, WRITE_KEY, ApiKeys
from lateshard.serving.options import ServeOptions
from lateshard.serving.tokens import TOKEN_SECRET
from lateshard.workers.child import environment
from lateshard.workers.cluster import connect

FULL_PRIORITY = {"RAY_worker_niceness": "0"}
"""For the local Ray. It would run replicas at niceness 15, behind every other program on the machine."""


def serve_until_stopped(
    options: ServeOptions, host: str, port: int, ray_address: str | None, announce: Callable[[str], None]
) -> None:
    """`announce` gets the URL once the server can answer."""
    keys = ApiKeys.from_environment()
    if not keys.are_needed and not is_loopback(host):
        raise InputError(
            f"Anyone who can reach {host or 'this machine'} could read the index. "
            f"Set {API_KEY} to a long random string, or leave out --host."
        )
    # Replicas have other working folders, so they get each index's whole path.
    options = options.but(indexes=tuple(store.url for store in options.stores()))
    for store in options.stores():
        Log(store).head()

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    address = ray_address or os.environ.get("RAY_ADDRESS") or "local"
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        socket_path = None
        if address == "local":
            listening = stack.enter_context(bind(host, port))
            port, socket_path = listening.getsockname()[1], stack.enter_context(lend(listening))
        elif "://" not in address:
            with bind(host, port) as trial:  # Serve's proxy would share a taken port without a word.
                port = trial.getsockname()[1]
        stack.enter_context(environment({API_KEY: "", WRITE_KEY: "", TOKEN_SECRET: "", **FULL_PRIORITY}))
        stack.enter_context(connect(ray_address, wait=False))

        # These take seconds to import, while the local Ray is starting.
        from lateshard.serving.on_ray.deployment import deployed
        from lateshard.serving.on_ray.replicas import ReplicaSettings

        stack.enter_context(connect(ray_address))
        signal.signal(signal.SIGTERM, signal.default_int_handler)  # Ray has put in a handler of its own.
        watcher = stack.enter_context(
            deployed(ReplicaSettings(options, keys, secrets.token_hex(8), socket_path), host, port)
        )
        watcher.wait_until_ready()
        announce(url_of(host, port))
        watcher.watch()
