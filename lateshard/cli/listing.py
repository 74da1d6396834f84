"""Commands that go through an index's documents."""

import sys
from typing import Annotated

from typer import Argument, Option

import lateshard
from lateshard.cli import flags
from lateshard.cli.output import print_json, say


def count(
    index: flags.Index,
    filter: flags.Filter = None,
    version: flags.Version = None,
    as_json: flags.Json = False,
) -> None:
    """Count the documents."""
    found = lateshard.open(index, version=version).count(filter)
    return print_json({"count": found}) if as_json else say(str(found))


def list_(
    index: flags.Index,
    filter: flags.Filter = None,
    version: flags.Version = None,
    as_json: flags.Json = False,
) -> None:
    """List the documents' ids and titles. With --json, their metadata too."""
    import json

    documents = lateshard.open(index, version=version).documents(filter)
    if not as_json:
        for document in documents:
            say(f"{document.id}  {document.title}".rstrip())
        return
    sys.stdout.write("[")
    for at, each in enumerate(documents):
        sys.stdout.write(
            ", " * bool(at) + json.dumps({"id": each.id, "title": each.title, "metadata": each.metadata})
        )
    sys.stdout.write("]\n")


def facets(
    index: flags.Index,
    field: Annotated[str, Argument(metavar="FIELD")],
    filter: flags.Filter = None,
    limit: Annotated[int, Option(help="Show so many values.")] = 1000,
    version: flags.Version = None,
    as_json: flags.Json = False,
) -> None:
    """Count the documents that have each value of a field, most first."""
    from lateshard.indexing.search.facets import as_rows

    found = lateshard.open(index, version=version).facets(field, filter, limit)
    if as_json:
        return print_json(as_rows(found))
    for value, documents in found.items():
        say(f"{documents:>9,}  {value}")
    return None


def export(index: flags.Index, filter: flags.Filter = None, version: flags.Version = None) -> None:
    """Print the documents as JSON Lines, from which `build` makes them again."""
    lateshard.open(index, version=version).export(sys.stdout.buffer, filter)


COMMANDS = [list_, count, facets, export]
