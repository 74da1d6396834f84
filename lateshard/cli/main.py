"""The command's entry point. Each command imports what it needs when it runs, so that `--help` is quick."""

import logging
import os
import sys

import typer

from lateshard.cli import evaluating, reading, scheduling, serving, upkeep, writing
from lateshard.cli.output import printable
from lateshard.indexing.errors import LateshardError

app = typer.Typer(
    help="Late-interaction (ColBERT) and learned-sparse (SPLADE) search. INDEX and SOURCE are paths or URLs.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for module in (writing, reading, serving, evaluating, scheduling, upkeep):
    for command in module.COMMANDS:
        app.command()(command)


def _log_to_stderr() -> None:
    logger = logging.getLogger("lateshard")
    logger.addHandler(logging.StreamHandler())
    logger.propagate = False  # Prefect puts a handler of its own on the root logger.


def main() -> None:
    _log_to_stderr()
    try:
        app()
    except Exception as error:
        if os.environ.get("LATESHARD_TRACEBACK"):
            raise
        message = str(error)
        if not isinstance(error, LateshardError):
            message = (
                f"{type(error).__name__}: {error}. This is unexpected; LATESHARD_TRACEBACK=1 shows where."
            )
        sys.exit(f"Error: {printable(message, keep_lines=True)}")
