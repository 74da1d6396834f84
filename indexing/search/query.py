"""From what a user gives to an encoded query, which any partition of the index can answer."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import compress
from typing import TYPE_CHECKING, Any

import numpy as np

from lateshard.indexing.core.errors import InputError
from lateshard.indexing.modes.maxsim.own import as_matrix, as_token_ids
from lateshard.indexing.search.options import MAX_QUERY_CHARACTERS, MODES, Mode, SearchOptions
from lateshard.indexing.storage.manifest import Manifest

if TYPE_CHECKING:
    from lateshard.indexing.models.loaded import Models

MAX_QUERY_VECTORS = 1024
_MISSING = {
    "maxsim": "This index has no MaxSim model. Rebuild it with --model, or pass your own `vectors`",
    "splade": "This index has no SPLADE model. Rebuild it with --splade, or pass your own `sparse` vector",
}
_NO_INPUT = "Nothing was given that {} can search with. Pass the query's text"


@dataclass(slots=True)
class Query:
    mode: str
    modes: tuple[Mode, ...]
    """The one mode, or those that hybrid search fuses."""
    text: str | None = None
    vectors: np.ndarray | None = None
    sparse: tuple[Any, Any] | None = None
    """Terms and weights."""
    token_ids: np.ndarray | None = None
    """One for each of the `vectors`, if they are known."""


def check_text(text: object) -> None:
    if not isinstance(text, str):
        raise InputError(f"A query is a string, not a {type(text).__name__}. Pass a matrix as `vectors=`.")
    if len(text) > MAX_QUERY_CHARACTERS:
        raise InputError(f"The query is over the limit of {MAX_QUERY_CHARACTERS:,} characters. Shorten it.")
    if not text or text.isspace():
        raise InputError("The query is empty. Give some words to search for.")


def listed(values: Iterable[Any], what: str) -> list[Any]:
    if isinstance(values, str) or not isinstance(values, Iterable):
        raise InputError(f"Give a list of {what}, even if there is only one.")
    return list(values)


def plan_query(
    manifest: Manifest,
    options: SearchOptions,
    text: str | None,
    vectors: Any = None,
    sparse: Mapping[int, float] | None = None,
    token_ids: Any = None,
) -> Query:
    """Check the input and choose the modes. `encode` then fills in what the models must supply."""
    settings, matrix, weights = manifest.settings, None, None
    if text is not None:
        check_text(text)
    if vectors is not None:
        matrix = as_matrix(vectors, "The query")
        if len(matrix) > MAX_QUERY_VECTORS:
            raise InputError(f"The query has over {MAX_QUERY_VECTORS:,} vectors, which is the limit.")
        _require(settings.model or manifest.codebooks or not manifest.shards, "token vectors")
    if token_ids is not None:
        token_ids = as_token_ids(token_ids, 0 if matrix is None else len(matrix), "The query")
    if sparse is not None:
        if not isinstance(sparse, Mapping):
            raise InputError("`sparse` maps term ids to weights, as in {17: 1.2}.")
        _require(settings.splade or settings.sparse_step or not manifest.shards, "sparse vectors")
        weights = [*sparse], [*sparse.values()]
    mode, modes = _choose_modes(
        options.mode,
        options.fusion,
        None if options.weights is None else tuple(options.weights.items()),
        (matrix is not None, weights is not None, False),
        None if text is None else (settings.model is not None, settings.splade is not None, True),
    )
    return Query(mode, modes, text, matrix, weights, token_ids)


@lru_cache(maxsize=256)
def _choose_modes(
    asked: str | None,
    fusion: str,
    weights: tuple[tuple[Mode, float], ...] | None,
    given: tuple[bool, ...],
    encodable: tuple[bool, ...] | None,
) -> tuple[str, tuple[Mode, ...]]:
    """The last two have a bool for each of `MODES`. With no text, nothing is `encodable`."""
    own = list(compress(MODES, given))
    usable = [mode for mode in MODES if mode in own or mode in compress(MODES, encodable or ())]
    if not usable:
        raise InputError("There is nothing to search for. Give a query, `vectors` or `sparse`.")
    chosen = asked or ("hybrid" if len(own) > 1 else (own or usable)[0])
    if chosen == "hybrid":
        wanted = [mode for mode in MODES if dict(weights or ()).get(mode, mode in usable)]
        if not wanted:
            raise InputError("Every hybrid weight is zero. Give at least one mode a weight above zero.")
    elif weights is not None or fusion != "weighted":
        raise InputError(
            "Weights and fusion apply to hybrid search. Choose the mode hybrid, or leave them out."
        )
    else:
        wanted = [mode for mode in MODES if mode == chosen]
    for mode in wanted:
        if mode not in usable:
            cause = _MISSING[mode] if encodable else _NO_INPUT.format(mode)
            raise InputError(f"{cause}, or choose another mode: {', '.join(usable)}.")
    return chosen, tuple(wanted)


def _require(present: object, what: str) -> None:
    if not present:
        raise InputError(f"This index holds no {what}. Upsert documents with them, or search by text.")


def encode(queries: Sequence[Query], models: "Models") -> None:
    """Fill in the queries' vectors, a batch for each model."""
    dense = [query for query in queries if "maxsim" in query.modes and query.vectors is None]
    if dense and models.maxsim:
        for query, vectors in zip(dense, models.maxsim.encode_queries(_texts(dense)), strict=True):
            query.vectors, query.token_ids = vectors, models.maxsim.query_token_ids(query.text or "")
    sparse = [query for query in queries if "splade" in query.modes and query.sparse is None]
    if sparse and models.splade:
        for query, weights in zip(sparse, models.splade.encode_queries(_texts(sparse)), strict=True):
            query.sparse = weights


def _texts(queries: Sequence[Query]) -> list[str]:
    return [query.text or "" for query in queries]
