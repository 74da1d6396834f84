"""What a search gives back."""

from dataclasses import asdict, dataclass, field
from typing import Any

from lateshard.indexing.modes.explanation import Contribution, HeatMap


def normalized(score: float, ceiling: float) -> float:
    return all_normalized([score], ceiling)[0]


def all_normalized(scores: list[float], ceiling: float) -> list[float]:
    return [0.0 if score < 0.0 else 1.0 if score > ceiling else score / ceiling for score in scores]


@dataclass(slots=True)
class Hit:
    """A document and its best chunk: `document_text[start:end] == text`."""

    id: str
    text: str
    start: int
    end: int
    title: str
    metadata: dict[str, Any]
    score: float
    normalized_score: float
    """From 0 to 1, whatever the other hits are."""
    location: dict[str, Any] = field(default_factory=dict)
    """What the document's format knows of where the chunk starts: `section`, `page`, `line` and `anchor`."""
    explanation: list[Contribution] | None = None
    """These add up to `score`."""
    heat_map: HeatMap | None = None
    context: str | None = None
    """The text with that of the neighbouring chunks, if it was asked for."""

    def add_explanation(self, parts: list[Contribution], share: float | None) -> None:
        """Takes one mode's parts of the chunk's score. In hybrid search they are scaled to the mode's `share`."""
        whole = sum(part.score for part in parts)
        for part in parts:
            if share is not None and whole:
                part.score *= share / whole
            if part.field == "title" and (part.end or 0) > len(self.title):
                part.field = part.start = part.end = None  # It is in a heading above the chunk.
            if part.field == "text" and part.start is not None and part.end is not None:
                part.start, part.end = part.start + self.start, part.end + self.start
        self.explanation = [*(self.explanation or ()), *parts]

    @property
    def place(self) -> str:
        """The location in words, such as `Backups › Restoring · page 3`."""
        location = self.location
        numbers = [f"{name} {location[name]}" for name in ("page", "line") if name in location]
        anchor = f"#{location['anchor']}" if "anchor" in location else ""
        return " · ".join(filter(None, [" › ".join(location.get("section", ())), *numbers, anchor]))

    def to_json(self) -> dict[str, Any]:
        value = {name: getattr(self, name) for name in (*_ALWAYS, "location")}
        if self.context is not None:
            value["context"] = self.context
        if self.explanation is not None:
            value["explanation"] = [asdict(part) for part in self.explanation]
        if self.heat_map is not None:
            value["heat_map"] = {name: getattr(self.heat_map, name) for name in HeatMap.__slots__}
        return value

    @staticmethod
    def from_json(value: dict[str, Any]) -> "Hit":
        parts, heat_map = value.get("explanation"), value.get("heat_map")
        return Hit(
            **{name: value[name] for name in _ALWAYS},
            context=value.get("context"),
            location=value.get("location", {}),
            explanation=None if parts is None else [Contribution(**part) for part in parts],
            heat_map=heat_map and HeatMap(**heat_map),
        )


_ALWAYS = ("id", "score", "normalized_score", "text", "start", "end", "title", "metadata")


class Hits(list[Hit]):
    """A list that also says which version answered, and in which mode."""

    __slots__ = ("mode", "version")

    def __init__(self, hits: list[Hit], version: int, mode: str) -> None:
        self[:] = hits
        self.version = version
        self.mode = mode

    def to_json(self) -> dict[str, Any]:
        return {"version": self.version, "mode": self.mode, "hits": [hit.to_json() for hit in self]}
