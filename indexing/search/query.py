"""From what a user gives to an encoded query, which any partition of the index can answer."""

from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from lateshard.indexing.core.errors import InputError
from lateshard.indexing.modes.mode import Query
from lateshard.indexing.modes.registry import HYBRID, MODES
from lateshard.indexing.search.options import MAX_QUERY_CHARACTERS, SearchOptions
from lateshard.indexing.storage.manifest import Manifest

if TYPE_CHECKING:
    from lateshard.indexing.models.loaded import Models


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
    encoded, readers = {}, []
    if text is not None:
        check_text(text)
        settings = manifest.settings
        readers = [name for name, mode in MODES.items() if not mode.without_model or mode.model(settings)]
    if vectors is not None or sparse is not None or token_ids is not None:
        given = {"vectors": vectors, "sparse": sparse, "token_ids": token_ids}
        for name, mode in MODES.items():
            if own := mode.own_query(manifest, given):
                encoded[name] = own
    weights = None if options.weights is None else tuple(options.weights.items())
    chosen, modes = _choose_modes(options.mode, options.fusion, weights, tuple(encoded), tuple(readers))
    if chosen == HYBRID and manifest.weights:
        tuned = manifest.weights | (options.weights or {})
        # Tuning may have left out the only modes that this query can use.
        if weighed := tuple(mode for mode in modes if tuned.get(mode, 1)):
            return Query(chosen, weighed, text, encoded, tuned)
    return Query(chosen, modes, text, encoded, options.weights)


@lru_cache(maxsize=256)
def _choose_modes(
    asked: str | None,
    fusion: str,
    weights: tuple[tuple[str, float], ...] | None,
    own: tuple[str, ...],
    readers: tuple[str, ...],
) -> tuple[str, tuple[str, ...]]:
    """`own` are the modes that the user gave vectors for, and `readers` those that can take the query's text."""
    usable = [mode for mode in MODES if mode in own or mode in readers]
    if not usable:
        raise InputError("There is nothing to search for. Give a query, `vectors` or `sparse`.")
    chosen = asked or (HYBRID if len(own) > 1 else (own or usable)[0])
    if chosen == HYBRID:
        wanted = [mode for mode in MODES if dict(weights or ()).get(mode, mode in usable)]
        if not wanted:
            raise InputError("Every hybrid weight is zero. Give at least one mode a weight above zero.")
    elif weights is not None or fusion != "weighted":
        raise InputError(
            "Weights and fusion apply to hybrid search. Choose the mode hybrid, or leave them out."
        )
    else:
        wanted = [chosen]
    for mode in wanted:
        if mode not in usable:
            no_input = f"Nothing was given that {mode} can search with. Pass the query's text"
            cause = MODES[mode].without_model if readers else no_input
            raise InputError(f"{cause}, or choose another mode: {', '.join(usable)}.")
    return chosen, tuple(wanted)


def unencoded(query: Query) -> list[str]:
    """The modes whose models have yet to read the query."""
    return [name for name in query.modes if MODES[name].without_model and name not in query.encoded]


def encode(queries: Sequence[Query], models: "Models") -> None:
    """Fill in what the models must supply, a batch for each."""
    waiting: dict[str, list[Query]] = {}
    for query in queries:
        for name in unencoded(query):
            waiting.setdefault(name, []).append(query)
    for name, batch in waiting.items():
        results = MODES[name].encode_queries([query.text or "" for query in batch], models)
        for query, encoded in zip(batch, results, strict=True):
            query.encoded[name] = encoded
