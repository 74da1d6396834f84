"""Making sure that a worker sees the driver's store and sources, before it is given any work."""

from dataclasses import dataclass

from lateshard.indexing.core.errors import ClusterError
from lateshard.indexing.sources.files import locate, without_secrets
from lateshard.indexing.storage.cache import Purger
from lateshard.indexing.storage.log import Log
from lateshard.indexing.storage.writes import HEARTBEAT, Write

_REMEDY = "Put it on object storage, or on a disk that every node mounts at the same path."


@dataclass(frozen=True)
class Visibility:
    write: Write
    paths: tuple[str, ...]

    def check(self) -> None:
        # The write's folder is new, so a look-alike index on the worker's own disk cannot pass for it.
        if not self.write.store.exists(self.write.key(HEARTBEAT)):
            raise ClusterError(f"A worker cannot see the index at {self.write.store.url}. {_REMEDY}")
        log = Log(self.write.store)
        if not log.store.is_local and log.tip():
            Purger(log).follow(log.erased)  # An earlier run has left its copies on this node.
        for path in self.paths:
            filesystem, inner = locate(path)
            if not filesystem.exists(inner):
                raise ClusterError(f"A worker cannot see the source {without_secrets(path)}. {_REMEDY}")
