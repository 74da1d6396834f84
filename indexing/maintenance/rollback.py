"""Publishing an earlier version's contents again, as a new version."""

from lateshard.indexing.errors import DamagedError
from lateshard.indexing.storage.commit import attempts, publish, too_busy
from lateshard.indexing.storage.log import Log
from lateshard.indexing.storage.manifest import Manifest
from lateshard.indexing.storage.pages import Body, read_sealed
from lateshard.indexing.storage.records import Record
from lateshard.indexing.storage.sealed import TooNewError
from lateshard.indexing.storage.writes import begin


def rollback(log: Log, version: int) -> Manifest:
    """Works when the head's own files are damaged, since that is one reason to roll back."""
    for _ in attempts():
        # Retention is checked in the very record that this commit follows, so GC cannot slip in between.
        tip = log.required_tip()
        target = log.contents_at(version, tip)
        # A sync that the head has overtaken must stay overtaken.
        source_read_at = max(target.manifest.source_read_at, _source_read_at(log, tip))
        manifest = target.manifest.but(source_read_at=source_read_at)
        if published := publish(log, begin(log), tip, target, manifest, "rollback", {"restored": version}):
            return published
    raise too_busy(log.store)


def _source_read_at(log: Log, tip: Record) -> float:
    try:
        return read_sealed(log.store, Body, tip.body).manifest.source_read_at
    except TooNewError:
        raise
    except DamagedError:
        return tip.time  # No run that it published can have begun later than this.
