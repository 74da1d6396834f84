"""Doing ahead of time what a first search or write would wait for."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from lateshard.api.index import Index
from lateshard.api.opening import Location, create
from lateshard.indexing.core import compiling
from lateshard.indexing.core.errors import InputError
from lateshard.indexing.core.settings import BuildOptions
from lateshard.indexing.modes.resolve import resolve_settings
from lateshard.indexing.search.snapshot import Snapshot
from lateshard.indexing.shards.catalog import Catalog
from lateshard.indexing.storage.log import Log
from lateshard.indexing.storage.store import Store
from lateshard.indexing.writing import committing

_DOCUMENTS, _VECTORS, _WIDTH = 4000, 12, 32
_TOKENS = 3000


def warm(index: Location | None = None, *, trust_remote_code: bool = False, **models: Any) -> list[str]:
    """Compile the kernels, and fetch and convert an index's models or those that `create` would take. Names them."""
    if index is not None and models:
        raise InputError("An index names its own models. Give the index, or the models.")
    if models.get("model", "") is None:
        models["model"] = "none"
    options = BuildOptions.of(**models, trust_remote_code=trust_remote_code)
    given = None if index is None else _snapshot(index)
    with compiling.expected(), tempfile.TemporaryDirectory(prefix="lateshard-") as folder:
        _use_every_mode(create(Path(folder, "own"), None))
        _snapshot(Path(folder, "own")).warm()
        settings = given.manifest.settings if given else resolve_settings(options, None)
        log = Log(Store(Path(folder, "encoded")))
        committing.create(log, lambda: settings)
        _use_models(Index(log, trust_remote_code=trust_remote_code))
        if given:
            given.warm()
    return [pin.name for pin in (settings.model, settings.splade) if pin]


def _snapshot(index: Location) -> Snapshot:
    return Snapshot(Catalog(Store(index), Log(Store(index)).head()))


def _use_every_mode(index: Index) -> None:
    """Enough documents and tokens that searches prune and route. One is deleted, and one has several chunks."""
    random = np.random.default_rng(0)
    tokens = random.integers(0, _TOKENS, (_DOCUMENTS, _VECTORS))
    vectors = random.normal(size=(_TOKENS, _WIDTH))[tokens] + 0.2 * random.normal(
        size=(*tokens.shape, _WIDTH)
    )
    index.upsert(
        {
            "id": at,
            "text": f"warm {at}",
            "at": at,
            "vectors": vectors[at],
            "token_ids": tokens[at],
            "sparse": {at % 9: 1},
        }
        for at in range(_DOCUMENTS)
    )
    index.upsert(
        [{"id": "long", "text": "Warm words. " * 300}, {"id": "new", "text": "new", "vectors": -vectors[0]}]
    )
    index.delete(["0"])
    asked = {"vectors": vectors[1], "token_ids": tokens[1], "sparse": {1: 1.0}, "mode": "hybrid"}
    for options in ({"explain": True}, {"exact": True}, {"filter": {"at": {"$lt": 99}}, "must": "warm"}):
        index.search("warm", 1, **asked | options)
    index.search(vectors=vectors[1])
    index.facets("at")
    index.compact()


def _use_models(index: Index) -> None:
    index.upsert({"id": at, "text": f"The warm-up has {at} words that matter."} for at in range(8))
    index.search("warm words", mode="hybrid", explain=True)
