"""What a job's shards make of the head, which other writers may have moved since the job began."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lateshard.indexing.errors import ConflictError
from lateshard.indexing.shards.catalog import ABSENT, Catalog
from lateshard.indexing.shards.rows import Origin
from lateshard.indexing.storage.log import Log
from lateshard.indexing.storage.manifest import Manifest
from lateshard.indexing.storage.writes import Write
from lateshard.indexing.writing import changes
from lateshard.indexing.writing.request import Request

_CATCH_UPS = 5
"""After so many, a rebuild that kept its settings takes later writes as they are, so that it always ends."""


@dataclass
class Outcome:
    """Each public method is a `resolve` for a commit."""

    log: Log
    write: Write
    request: Request
    began: float
    first: Catalog
    """The version when the job began. What users wrote after it is left alone."""
    base: Catalog
    """The version that the documents were compared with."""
    new: Manifest
    catch_ups: int = 0

    def upsert(self, head: Manifest | None) -> Manifest | None:
        current = self._open(head)
        if not current.manifest.settings.encodes_like(self.new.settings):
            raise changes.Stale
        if not self.new.shards:
            return None
        return self._put(current, self.base.at(self.new), pa.chunked_array([], pa.large_string()))

    def sync(self, head: Manifest | None, vanished: pa.ChunkedArray) -> Manifest | None:
        current = self._open(head)
        self._require_newest(current)
        read_since = current.manifest.source_read_at != self.base.manifest.source_read_at
        if read_since or not current.manifest.settings.encodes_like(self.new.settings):
            raise changes.Stale
        theirs = changes.written_by_users(self.log, self.first, current)
        new = self.base.at(self.new)
        new = new.at(changes.remove(self.write, new, new.locate(theirs)))
        vanished = vanished.filter(pc.invert(pc.is_in(vanished, theirs)))
        if not new.shards and not len(vanished):
            return None
        return self._put(current, new, vanished).but(source_read_at=self.began)

    def replace(self, head: Manifest | None, encode: Callable[[pa.Table, Manifest], Manifest]) -> Manifest:
        """For a build or a retraining. `encode` makes shards of documents under the new settings."""
        current, retraining = self._open(head), self.request.operation == "retrain"
        same_settings = current.manifest.settings.encodes_like(self.new.settings)
        if retraining and not same_settings:
            raise ConflictError(
                "The index was rebuilt with new settings meanwhile, so it needs no retraining."
            )
        if retraining:
            theirs = changes.written_between(self.first, current)
        else:
            self._require_newest(current)
            theirs = changes.written_by_users(self.log, self.first, current)

        new = self.base.at(self.new)
        there, here = current.locate(theirs), new.locate(theirs)
        differs = current.column("stamp", there) != new.column("stamp", here)
        self.new = changes.remove(self.write, new, here[differs])
        kept = self._own_vectors(current, there)
        missing = np.setdiff1d(there[differs & (there != ABSENT)], kept)
        if len(missing) and (self.catch_ups < _CATCH_UPS or not same_settings):
            self.catch_ups += 1
            self.new = changes.add(self.new, encode(current.table(missing), self.new), {})
        else:
            kept = np.union1d(kept, missing)

        result = self.new
        if len(kept):
            if not same_settings:
                raise ConflictError("Documents with their own vectors were upserted meanwhile. Run it again.")
            older = changes.remove(self.write, current, np.setdiff1d(changes.everything(current), kept))
            result = changes.add(older, self.new, {})
        settings = (
            current.manifest.settings
            if retraining
            else self.new.settings.but(sparse_step=result.settings.sparse_step)
        )
        return result.but(
            settings=settings, source_read_at=current.manifest.source_read_at if retraining else self.began
        )

    def _open(self, head: Manifest | None) -> Catalog:
        return self.base.at(head) if head else self.base

    def _require_newest(self, current: Catalog) -> None:
        read_at = current.manifest.source_read_at
        if read_at != self.first.manifest.source_read_at and read_at > self.began:
            raise ConflictError(
                "A build or sync that began later has published already, so this one's text may be stale. "
                "Nothing was published, and nothing needs doing."
            )

    def _put(self, current: Catalog, new: Catalog, also_removed: pa.ChunkedArray) -> Manifest:
        rows = changes.everything(new)
        replaced = current.locate(new.ids(rows), new.column("key", rows))
        remaining = changes.remove(
            self.write, current, np.concatenate([replaced, current.locate(also_removed)])
        )
        return changes.add(remaining, new.manifest, self.base.manifest.codebooks)

    def _own_vectors(self, current: Catalog, written_meanwhile: np.ndarray) -> np.ndarray:
        """The documents with a user's vectors that stay. They cannot be encoded, so their shards stay too."""
        settings = current.manifest.settings
        if settings.model or settings.splade:
            return np.zeros(0, np.int64)
        documents = changes.everything(current)
        own = documents[current.column("origin", documents) == Origin.OWN_VECTORS]
        own = np.intersect1d(own, written_meanwhile) if self.request.gate.prune else own
        return own[self.base.at(self.new).locate(current.ids(own), current.column("key", own)) == ABSENT]
