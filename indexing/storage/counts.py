"""Totals over a manifest's shards."""

from lateshard.indexing.storage.manifest import Manifest


def live_documents(manifest: Manifest) -> int:
    return sum(shard.documents - shard.deleted_documents for shard in manifest.shards)


def live_vectors(manifest: Manifest) -> int:
    return sum(shard.vectors - shard.deleted_vectors for shard in manifest.shards)


def drift(manifest: Manifest) -> float | None:
    """The live vectors' squared distance from their centroids, over what their codebooks expect. 1 is as trained."""
    found = expected = 0.0
    for shard in manifest.shards:
        if shard.codebook:
            found += (shard.vectors - shard.deleted_vectors) * shard.distortion
            expected += (shard.vectors - shard.deleted_vectors) * manifest.codebooks[
                shard.codebook
            ].distortion
    return found / expected if expected else None
