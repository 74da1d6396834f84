"""What `info` reports. It reads the manifest alone, so it is quick at any size."""

from typing import Any

from lateshard.indexing.modes.registry import MODES
from lateshard.indexing.storage.counts import drift, live_documents, live_vectors
from lateshard.indexing.storage.manifest import Manifest


def summarize_settings(manifest: Manifest) -> dict[str, Any]:
    """The part that says nothing of any document."""
    settings = manifest.settings
    return {
        "modes": [name for name, mode in MODES.items() if mode.is_in(manifest)],
        "model": settings.model and settings.model.name,
        "model_revision": settings.model and settings.model.revision,
        "splade_model": settings.splade and settings.splade.name,
        **settings.model_dump(include={"bits", "pool", "chunk_tokens", "overlap", "language"}),
        "weights": manifest.weights,
    }


def summarize(manifest: Manifest) -> dict[str, Any]:
    settings, shards = manifest.settings, manifest.shards
    return {
        "version": manifest.version,
        "format": manifest.format,
        "documents": live_documents(manifest),
        "deleted_documents": sum(shard.deleted_documents for shard in shards),
        "chunks": sum(shard.chunks - shard.deleted_chunks for shard in shards),
        "vectors": live_vectors(manifest),
        "shards": len(shards),
        **summarize_settings(manifest),
        "formats": list(settings.source.formats or ["none"]),
        "fields": settings.source.field_types or None,
        "codebooks": len(manifest.codebooks),
        "centroids": sum(codebook.centroids for codebook in manifest.codebooks.values())
        + sum(shard.added_centroids for shard in shards),
        "drift": drift(manifest),
        "bytes": {
            **{name: mode.stored_bytes(manifest) for name, mode in MODES.items()},
            "text": sum(shard.size("text", "keys", "filters") for shard in shards),
            "total": sum(file.size for file in manifest.files()),
        },
    }
