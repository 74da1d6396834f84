"""The commit of a change to an index's shards."""

from collections.abc import Callable

from lateshard.indexing.shards import former_fields
from lateshard.indexing.storage.commit import Counts, commit
from lateshard.indexing.storage.log import Log
from lateshard.indexing.storage.manifest import Manifest
from lateshard.indexing.storage.writes import Write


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
