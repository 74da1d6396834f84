"""Commands that look after an index's history and files. Most work even when its newest version is damaged."""

from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Context, Option

import lateshard
from lateshard.cli import flags
from lateshard.cli.output import print_fields, print_json, say
from lateshard.indexing.core.errors import DamagedError

if TYPE_CHECKING:
    from lateshard.indexing.storage.log import Log

Backup = Annotated[str, Argument(metavar="BACKUP", help="The folder or URL of the copy.")]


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
        counts = _listed(each.counts) + ("" if each.retained else "  (collected)")
        say(f"{each.version:>5}  {_when(each.time)}  {each.operation:<8}  {counts}")
    return None


def status(
    index: flags.Index,
    limit: Annotated[int, Option(help="List the newest so many runs.")] = 20,
    as_json: flags.Json = False,
) -> None:
    """Show an index's age, and how its recent runs ended, newest first."""
    from lateshard.indexing.storage import runs

    found = runs.status(_log(index), limit)
    if as_json:
        return print_json(found.model_dump())
    facts = {
        "version": f"{found.version}, published {_when(found.published)}",
        "last_good_sync": _when(found.last_sync) if found.last_sync else "none",
        "age": str(timedelta(seconds=round(found.age_seconds))),
    }
    print_fields(facts, as_json)
    for run in found.runs:
        result = run.cause or _listed({"version": run.version or 0, **run.counts})
        say(f"{_when(run.began)}  {run.operation:<8}  {run.outcome:<11}  {result}".rstrip())
    return None


def _when(time: float) -> str:
    return f"{datetime.fromtimestamp(time, UTC):%Y-%m-%d %H:%M:%S} UTC"


def _listed(counts: dict[str, int]) -> str:
    return ", ".join(f"{name.replace('_', ' ')} {count:,}" for name, count in counts.items() if count)


def rollback(
    index: flags.Index, version: Annotated[int, Argument(metavar="VERSION")], as_json: flags.Json = False
) -> None:
    """Publish a retained version's contents as a new version."""
    from lateshard.indexing.upkeep import rollback

    print_fields({"version": rollback.rollback(_log(index), version).version, "restored": version}, as_json)


def verify(index: flags.Index, as_json: flags.Json = False) -> None:
    """Check every file of every retained version, and name the damaged ones."""
    from lateshard.indexing.upkeep import verify

    report = verify.verify(_log(index), all_versions=True)
    print_fields(report.model_dump(exclude=None if as_json else {"problems"}), as_json)
    if not report.ok:
        raise DamagedError("\n".join(problem.message for problem in report.problems))


def compact(index: flags.Index, as_json: flags.Json = False) -> None:
    """Merge small shards and drop deleted rows. Nothing is encoded."""
    print_fields(lateshard.open(index).compact().model_dump(), as_json)


@flags.taking(flags.RETAINING, flags.DRY_RUN)
def gc(context: Context, index: flags.Index, as_json: flags.Json = False) -> None:
    """Delete old versions, and the files of abandoned writes."""
    from lateshard.indexing.storage.retention import periods
    from lateshard.indexing.upkeep.gc import collect

    given = context.params
    seconds = periods(given["retain_days"], given["grace_hours"])
    print_fields(collect(_log(index), *seconds, given["dry_run"]).model_dump(), as_json)


def backup(index: flags.Index, copy: Backup, as_json: flags.Json = False) -> None:
    """Copy an index while it is in use, or bring an earlier backup up to date."""
    from lateshard.indexing.upkeep.backup import back_up

    print_fields(back_up(_log(index), _log(copy).store).model_dump(), as_json)


def restore(
    index: flags.Index,
    copy: Backup,
    damaged_only: Annotated[
        bool, Option("--damaged-only", help="Only replace damaged and missing files, and keep later writes.")
    ] = False,
    as_json: flags.Json = False,
) -> None:
    """Repair an index from a backup, and publish the backup's contents as a new version."""
    from lateshard.indexing.upkeep import restore

    report = restore.restore(_log(index), _log(copy).store, damaged_only)
    fields = report.model_dump()
    print_fields(fields if as_json else fields | {"problems": len(report.problems)}, as_json)
    if damaged_only and report.problems:
        raise DamagedError("\n".join(problem.message for problem in report.problems))


COMMANDS = [status, versions, rollback, verify, compact, gc, backup, restore]
