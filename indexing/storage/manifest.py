"""What one version of an index holds. Values only: reading and writing them is the log's job."""

from collections.abc import Mapping
from typing import Any

from pydantic import Field, field_serializer, model_validator

from lateshard.indexing.core.settings import IndexSettings
from lateshard.indexing.core.values import Value

FORMAT = 2
BUNDLE = "bundle"
SHARD_VECTORS = 1 << 22
SHARD_CHUNKS = 1 << 16
"""Writers and compaction keep a shard to about these sizes."""


class FileRef(Value):
    """An immutable file, by its key within the index."""

    key: str
    size: int
    checksum: str


class CodebookRef(Value):
    file: FileRef
    centroids: int
    trained_on: int
    """How many vectors it was sized for."""
    distortion: float
    """The mean squared distance from a centroid in the write that trained it. Drift is measured against this."""


class ListsRef(Value):
    """A shard's place in a file of inverted lists that spans several. The file lasts while any of them names it."""

    file: FileRef
    place: int
    total: int
    """The vectors, or for a sparse mode the chunks, of all the shards that the file was made from."""


class ShardRef(Value):
    """A shard's files and counts. Only `lists` and the `deleted` fields ever change."""

    name: str
    format: int = 1
    """That of its files. Format 1 did not state it here."""
    files: dict[str, FileRef]
    """By part: keys, text, filters, bm25, and maxsim, centroids and splade where it has them."""
    bundled: dict[str, int] = Field(default_factory=dict)
    """Where all parts are in one file, as a small shard's are: the bytes that each takes."""
    documents: int
    chunks: int
    key_range: tuple[int, int] = (0, 2**64 - 1)
    """The lowest and highest key of its ids. A build's shards hardly overlap, so a lookup opens few of them."""
    vectors: int = 0
    codebook: str | None = None
    distortion: float = 0.0
    added_centroids: int = 0
    lists: dict[str, ListsRef] = Field(default_factory=dict)
    """By mode. A reader needs none: they only make searches quicker."""
    norms: tuple[float, float] | None = None
    """Only in format 1, of a user's own vectors: the usual length, and the greatest."""
    built: bool = False
    """Whether a full build wrote it. Those are cut for workers and partitions, so only `compact` merges them."""
    deleted: FileRef | None = None
    """A bitmap over the documents."""
    deleted_documents: int = 0
    deleted_chunks: int = 0
    deleted_vectors: int = 0

    def size(self, *parts: str) -> int:
        """The bytes of some parts, or of all of them."""
        sizes = self.bundled or {part: file.size for part, file in self.files.items()}
        return sum(sizes.get(part, 0) for part in parts or sizes)

    @field_serializer("files")
    def _name_a_bundle_once(self, files: dict[str, FileRef]) -> dict[str, FileRef]:
        return {BUNDLE: files["keys"]} if self.bundled else files

    @model_validator(mode="before")
    @classmethod
    def _name_a_bundle_for_each_part(cls, fields: Any) -> Any:
        if isinstance(fields, dict) and (bundle := fields.get("files", {}).get(BUNDLE)):
            return fields | {
                "files": dict.fromkeys(fields.get("bundled", ()), FileRef.model_validate(bundle))
            }
        return fields


class Manifest(Value):
    version: int = 0
    """Set by the commit; the first version is 1."""
    format: int = 1
    """Also set by the commit. Format 1 did not state it here."""
    settings: IndexSettings
    shards: tuple[ShardRef, ...] = ()
    codebooks: dict[str, CodebookRef] = Field(default_factory=dict)
    """By name, oldest first."""
    source_read_at: float = 0.0
    """When the newest published build or sync began, so that an older one can tell it has been overtaken."""
    side_files: tuple[str, ...] | None = None
    """The files of that reading whose names could make them seem no documents, such as a README or `queries`.
    None if they were not noted, as in format 1."""
    extractions: FileRef | None = None
    """The files of that reading whose text was extracted, with their hashes."""
    former_fields: FileRef | None = None
    """The metadata fields of shards that have gone, which filters may still name."""
    rolled_back: FileRef | None = None
    """What rollbacks have undone since the source was last read. A scheduled run does not publish it again."""
    weights: dict[str, float] | None = None
    """Those that tuning has fitted for hybrid search, by mode. They last as long as the models."""

    def files(self) -> list[FileRef]:
        """Every file that a reader of this version may need."""
        return [
            *(codebook.file for codebook in self.codebooks.values()),
            *(
                file
                for shard in self.shards
                for file in {each.key: each for each in shard.files.values()}.values()
            ),
            *(shard.deleted for shard in self.shards if shard.deleted),
            *self.list_files(),
            *filter(None, (self.extractions, self.former_fields, self.rolled_back)),
        ]

    def list_files(self, *modes: str) -> list[FileRef]:
        """Those of some modes, or of all."""
        places = (place for shard in self.shards for place in shard.lists.items())
        return [
            *{lists.file.key: lists.file for mode, lists in places if not modes or mode in modes}.values()
        ]

    def with_files(self, copies: Mapping[FileRef, FileRef]) -> "Manifest":
        """The same contents, with some files replaced by their copies, wherever they are named."""

        def replaced(value: Any) -> Any:
            if isinstance(value, FileRef):
                return copies.get(value, value)
            if isinstance(value, Manifest | ShardRef | CodebookRef | ListsRef):
                return value.but(**replaced(dict(value)))
            if isinstance(value, dict):
                return {name: replaced(each) for name, each in value.items()}
            return tuple(map(replaced, value)) if isinstance(value, tuple) else value

        return replaced(self)
