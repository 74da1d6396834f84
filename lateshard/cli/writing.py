"""Commands that change an index's documents."""

import json
from typing import TYPE_CHECKING, Annotated, Any

from typer import Context, Option

import lateshard
from lateshard.cli import flags
from lateshard.cli.output import print_fields, print_json, say, warn
from lateshard.indexing.core.errors import InputError

if TYPE_CHECKING:
    from lateshard.indexing.writing.report import Report


@flags.taking(flags.SETTINGS, flags.REPLACING, flags.RUNNING)
def build(context: Context, index: flags.Index, sources: flags.Sources, as_json: flags.Json = False) -> None:
    """Build an index, or rebuild one. A rebuild keeps the index's settings unless flags change them."""
    _run("build", index, sources, context, as_json)


@flags.taking(flags.READING, flags.REPLACING, flags.RUNNING)
def sync(context: Context, index: flags.Index, sources: flags.Sources, as_json: flags.Json = False) -> None:
    """Follow the sources: encode what changed, and remove what vanished."""
    _run("sync", index, sources, context, as_json)


@flags.taking(flags.READING, flags.FORCE, flags.RUNNING)
def upsert(context: Context, index: flags.Index, sources: flags.Sources, as_json: flags.Json = False) -> None:
    """Add or replace the sources' documents. Removes nothing."""
    _run("upsert", index, sources, context, as_json)


def delete(
    index: flags.Index, ids: flags.Ids = None, filter: flags.Filter = None, as_json: flags.Json = False
) -> None:
    """Remove documents, by id or by a filter. An unknown id is no error."""
    print_report(lateshard.open(index).delete(ids or None, filter=filter), as_json)


def erase(
    index: flags.Index, ids: flags.Ids = None, filter: flags.Filter = None, as_json: flags.Json = False
) -> None:
    """Remove every trace of some documents. Earlier versions are lost, and unfinished runs are stopped."""
    report = lateshard.open(index).erase(ids or None, filter=filter)
    if as_json:
        return print_json(report.model_dump())
    say(f"Version {report.version}: {report.erased:,} erased.")
    if report.lost_versions:
        first, last = report.lost_versions
        say(
            f"{f'Versions {first} to {last}' if first < last else f'Version {last}'} can no longer be restored."
        )
    return None


def update(
    index: flags.Index,
    ids: flags.Ids = None,
    filter: flags.Filter = None,
    values: Annotated[str, Option("--set", metavar="JSON", help='Such as {"groups": ["hr"]}.')] = "{}",
    unset: Annotated[list[str] | None, Option(metavar="FIELD", help="A field to remove. Repeatable.")] = None,
    as_json: flags.Json = False,
) -> None:
    """Change documents' metadata, by id or by a filter. Nothing is encoded."""
    try:
        parsed = json.loads(values)
    except ValueError as error:
        raise InputError(f'--set is not JSON ({error}). Write it like {{"groups": ["hr"]}}.') from None
    print_report(
        lateshard.open(index).update_metadata(ids or None, filter=filter, set=parsed, unset=unset), as_json
    )


@flags.taking(flags.RETAINING, flags.RUNNING)
def maintain(context: Context, index: flags.Index, as_json: flags.Json = False) -> None:
    """Retrain the codebook if drift calls for it, merge small shards, and delete old versions."""
    from lateshard.api import building

    print_fields(building.maintain(index, **flags.given(context)).model_dump(), as_json)


def _run(operation: Any, index: str, sources: list[str], context: Context, as_json: bool) -> None:
    from lateshard.api import building

    print_report(building.run(*building.prepare(operation, index, sources, flags.given(context))), as_json)


def print_report(report: "Report", as_json: bool) -> None:
    for line in report.warnings:
        warn(line)
    if as_json:
        return print_json(report.model_dump())
    if types := ", ".join(f"{name} ({kind})" for name, kind in report.field_types.items()):
        say(f"Columns: {types}. --field NAME=TYPE sets a type.")
    names = ("added", "updated", "deleted", "unchanged", "skipped")
    counts = ", ".join(f"{getattr(report, name):,} {name}" for name in names)
    if report.dry_run:
        say(f"Dry run against version {report.version}: {counts}. Nothing was changed.")
        for name in ("added", "updated", "deleted"):
            if ids := getattr(report, f"{name}_ids"):
                say(f"  {name}: {', '.join(ids)}{', ...' if len(ids) < getattr(report, name) else ''}")
        return say(f"  about {report.tokens_to_encode:,} tokens to encode")
    resumed = (
        f", {report.shards_reused:,} shards taken from an interrupted run" if report.shards_reused else ""
    )
    return say(f"Version {report.version}: {counts}; {report.chunks_encoded:,} chunks encoded{resumed}.")


COMMANDS = [build, sync, upsert, delete, erase, update, maintain]
