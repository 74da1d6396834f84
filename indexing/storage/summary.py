"""What `info` reports. It reads the manifest alone, so it is quick at any size."""

from typing import Any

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


def summarize(manifest: Manifest) -> dict[str, Any]:
    settings, shards = manifest.settings, manifest.shards

    def size(*parts: str) -> int:
        return sum(shard.size(*parts) for shard in shards)

    present = {
        "maxsim": settings.model or manifest.codebooks,
        "splade": settings.splade or settings.sparse_step,
    }
    return {
        "version": manifest.version,
        "format": manifest.format,
        "documents": live_documents(manifest),
        "deleted_documents": sum(shard.deleted_documents for shard in shards),
        "chunks": sum(shard.chunks - shard.deleted_chunks for shard in shards),
        "vectors": live_vectors(manifest),
        "shards": len(shards),
        "modes": [*(mode for mode, has in present.items() if has), "bm25"],
        "model": settings.model and settings.model.name,
        "model_revision": settings.model and settings.model.revision,
        "splade_model": settings.splade and settings.splade.name,
        **settings.model_dump(include={"bits", "pool", "chunk_tokens", "overlap", "language"}),
        "codebooks": len(manifest.codebooks),
        "centroids": sum(codebook.centroids for codebook in manifest.codebooks.values())
        + sum(shard.added_centroids for shard in shards),
        "drift": drift(manifest),
        "bytes": {
            "maxsim": size("maxsim", "centroids")
            + sum(codebook.file.size for codebook in manifest.codebooks.values()),
            "splade": size("splade"),
            "bm25": size("bm25"),
            "text": size("text", "keys", "filters"),
            "total": sum(file.size for file in manifest.files()),
        },
    }
