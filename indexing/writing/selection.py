"""Which documents a write is about: those with some ids, or those that pass a filter."""

from collections.abc import Callable
from typing import Any

import numpy as np

from lateshard.indexing.core.errors import InputError
from lateshard.indexing.filters.syntax import Filter, Restriction, is_empty, parse_filter, within
from lateshard.indexing.search.snapshot import Snapshot
from lateshard.indexing.shards.catalog import ABSENT, Catalog
from lateshard.indexing.sources.fields import as_ids

Chooser = Callable[[Catalog], np.ndarray]
"""Gives their numbers in a version. It is asked again for each head, so a filter holds at the commit."""


def ids_or_filter(ids: Any, filter: Any) -> list[str] | Filter:
    if (ids is None) == (filter is None):
        raise InputError("Give either ids or a filter.")
    if ids is not None:
        return as_ids(ids)
    if is_empty(parsed := parse_filter(filter)):
        raise InputError('The filter is empty. If every document is meant, give {"id": {"$exists": true}}.')
    return parsed


def chooser(ids: Any, filter: Any, restriction: Restriction | None = None) -> Chooser:
    """An id outside the restriction is as one that the index lacks."""
    wanted = ids_or_filter(ids, filter)

    def choose(catalog: Catalog) -> np.ndarray:
        if isinstance(wanted, list):
            return np.setdiff1d(Snapshot(catalog).locate(wanted, restriction), ABSENT)
        return np.flatnonzero(Snapshot(catalog).passing(within(restriction, wanted)))

    return choose
