"""What an index is built with, and what a user may ask of a build.

A field's description is also the help of its flag.
"""

import os
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeInt, field_validator

from lateshard.indexing.core.values import Value

DEFAULT_MODEL = "colbert-ir/colbertv2.0"
DEFAULT_SPLADE_MODEL = "opensearch-project/opensearch-neural-sparse-encoding-doc-v3-distill"

Bits = Literal[1, 2, 4]
Overlap = Literal["auto"] | NonNegativeInt
OPTIONAL_FORMATS = ("html", "pdf", "docx", "pptx", "xlsx", "code")
"""An index notes which of these it reads, so that no release publishes files which an earlier one left out."""
FIELD_TYPES = ("text", "number", "date", "boolean")
TrustRemoteCode = Annotated[bool, Field(description="Let a model run the code that it ships.")]
"""Applies to one run alone: it is never stored, so an index cannot turn it on."""


class ModelPin(Value):
    """One exact model. Vectors made under different pins never mix."""

    name: str
    revision: str
    """The hub's commit, or a hash of a local folder's files."""
    config: dict[str, Any] = Field(default_factory=dict)
    """The model's own settings that shape its vectors: markers, lengths, masks and pooling."""


class SourceOptions(Value):
    """How to read source files. A field left as None is found by its name."""

    id_field: str | None = Field(
        default=None, description="The field that holds ids. By default, found by name."
    )
    text_field: str | tuple[str, ...] | None = Field(
        default=None, description="A field that holds text. By default, found by name."
    )
    """Several are joined, in order."""
    title_field: str | None = Field(
        default=None, description="The field that holds titles. By default, found by name."
    )
    encoding: str | None = Field(
        default=None, description="The sources' encoding, if not UTF-8, such as shift_jis."
    )
    skip_bad_rows: bool = Field(default=False, description="List broken rows and go on. Removes nothing.")
    row_ids: bool | None = Field(
        default=None, description="Give rows with no id their file's name and their number."
    )
    field: tuple[str, ...] | None = Field(
        default=None, description="NAME=TYPE gives a metadata field a type: text, number, date or boolean."
    )
    formats: tuple[str, ...] | None = Field(
        default=None,
        description=f"What to read in folders besides text and data: {', '.join(OPTIONAL_FORMATS)}, all or none. "
        "A new index reads all.",
    )

    @field_validator("field", mode="before")
    @classmethod
    def _declarations(cls, given: Any) -> tuple[str, ...] | None:
        listed = (
            [f"{name}={kind}" for name, kind in given.items()]
            if isinstance(given, Mapping)
            else _listed(given)
        )
        types: dict[str, str] = {}
        for each in listed:
            name, _, kind = (part.strip() for part in each.rpartition("="))
            if not name or kind.lower() not in FIELD_TYPES:
                raise ValueError(
                    f"write {each!r} as NAME=TYPE, where the type is one of {', '.join(FIELD_TYPES)}"
                )
            if types.setdefault(name, kind.lower()) != kind.lower():
                raise ValueError(f"{name!r} is given two types")
        return tuple(f"{name}={kind}" for name, kind in types.items()) or None

    @field_validator("formats", mode="before")
    @classmethod
    def _known_formats(cls, given: Any) -> tuple[str, ...] | None:
        names = {name.strip(". ").lower() for each in _listed(given) for name in each.split(",")}
        if unknown := names - {*OPTIONAL_FORMATS, "all", "none"}:
            raise ValueError(f"{min(unknown)!r} is not one of {', '.join(OPTIONAL_FORMATS)}, all or none")
        chosen = tuple(name for name in OPTIONAL_FORMATS if names & {name, "all"})
        return (chosen or ("none",)) if names else None

    @property
    def field_types(self) -> dict[str, str]:
        return {name: kind for name, _, kind in (each.rpartition("=") for each in self.field or ())}

    def changed_by(self, asked: "SourceOptions", *only: str) -> "SourceOptions":
        """With the options that are set in `asked`, or `only` some. Declared fields add to those there are."""
        named = asked.model_dump(include=set(only or SourceOptions.model_fields), exclude_none=True)
        if "field" in named:
            named["field"] = self._declarations(self.field_types | asked.field_types)
        return self.but(**named)


def _listed(given: Any) -> list[str]:
    return (
        [*map(str, given)] if isinstance(given, list | tuple | set) else [] if given is None else [str(given)]
    )


class IndexSettings(Value):
    """Stored in every manifest. Changing any of these but `source` takes a rebuild."""

    model: ModelPin | None
    splade: ModelPin | None = None
    bits: Bits = 2
    pool: int = 1
    """A chunk keeps about one in this many of its token vectors."""
    chunk_tokens: int
    """The most tokens in a chunk's model input, markers and title included."""
    overlap: Overlap = "auto"
    language: str = "english"
    sparse_step: float | None = None
    """The weight of one SPLADE quantisation level; None until the index has sparse vectors."""
    source: SourceOptions = SourceOptions(formats=OPTIONAL_FORMATS)
    """Format 1 states it in full, with no `formats`."""

    def scores_like(self, other: "IndexSettings") -> bool:
        """Whether hybrid weights that were fitted under one of the two suit the other."""
        return (self.model, self.splade, self.language) == (other.model, other.splade, other.language)

    def encodes_like(self, other: "IndexSettings") -> bool:
        """Whether shards written under one of the two may join an index that has the other."""
        steps = {self.sparse_step, other.sparse_step} - {None}
        return len(steps) <= 1 and self.but(source=other.source, sparse_step=other.sparse_step) == other


def _change(setting: str, description: str, **limits: Any) -> Any:
    """A field that changes one of `IndexSettings`, whose default it shows."""
    default = IndexSettings.model_fields[setting].default
    return Field(default=None, description=f"{description}  [default: {default}]", **limits)


class BuildOptions(SourceOptions):
    """Changes to an index's settings. None keeps the index's own value, or else the default."""

    model: str | None = Field(
        default=None,
        description=f"The MaxSim model: a hub name, a folder, or none.  [default: {DEFAULT_MODEL}]",
    )
    """A hub name may be given as `name@revision`."""
    splade: bool | None = Field(default=None, description="Also encode with SPLADE.")
    splade_model: str | None = Field(default=None, description="The SPLADE model. Implies --splade.")
    bits: Bits | None = _change("bits", "Bits a dimension: 1, 2 or 4.")
    pool: int | None = _change("pool", "Merge similar token vectors, to keep one in so many.", ge=1, le=8)
    chunk_tokens: int | None = Field(
        default=None, ge=8, description="Tokens a chunk. By default, the model's own length."
    )
    overlap: Overlap | None = _change(
        "overlap", "Tokens that neighbouring chunks share. auto repeats a sentence where a paragraph is cut."
    )
    language: str | None = _change("language", "For BM25's stemming.")
    trust_remote_code: TrustRemoteCode = False

    @field_validator("model", "splade_model", mode="before")
    @classmethod
    def _path_as_text(cls, name: Any) -> Any:
        return os.fspath(name) if isinstance(name, os.PathLike) else name

    @field_validator("text_field")
    @classmethod
    def _one_spelling(cls, names: str | tuple[str, ...] | None) -> str | tuple[str, ...] | None:
        return (names[0] if len(names) == 1 else names or None) if isinstance(names, tuple) else names
