"""Late interaction over compressed token vectors: a ColBERT model's, or a user's own."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from lateshard.indexing.core.errors import InputError
from lateshard.indexing.modes.explanation import (
    CELL_BYTES,
    CONTRIBUTION_BYTES,
    Explanation,
)
from lateshard.indexing.modes.maxsim import listing
from lateshard.indexing.modes.mode import (
    DocumentSizes,
    Explaining,
    Mode,
    Query,
    ShardFiles,
    Stored,
    VersionFiles,
)

if TYPE_CHECKING:
    import numpy as np

    from lateshard.indexing.chunking.chunker import Passage
    from lateshard.indexing.core.ragged import Arrays
    from lateshard.indexing.core.settings import IndexSettings, ModelPin
    from lateshard.indexing.models.loaded import Models
    from lateshard.indexing.modes.encoding import Chunks, Encoding
    from lateshard.indexing.modes.maxsim.codes import Added, Codes
    from lateshard.indexing.modes.maxsim.group import ShardGroup
    from lateshard.indexing.modes.maxsim.scorer import MaxSimScorer
    from lateshard.indexing.storage.manifest import Manifest, ShardRef

MAX_QUERY_VECTORS = 1024
ADDED = "centroids"
"""The part of a shard that has the centroids which it added to its codebook."""


class MaxSim(Mode["list[ShardGroup]"]):
    """An encoded query is its vectors and their token ids, which may be None."""

    name = listing.NAME
    weight = 0.5
    merge_bytes = 192 << 20
    without_model = "This index has no MaxSim model. Rebuild it with --model, or pass your own `vectors`"

    def model(self, settings: IndexSettings) -> ModelPin | None:
        return settings.model

    def is_in(self, manifest: Manifest) -> bool:
        return bool(manifest.settings.model or manifest.codebooks)

    def stored_bytes(self, manifest: Manifest) -> int:
        codebooks = sum(codebook.file.size for codebook in manifest.codebooks.values())
        return (
            super().stored_bytes(manifest) + codebooks + sum(shard.size(ADDED) for shard in manifest.shards)
        )

    def encode(self, chunks: Chunks, encoding: Encoding) -> Codes | None:
        from lateshard.indexing.modes.maxsim.encoding import model_codes, own_codes

        return (model_codes if encoding.models.settings.model else own_codes)(chunks, encoding)

    def store(self, rows: Codes, codebook: str | None, bits: int) -> Stored:
        from lateshard.indexing.modes.maxsim import codes

        if not (vectors := int(rows.vectors.offsets[-1])):
            return Stored({})
        parts = {self.name: codes.to_arrays(rows)}
        facts = {"codebook": codebook, "vectors": vectors, "distortion": codes.distortion(rows, bits)}
        if rows.added:
            parts[ADDED], facts["added_centroids"] = (
                codes.added_to_arrays(rows.added),
                len(rows.added.centroids),
            )
        return Stored(parts, facts, rows.vectors.offsets)

    def load(self, shard: ShardFiles, chunks: np.ndarray) -> Codes:
        from lateshard.indexing.modes.maxsim import codes

        return codes.from_arrays(*codes_in(shard), chunks)

    def shares(self, sizes: DocumentSizes) -> np.ndarray:
        return sizes.vectors

    def plan_lists(self, manifest: Manifest, is_asked: bool) -> list[list[ShardRef]]:
        return listing.plan_lists(manifest, listing.ASKED if is_asked else listing.UNASKED)

    def lists(self, refs: Sequence[ShardRef], shards: Iterable[ShardFiles]) -> tuple[Arrays, int]:
        from lateshard.indexing.modes.maxsim.lists import invert

        vectors = sum(ref.vectors for ref in refs)
        return invert(map(codes_in, shards), vectors), vectors

    def listed(self, shard: ShardRef) -> int:
        return shard.vectors

    def own_query(self, manifest: Manifest, given: Mapping[str, Any]) -> tuple[Any, Any] | None:
        vectors, token_ids = given["vectors"], given["token_ids"]
        if vectors is None and token_ids is None:
            return None
        from lateshard.indexing.core.vectors import as_matrix, as_token_ids

        if vectors is None:
            raise InputError("The query has `token_ids` and no `vectors`. Give one id for each vector.")
        vectors = as_matrix(vectors, "The query")
        if len(vectors) > MAX_QUERY_VECTORS:
            raise InputError(f"The query has over {MAX_QUERY_VECTORS:,} vectors, which is the limit.")
        if manifest.shards and not self.is_in(manifest):
            raise InputError(
                "This index holds no token vectors. Upsert documents with them, or search by text."
            )
        return vectors, None if token_ids is None else as_token_ids(token_ids, len(vectors), "The query")

    def encode_queries(self, texts: Sequence[str], models: Models) -> Sequence[Any]:
        if not (encoder := models.maxsim):
            return ()
        return list(zip(encoder.encode_queries(texts), map(encoder.query_token_ids, texts), strict=True))

    def open(self, version: VersionFiles, live: np.ndarray | None) -> list[ShardGroup]:
        from lateshard.indexing.modes.maxsim.opening import open_groups

        return open_groups(version)

    def warm(self, opened: list[ShardGroup]) -> None:
        if not opened:
            return
        import numpy as np

        from lateshard.indexing.modes.maxsim.scorer import MaxSimScorer
        from lateshard.indexing.modes.maxsim.similarities import similarities

        vectors = np.eye(2, opened[0].codebook.dimensions, dtype=np.float32)
        scorer = MaxSimScorer(opened, vectors, np.zeros(2, np.int64))
        chunks, _ = scorer.top(1, None, False)  # The fewer hits, the more of the kernels a search uses.
        scorer.score(chunks)
        for chunk in chunks[:1].tolist():
            similarities(scorer, chunk)

    def scorer(self, opened: list[ShardGroup], query: Query, statistics: None) -> MaxSimScorer:
        from lateshard.indexing.modes.maxsim.scorer import MaxSimScorer

        return MaxSimScorer(opened, *query.encoded[self.name])

    def explain(
        self, opened: list[ShardGroup], asked: Explaining, chunks: Sequence[tuple[int, Passage]]
    ) -> Iterator[Explanation]:
        from lateshard.indexing.modes.maxsim.explaining import explain

        return explain(self.name, asked, chunks)

    def explanation_bytes(
        self, scorer: MaxSimScorer, chunks: np.ndarray, explain: bool, heat_map: bool
    ) -> np.ndarray | int:
        from lateshard.indexing.modes.maxsim.similarities import vector_counts

        rows = len(scorer.vectors)
        cells = (rows + 1) * vector_counts(scorer, chunks) if heat_map else 0
        return CELL_BYTES * cells + CONTRIBUTION_BYTES * rows * explain


def codes_in(shard: ShardFiles) -> tuple[Arrays, Added | None]:
    from lateshard.indexing.modes.maxsim import codes, format_1

    def read() -> tuple[Arrays, Added | None]:
        arrays = shard.part(MaxSim.name)
        if "longest" not in arrays:
            return format_1.upgraded(arrays, shard.ref, shard.codebook(), shard.bits)
        return arrays, codes.added_from_arrays(shard.part(ADDED)) if ADDED in shard.ref.files else None

    return shard.derived(MaxSim.name, read)
