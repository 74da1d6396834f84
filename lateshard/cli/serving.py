"""The command that serves indexes over HTTP."""

import sys
from typing import Annotated

from typer import Argument, Context, Option

from lateshard.cli import flags
from lateshard.cli.output import say


def serve(
    context: Context,
    indexes: Annotated[
        list[str], Argument(metavar="INDEX...", help="Each is served under the last part of its path.")
    ],
    host: Annotated[str, Option(help="Any address but loopback needs LATESHARD_API_KEY.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="0 takes any free port.")] = 8000,
    replicas: Annotated[int, Option(help="How many processes answer, and hold each partition.")] = 1,
    max_replicas: Annotated[int | None, Option(help="Add replicas under load, up to this many.")] = None,
    partitions: Annotated[int, Option(help="Split the shards, for an index larger than a node.")] = 1,
    cpus: Annotated[
        float | None, Option(help="For each replica. By default 1 on a cluster, or a share of this machine.")
    ] = None,
    gpus: Annotated[float, Option(help="For each replica, to encode queries on a cluster's GPUs.")] = 0,
    ray_address: flags.RayAddress = None,
    trust_remote_code: flags.Trust = False,
) -> None:
    """Answer searches over HTTP, on Ray Serve, and follow each index's new versions.

    With LATESHARD_API_KEY set, requests need that key. With LATESHARD_WRITE_KEY set, that key may write.
    """
    from lateshard.serving.launch import serve_until_stopped
    from lateshard.serving.options import ServeOptions

    options = ServeOptions.of(**flags.given(context, "host", "port", "ray_address"))

    def announce(url: str) -> None:
        say(f"Serving {', '.join(store.name for store in options.stores())} at {url}")
        sys.stdout.flush()

    serve_until_stopped(options, host, port, ray_address, announce)


COMMANDS = [serve]
