"""Commits of changes to an index's shards, and the two writes that encode nothing: creating and deleting."""

from collections.abc import Callable

from lateshard.indexing.core.errors import InputError
from lateshard.indexing.core.runner import Runner
from lateshard.indexing.core.settings import IndexSettings
from lateshard.indexing.shards import changes, former_fields
from lateshard.indexing.shards.catalog import Catalog
from lateshard.indexing.storage.commit import Counts, commit
from lateshard.indexing.storage.log import Log
from lateshard.indexing.storage.manifest import Manifest
from lateshard.indexing.storage.writes import Write, begin
from lateshard.indexing.writing.rebase import Publish
from lateshard.indexing.writing.report import Report
from lateshard.indexing.writing.selection import Chooser


def commit_shards(
    log: Log,
    write: Write,
    operation: str,
    resolve: Callable[[Manifest | None], Manifest | None],
    counts: Callable[[], Counts] = dict,
) -> Manifest:
    """As `commit`, and the fields of the shards that go stay known."""

    def with_fields(head: Manifest | None) -> Manifest | None:
        new = resolve(head)
        return former_fields.carry(write, head, new) if head and new else new

    return commit(log, write, operation, with_fields, counts)


def manifest_for(answer: Publish, new: Catalog, write: Write, runner: Runner) -> Manifest:
    """Writes the bitmaps that a rule's answer calls for."""
    kept = answer.kept
    ours = changes.remove(write, new, answer.withdrawn, runner)
    # A codebook that only the new shards will use keeps its place among the others.
    theirs = changes.remove(write, kept, answer.removed, runner).but(codebooks=kept.manifest.codebooks)
    return changes.add(theirs, ours).but(**answer.fields)


def create(log: Log, settings: Callable[[], IndexSettings]) -> Manifest:
    """`settings` may load a model, so it is called only once the place is known to be free."""

    def resolve(head: Manifest | None) -> Manifest:
        if head is not None:
            raise InputError(f"{log.store.url} is an index already. Open it, or choose another path.")
        return Manifest(settings=settings())

    return commit(log, begin(log), "create", resolve)


def delete(log: Log, opened: Catalog, choose: Chooser) -> Report:
    """`opened` is any version, whose open files are shared."""
    log.head()
    write, report = begin(log), Report()

    def resolve(head: Manifest | None) -> Manifest | None:
        nonlocal report
        catalog = opened.at(head or log.head())
        held = choose(catalog)
        report = Report(deleted=len(held))
        return changes.remove(write, catalog, held) if report.deleted else None

    version = commit_shards(log, write, "delete", resolve, lambda: report.counts()).version
    return report.but(version=version)
