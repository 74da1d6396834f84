"""The command that serves indexes over HTTP."""

import sys
from typing import Annotated

from typer import Argument, Context, Option

from lateshard.cli import flags
from lateshard.cli.fields import Flags
from lateshard.cli.output import say

SERVING = Flags("lateshard.serving.options:ServeOptions", without=("indexes",))


@flags.taking(SERVING, flags.RAY_ADDRESS)
def serve(
    context: Context,
    indexes: Annotated[
        list[str], Argument(metavar="INDEX...", help="Each is served under the last part of its path.")
    ],
    host: Annotated[str, Option(help="Any address but loopback needs LATESHARD_API_KEY.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="0 takes any free port.")] = 8000,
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

    serve_until_stopped(options, host, port, context.params["ray_address"], announce)


COMMANDS = [serve]
