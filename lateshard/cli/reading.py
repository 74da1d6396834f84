"""Commands that read an index."""

import json
from typing import Annotated

from typer import Argument, Context

import lateshard
from lateshard.cli import flags
from lateshard.cli.fields import Flags, Spelling
from lateshard.cli.output import print_fields, print_json, say, waiting
from lateshard.indexing.core.errors import NotFoundError

SEARCHING = Flags(
    "lateshard.indexing.search.options:SearchOptions",
    without=("heat_map",),
    spellings={
        "k": Spelling(("-k", "--k")),
        "filter": Spelling(metavar="JSON"),
        "must": Spelling(metavar="TERM"),
        "weights": flags.WEIGHTS,
    },
)


@flags.taking(SEARCHING, flags.TRUST)
def search(
    invocation: Context,
    index: flags.Index,
    query: Annotated[str, Argument(metavar="QUERY")],
    version: flags.Version = None,
    as_json: flags.Json = False,
) -> None:
    """Search an index."""
    options = flags.given(invocation, "version")
    trust_remote_code = options.pop("trust_remote_code")
    with waiting("Searching. The first search with a model fetches and converts it."):
        hits = lateshard.open(index, version=version, trust_remote_code=trust_remote_code).search(**options)
    if as_json:
        return print_json(hits.to_json())
    from lateshard.cli.hits import show

    return show(hits, options.get("offset", 0))


def info(index: flags.Index, version: flags.Version = None, as_json: flags.Json = False) -> None:
    """Show an index's version, counts, settings and sizes."""
    from lateshard.indexing.modes.summary import summarize
    from lateshard.indexing.storage.log import Log
    from lateshard.indexing.storage.store import Store

    log = Log(Store(index))
    print_fields(summarize(log.head() if version is None else log.at(version)), as_json)


def get(
    index: flags.Index,
    id: Annotated[str, Argument(metavar="ID")],
    version: flags.Version = None,
    as_json: flags.Json = False,
) -> None:
    """Show a stored document."""
    from dataclasses import asdict

    document = lateshard.open(index, version=version).get(id)
    if document is None:
        raise NotFoundError(f"The index has no document with the id {id!r}.")
    if as_json:
        return print_json(asdict(document))
    metadata = json.dumps(document.metadata, ensure_ascii=False)
    print_fields({"id": document.id, "title": document.title or None, "metadata": metadata}, as_json)
    for line in ["", *document.text.splitlines()]:
        say(line)
    return None


COMMANDS = [search, info, get]
