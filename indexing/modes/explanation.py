"""Why a chunk scored as it did."""

from dataclasses import dataclass
from typing import Any, NamedTuple

CONTRIBUTION_BYTES = 170
CELL_BYTES = 6
"""About what a contribution, and a cell of a heat map, take in JSON."""

Place = tuple[str, str | None, int, int]
"""A token, whether it lies in the "text" or the "title", and where in the passage."""


@dataclass(slots=True)
class Contribution:
    """One query token's or term's part of a hit's score."""

    mode: str
    term: str
    score: float
    match: str | None = None
    """The token or word of the hit that it matched. None for a SPLADE term that the hit does not spell out."""
    field: str | None = None
    """Whether `start` and `end` count in the document's "text" or its "title". None where there is no span."""
    start: int | None = None
    end: int | None = None
    similarity: float | None = None
    """MaxSim only. It equals `score`, except in hybrid search."""
    expansion: bool = False
    """Whether the model added this to the query or to the hit: a mask token, or a SPLADE expansion term."""


@dataclass(slots=True)
class HeatMap:
    query_tokens: list[str]
    tokens: list[str]
    similarities: list[list[float]]
    """A row for each query token."""


class Explanation(NamedTuple):
    contributions: list[Contribution]
    """They add up to the chunk's score in one mode. Their spans in the text count from the chunk's start."""
    heat_map: HeatMap | None = None


def matching(place: Place) -> dict[str, Any]:
    """The fields of a `Contribution` that say what it matched."""
    token, field, start, end = place
    return {"match": token, "field": field, "start": start, "end": end} if field else {"match": token}
