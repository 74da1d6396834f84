"""What the modes that store postings have in common."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from lateshard.indexing.modes.explanation import (
    CONTRIBUTION_BYTES,
)
from lateshard.indexing.modes.mode import (
    Mode,
    Opened,
    ShardFiles,
    Stored,
)
from lateshard.indexing.modes.sparse import listing

if TYPE_CHECKING:
    import numpy as np

    from lateshard.indexing.core.ragged import Arrays, Ragged
    from lateshard.indexing.modes.sparse.scorer import SparseScorer
    from lateshard.indexing.storage.manifest import Manifest, ShardRef

SHARED_TERMS = 1024
"""However long the query, one chunk is taken to have no more of its terms than this."""


class SparseMode(Mode[Opened]):
    """A chunk's row has `terms` and whole-number `weights`."""

    def store(self, rows: Ragged, codebook: str | None, bits: int) -> Stored:
        from lateshard.indexing.modes.sparse.postings import invert

        return Stored({self.name: invert(rows)})

    def load(self, shard: ShardFiles, chunks: np.ndarray) -> Ragged:
        from lateshard.indexing.modes.sparse.postings import rows_of

        return rows_of(shard.part(self.name), chunks)

    def plan_lists(self, manifest: Manifest, is_asked: bool) -> list[list[ShardRef]]:
        return listing.plan_lists(manifest, self.name, self.merge_bytes) if is_asked else []

    def lists(self, refs: Sequence[ShardRef], shards: Iterable[ShardFiles]) -> tuple[Arrays, int]:
        import numpy as np

        from lateshard.indexing.core.ragged import Ragged
        from lateshard.indexing.modes.sparse.postings import invert

        rows = Ragged.concat([self.load(shard, np.arange(shard.ref.chunks)) for shard in shards])
        return invert(rows), len(rows)

    def explanation_bytes(
        self, scorer: SparseScorer, chunks: np.ndarray, explain: bool, heat_map: bool
    ) -> int:
        return CONTRIBUTION_BYTES * min(len(scorer.terms), SHARED_TERMS) if explain else 0
