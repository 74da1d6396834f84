"""The command's entry point. Each command imports what it needs when it runs, so that `--help` is quick."""

import logging
import os
import sys
from collections import Counter
from typing import Any

import typer
from typer.core import TyperCommand, TyperGroup, TyperOption

from lateshard.cli import evaluating, flags, listing, reading, scheduling, serving, upkeep, writing
from lateshard.cli.output import printable
from lateshard.indexing.core.errors import LateshardError
from lateshard.indexing.core.spelling import keep_flags


class _Command(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Typer would keep only the last value of a repeated flag, and so drop a filter or a setting."""
        _, _, given = self.make_parser(ctx).parse_args(list(args))
        for option, count in Counter(given).items():
            if count == 1 or not isinstance(option, TyperOption):
                continue
            if not option.multiple and (option.secondary_opts or not option.is_flag):
                ctx.fail(
                    f"{'/'.join(option.opts + option.secondary_opts)} is given {count} times. Give it once."
                )
        return super().parse_args(ctx, args)

    def invoke(self, ctx: Any) -> Any:
        keep_flags()
        return super().invoke(ctx)


class _Commands(TyperGroup):
    def resolve_command(self, ctx: Any, args: list[str]) -> tuple[str | None, Any, list[str]]:
        """Only the command that was asked for gets the flags of its settings, which take imports to find."""
        name, listed, rest = super().resolve_command(ctx, args)
        if name is None:
            return name, listed, rest
        alone = typer.Typer(add_completion=False, rich_markup_mode=None)
        alone.command(name, cls=_Command)(flags.with_all_flags(COMMANDS[name]))
        return name, typer.main.get_command(alone), rest


COMMANDS = {
    command.__name__.rstrip("_"): command
    for module in (writing, reading, listing, serving, evaluating, scheduling, upkeep)
    for command in module.COMMANDS
}

app = typer.Typer(
    cls=_Commands,
    help="Late-interaction (ColBERT) and learned-sparse (SPLADE) search. INDEX and SOURCE are paths or URLs.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for name, command in COMMANDS.items():
    app.command(name)(command)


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
