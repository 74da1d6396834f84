"""The commands that serve indexes, and that prepare for it."""

import sys
from typing import Annotated

from typer import Argument, Context, Option

import lateshard
from lateshard.cli import flags
from lateshard.cli.fields import Flags
from lateshard.cli.output import print_json, say, waiting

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
    With LATESHARD_TOKEN_SECRET set, it takes the tokens of `lateshard token` too.
    """
    from lateshard.serving.launch import serve_until_stopped
    from lateshard.serving.options import ServeOptions

    options = ServeOptions.of(**flags.given(context, "host", "port", "ray_address"))

    def announce(url: str) -> None:
        say(f"Serving {', '.join(store.name for store in options.stores())} at {url}")
        sys.stdout.flush()

    serve_until_stopped(options, host, port, context.params["ray_address"], announce)


def token(
    index: Annotated[list[str], Option(metavar="NAME", help="A served index that it opens. Repeatable.")],
    filter: flags.Filter = None,
    write: Annotated[bool, Option("--write", help="Let it write, within the filter.")] = False,
    expires: Annotated[str, Option(metavar="PERIOD", help="Such as 15m or 12h.")] = "30d",
    id: Annotated[str | None, Option(help="Names it in the access log. By default it is random.")] = None,
    as_json: flags.Json = False,
) -> None:
    """Print a token for a server that has the same LATESHARD_TOKEN_SECRET. It is sent as an API key is."""
    signed = lateshard.token(index, filter, write=write, expires=expires, id=id)
    return print_json({"token": signed}) if as_json else say(signed)


@flags.taking(flags.TRUST)
def mcp(
    context: Context,
    index: Annotated[str, Argument(metavar="INDEX_OR_URL", help="An index, or the address of a server.")],
    name: Annotated[str | None, Option(help="Which of the server's indexes, if it has several.")] = None,
) -> None:
    """Give an agent the tools search, get and facets, by MCP over stdio.

    A server's key or token is taken from LATESHARD_API_KEY.
    """
    from lateshard.api.agents import serve_stdio

    serve_stdio(index, name, context.params["trust_remote_code"])


@flags.taking(Flags(flags.SETTINGS.model, only=("model", "splade", "splade_model")), flags.TRUST)
def warm(
    context: Context,
    index: Annotated[
        str | None, Argument(metavar="[INDEX]", help="Take its models, and fetch its files.")
    ] = None,
    as_json: flags.Json = False,
) -> None:
    """Compile the kernels and convert the models now, so that no first search or write waits for that."""
    with waiting("Compiling and converting. The first time, this takes a few minutes."):
        models = lateshard.warm(index, **flags.given(context))
    return (
        print_json({"models": models}) if as_json else say(f"Ready: {', '.join(['the kernels', *models])}.")
    )


COMMANDS = [serve, token, mcp, warm]
