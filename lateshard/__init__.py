"""Late-interaction and learned-sparse search. docs/reference/python.md describes these names."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from lateshard.indexing.core import (
    forking,  # noqa: F401  A program may use torch, and fork, before any model is loaded.
    telemetry,
)

if TYPE_CHECKING:
    from lateshard.api.async_client import AsyncRemoteIndex, connect_async
    from lateshard.api.building import build, maintain, sync, upsert
    from lateshard.api.client import RemoteIndex, connect
    from lateshard.api.evaluating import evaluate, tune
    from lateshard.api.index import Index
    from lateshard.api.opening import create, open, rerank, restore
    from lateshard.api.warming import warm
    from lateshard.indexing.core.errors import (
        CheckError,
        ClusterError,
        ConflictError,
        DamagedError,
        ForbiddenError,
        InputError,
        LateshardError,
        ModelError,
        NotFoundError,
        StoreError,
    )
    from lateshard.indexing.search.hit import Hit, Hits
    from lateshard.indexing.sources.document import Document
    from lateshard.indexing.writing.report import Report
    from lateshard.serving.tokens import token

# Every other module is imported through this one, in drivers, workers and replicas alike.
telemetry.switch_off()

__all__ = [
    "AsyncRemoteIndex",
    "CheckError",
    "ClusterError",
    "ConflictError",
    "DamagedError",
    "Document",
    "ForbiddenError",
    "Hit",
    "Hits",
    "Index",
    "InputError",
    "LateshardError",
    "ModelError",
    "NotFoundError",
    "RemoteIndex",
    "Report",
    "StoreError",
    "build",
    "connect",
    "connect_async",
    "create",
    "evaluate",
    "maintain",
    "open",
    "rerank",
    "restore",
    "sync",
    "token",
    "tune",
    "upsert",
    "warm",
]

_HOMES = {
    "api.async_client": ["AsyncRemoteIndex", "connect_async"],
    "api.building": ["build", "maintain", "sync", "upsert"],
    "api.client": ["RemoteIndex", "connect"],
    "api.evaluating": ["evaluate", "tune"],
    "api.index": ["Index"],
    "api.opening": ["create", "open", "rerank", "restore"],
    "api.warming": ["warm"],
    "indexing.sources.document": ["Document"],
    "indexing.core.errors": [name for name in __all__ if name.endswith("Error")],
    "indexing.search.hit": ["Hit", "Hits"],
    "indexing.writing.report": ["Report"],
    "serving.tokens": ["token"],
}


def __getattr__(name: str) -> Any:
    """Each name loads when first used, so that `lateshard --help` waits for no heavy library."""
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"lateshard.{module}"), name)
    raise AttributeError(f"module 'lateshard' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
