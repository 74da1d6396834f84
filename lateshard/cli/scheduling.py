"""The command that runs flows on a schedule."""

import sys
from contextlib import suppress
from datetime import datetime
from enum import StrEnum
from typing import Annotated, Any

from typer import Argument, Context, Option

from lateshard.cli import flags, writing
from lateshard.cli.output import printable
from lateshard.indexing.core.errors import InputError


class Operation(StrEnum):
    sync = "sync"
    rebuild = "rebuild"
    maintain = "maintain"


@flags.taking(flags.SETTINGS, flags.READING, flags.REPLACING, flags.RETAINING, flags.RUNNING)
def schedule(
    context: Context,
    operation: Annotated[Operation, Argument(metavar="sync|rebuild|maintain")],
    index: flags.Index,
    cron: Annotated[str, Option(metavar="EXPR", help="When to run, such as '30 2 * * *'.")],
    sources: Annotated[
        list[str] | None, Argument(metavar="[SOURCE...]", help="As for sync and build. maintain takes none.")
    ] = None,
    timezone: Annotated[str, Option(help="The time zone of --cron, such as Asia/Tokyo.")] = "UTC",
) -> None:
    """Run sync, rebuild or maintain on a cron schedule, until stopped. Each takes its own command's flags."""
    from lateshard.flows.stopping import interruptible

    parameters = _parameters(operation, index, sources or [], _settings(operation, context))

    from lateshard.flows.schedule import serve

    with suppress(KeyboardInterrupt), interruptible():
        serve(operation, parameters, cron, timezone, _tell)


def _settings(operation: Operation, context: Context) -> dict[str, Any]:
    defaults = {parameter.name: parameter.default for parameter in context.command.params}
    given = flags.given(context, "operation", "cron", "timezone")
    settings = {name: value for name, value in given.items() if value is not defaults[name]}
    command = {"sync": writing.sync, "rebuild": writing.build, "maintain": writing.maintain}[operation]
    if foreign := [
        f"--{name.replace('_', '-')}" for name in settings if name not in flags.parameters(command)
    ]:
        raise InputError(
            f"{operation} takes no {', '.join(foreign)}. See `lateshard {command.__name__} --help`."
        )
    return settings


def _parameters(
    operation: Operation, index: str, sources: list[str], settings: dict[str, Any]
) -> dict[str, Any]:
    """Whatever can be refused now is, and not at the first run."""
    from lateshard.api import building
    from lateshard.flows import inputs
    from lateshard.flows.shown import public
    from lateshard.indexing.storage.log import Log
    from lateshard.indexing.storage.store import Store
    from lateshard.indexing.writing.job import Job

    if operation == "maintain":
        if sources:
            raise InputError("maintain works from the index alone. Leave the sources out.")
        return building.prepare_maintenance(index, settings)
    request, placement = building.prepare(
        "sync" if operation == "sync" else "build", index, sources, settings
    )
    for url in inputs.locations(request):
        inputs.require_shared(url)
        if public(url) != url:
            raise InputError(
                f"The URL of {public(url)} holds credentials or a query, and Prefect would store and show "
                "it. Give a URL without them, and put credentials in the environment."
            )
    Job(Log(Store(request.index)), request).discard()
    return inputs.parameters(request, placement)


def _tell(line: str) -> None:
    sys.stderr.write(f"{datetime.now():%Y-%m-%d %H:%M:%S}  {printable(line)}\n")


COMMANDS = [schedule]
