"""Publishing an earlier version's contents again, as a new version."""

from contextlib import suppress

from lateshard.indexing.core.errors import DamagedError
from lateshard.indexing.shards import former_fields
from lateshard.indexing.storage.commit import attempts, publish, too_busy
from lateshard.indexing.storage.commit_files import CommitFile
from lateshard.indexing.storage.log import Log
from lateshard.indexing.storage.manifest import Manifest
from lateshard.indexing.storage.sealed import TooNewError
from lateshard.indexing.storage.writes import Write, begin
from lateshard.indexing.writing import undone


def rollback(log: Log, version: int) -> Manifest:
    """Works when the head's own files are damaged, since that is one reason to roll back."""
    for _ in attempts():
        # Retention is checked in the very record that this commit follows, so GC cannot slip in between.
        tip = log.required_tip()
        target, write = log.contents_at(version, tip), begin(log)
        manifest = following(log, write, tip, target.manifest)
        if published := publish(log, write, tip, target, manifest, "rollback", {"restored": version}):
            return published
    raise too_busy(log.store)


def following(log: Log, write: Write, tip: CommitFile, target: Manifest) -> Manifest:
    """The target, with what outlasts a rollback."""
    try:
        head = log.contents_at(tip.version, tip).manifest
    except TooNewError:
        raise
    except DamagedError:
        # No run that it published can have begun later than this.
        return target.but(source_read_at=max(target.source_read_at, tip.time))
    restored = former_fields.carry(write, head, target)
    with suppress(DamagedError):
        restored = restored.but(rolled_back=undone.record(write, head, target))
    # GC may have revoked the writes that made the head's files, and a commit can bring in no file of theirs.
    for file in {head.former_fields, head.rolled_back} & {restored.former_fields, restored.rolled_back}:
        if file and file not in (target.former_fields, target.rolled_back):
            copy = log.store.put(write.unique_key(file.key.rpartition(".")[2]), log.store.get(file))
            restored = restored.with_files({file: copy})
    # A sync that the head has overtaken must stay overtaken.
    return restored.but(source_read_at=max(target.source_read_at, head.source_read_at))
