"""What every item of a job's stages carries to its worker."""

from dataclasses import dataclass
from functools import lru_cache

from lateshard.indexing.core.settings import IndexSettings
from lateshard.indexing.shards.catalog import Catalog
from lateshard.indexing.storage.log import Log
from lateshard.indexing.storage.manifest import Manifest
from lateshard.indexing.storage.store import Store
from lateshard.indexing.storage.writes import Write
from lateshard.indexing.writing.workspace import Workspace


@dataclass(frozen=True)
class Context:
    workspace: Workspace
    settings: IndexSettings
    base: int
    """The version that the work is compared with, or 0 for none."""
    opened: Catalog | None = None
    """That version, for a job that stays in the process which has it open."""

    @property
    def write(self) -> Write:
        return self.workspace.write

    def catalog(self) -> Catalog:
        """A new one for each item, or a worker would come to hold every shard of a large index mapped."""
        store = self.write.store
        if not self.base:
            return Catalog(store, Manifest(settings=self.settings))
        return self.opened or Catalog(store, _manifest(store, self.write.id, self.base))


@lru_cache(maxsize=1)
def _manifest(store: Store, _write: str, version: int) -> Manifest:
    """Shared by the items of one write. Another write may find another index at the same place."""
    return Log(store).at(version)
