"""Entry points that run in this process, with no Ray or Prefect."""

import os
from collections.abc import Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from lateshard.api.index import Index
from lateshard.indexing.core.settings import DEFAULT_MODEL, BuildOptions
from lateshard.indexing.models.loaded import Models
from lateshard.indexing.modes.resolve import resolve_settings
from lateshard.indexing.search.hit import Hit
from lateshard.indexing.search.rerank import rerank_texts
from lateshard.indexing.storage.log import Log
from lateshard.indexing.storage.store import Store

if TYPE_CHECKING:
    from lateshard.indexing.upkeep.restore import RestoreReport

Location = str | os.PathLike[str]


def open(index: Location, *, version: int | None = None, trust_remote_code: bool = False) -> Index:
    """Open an index at a path or URL, at its newest version or a retained one."""
    return Index(Log(Store(index)), version, trust_remote_code)


def create(index: Location, model: Location | None = DEFAULT_MODEL, **settings: Any) -> Index:
    """Make an empty index to `upsert` into. With `model=None`, documents may bring their own vectors.

    The other settings are those of `build`.
    """
    from lateshard.indexing.writing import committing

    options, log = BuildOptions.of(model=model or "none", **settings), Log(Store(index))
    committing.create(log, lambda: resolve_settings(options, None))
    return Index(log, trust_remote_code=options.trust_remote_code)


def restore(index: Location, backup: Location, *, damaged_only: bool = False) -> "RestoreReport":
    """Repair an index from a backup, and unless `damaged_only` publish the backup's contents as a new version."""
    from lateshard.indexing.upkeep import restore

    return restore.restore(Log(Store(index)), Store(backup), damaged_only)


def rerank(
    query: str,
    texts: Sequence[str],
    k: int | None = None,
    *,
    model: Location = DEFAULT_MODEL,
    trust_remote_code: bool = False,
) -> list[Hit]:
    """Order texts for a query by MaxSim, with no index. A hit's `id` is its text's position, as a string."""
    return rerank_texts(_models(os.fspath(model), trust_remote_code), query, texts, k)


@lru_cache(maxsize=2)
def _models(name: str, trust_remote_code: bool) -> Models:
    settings = resolve_settings(BuildOptions(model=name, trust_remote_code=trust_remote_code), None)
    return Models(settings, trust_remote_code=trust_remote_code)
