"""Commands that look after an index's history and files. Most work even when its newest version is damaged."""

from datetime import UTC, datetime
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Context, Option

import lateshard
from lateshard.cli import flags
from lateshard.cli.output import print_fields, print_json, say
from lateshard.indexing.errors import DamagedError

if TYPE_CHECKING:
    from lateshard.indexing.storage.log import Log


def _log(index: str) -> "Log":
    from lateshard.indexing.storage.log import Log
    from lateshard.indexing.storage.store import Store

    return Log(Store(index))


def versions(
    index: flags.Index,
    limit: Annotated[int, Option(min=1, help="List the newest so many.")] = 1000,
    as_json: flags.Json = False,
) -> None:
    """List an index's versions, oldest first."""
    found = _log(index).versions(limit)
    if as_json:
        return print_json([each.model_dump() for each in found])
    for each in found:
        counts = ", ".join(f"{name} {count:,}" for name, count in each.counts.items() if count)
        when = f"{datetime.fromtimestamp(each.time, UTC):%Y-%m-%d %H:%M:%S} UTC"
        say(
            f"{each.version:>5}  {when}  {each.operation:<8}  {counts}{'' if each.retained else '  (collected)'}"
        )
    return None


def rollback(
    index: flags.Index, version: Annotated[int, Argument(metavar="VERSION")], as_json: flags.Json = False
) -> None:
    """Publish a retained version's contents as a new version."""
    from lateshard.indexing.maintenance import rollback

    print_fields({"version": rollback.rollback(_log(index), version).version, "restored": version}, as_json)


def verify(index: flags.Index, as_json: flags.Json = False) -> None:
    """Check every file of every retained version, and name the damaged ones."""
    from lateshard.indexing.maintenance import verify

    report = verify.verify(_log(index), all_versions=True)
    print_fields(report.model_dump(exclude=None if as_json else {"problems"}), as_json)
    if not report.ok:
        raise DamagedError("\n".join(problem.message for problem in report.problems))


def compact(index: flags.Index, as_json: flags.Json = False) -> None:
    """Merge small shards and drop deleted rows. Nothing is encoded."""
    print_fields(lateshard.open(index).compact().model_dump(), as_json)


def gc(
    context: Context,
    index: flags.Index,
    retain_days: flags.RetainDays = None,
    grace_hours: flags.GraceHours = None,
    dry_run: flags.DryRun = False,
    as_json: flags.Json = False,
) -> None:
    """Delete old versions, and the files of abandoned writes."""
    print_fields(lateshard.open(index).gc(**flags.given(context)).model_dump(), as_json)


COMMANDS = [versions, rollback, verify, compact, gc]
