"""Which documents a write is about: those with some ids, or those that pass a filter."""

from collections.abc import Callable
from typing import Any

import numpy as np

from lateshard.indexing.core.errors import InputError
from lateshard.indexing.shards.catalog import ABSENT, Catalog
from lateshard.indexing.sources.fields import as_ids

Chooser = Callable[[Catalog], np.ndarray]
"""Gives their numbers in a version. It is asked again for each head, so a filter holds at the commit."""


def chooser(ids: Any, filter: Any) -> Chooser:
    if (ids is None) == (filter is None):
        raise InputError("Give either ids or a filter.")
    if ids is not None:
        wanted = as_ids(ids)
        return lambda catalog: np.setdiff1d(catalog.locate(wanted), ABSENT)
    from lateshard.indexing.filters.syntax import Group, parse_filter
    from lateshard.indexing.search.snapshot import Snapshot

    if parse_filter(filter) == Group("$and", ()):
        raise InputError('The filter is empty. If every document is meant, give {"id": {"$exists": true}}.')
    return lambda catalog: np.flatnonzero(Snapshot(catalog).passing(filter))
