"""What an index is built with, and what a user may ask of a build."""

import os
from typing import Any, Literal

from pydantic import Field, field_validator

from lateshard.indexing.core.values import Value

DEFAULT_MODEL = "colbert-ir/colbertv2.0"
DEFAULT_SPLADE_MODEL = "opensearch-project/opensearch-neural-sparse-encoding-doc-v3-distill"

Bits = Literal[1, 2, 4]


class ModelPin(Value):
    """One exact model. Vectors made under different pins never mix."""

    name: str
    revision: str
    """The hub's commit, or a hash of a local folder's files."""
    config: dict[str, Any] = Field(default_factory=dict)
    """The model's own settings that shape its vectors: markers, lengths, masks and pooling."""


class SourceOptions(Value):
    """How to read source files. A field left as None is found by its name."""

    id_field: str | None = None
    text_field: str | tuple[str, ...] | None = None
    """Several are joined, in order."""
    title_field: str | None = None
    encoding: str | None = None
    skip_bad_rows: bool = False


class IndexSettings(Value):
    """Stored in every manifest. Changing any of these but `source` takes a rebuild."""

    model: ModelPin | None
    splade: ModelPin | None = None
    bits: Bits = 2
    pool: int = 1
    """A chunk keeps about one in this many of its token vectors."""
    chunk_tokens: int
    """The most tokens in a chunk's model input, markers and title included."""
    overlap: int
    language: str = "english"
    sparse_step: float | None = None
    """The weight of one SPLADE quantisation level; None until the index has sparse vectors."""
    source: SourceOptions = SourceOptions()

    def encodes_like(self, other: "IndexSettings") -> bool:
        """Whether shards written under one of the two may join an index that has the other."""
        steps = {self.sparse_step, other.sparse_step} - {None}
        return len(steps) <= 1 and self.but(source=other.source, sparse_step=other.sparse_step) == other


class BuildOptions(Value):
    """Changes to an index's settings. None keeps the index's own value, or else the default."""

    model: str | None = None
    """A hub name or a folder, optionally as `name@revision`; "none" leaves MaxSim out."""
    splade: bool | None = None
    splade_model: str | None = None
    bits: Bits | None = None
    pool: int | None = Field(default=None, ge=1, le=8)
    chunk_tokens: int | None = Field(default=None, ge=8)
    overlap: int | None = Field(default=None, ge=0)
    language: str | None = None
    id_field: str | None = None
    text_field: str | tuple[str, ...] | None = None
    title_field: str | None = None
    encoding: str | None = None
    skip_bad_rows: bool = False
    trust_remote_code: bool = False
    """Applies to this run alone: it is never stored, so an index cannot turn it on."""

    @field_validator("model", "splade_model", mode="before")
    @classmethod
    def _path_as_text(cls, name: Any) -> Any:
        return os.fspath(name) if isinstance(name, os.PathLike) else name

    @field_validator("text_field")
    @classmethod
    def _one_spelling(cls, names: str | tuple[str, ...] | None) -> str | tuple[str, ...] | None:
        return (names[0] if len(names) == 1 else names or None) if isinstance(names, tuple) else names
