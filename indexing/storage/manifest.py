"""What one version of an index holds. Values only: reading and writing them is the log's job."""

from collections.abc import Iterable

from pydantic import Field

from lateshard.indexing.settings import IndexSettings
from lateshard.indexing.values import Value

FORMAT = 1


class FileRef(Value):
    """An immutable file, by its key within the index."""

    key: str
    size: int
    checksum: str


class CodebookRef(Value):
    """A codebook. Extending it appends centroids in a new file, so older shards' codes stay valid."""

    file: FileRef
    centroids: int
    trained_on: int
    """How many vectors it was sized for."""
    distortion: float
    """The mean squared distance from a centroid in the write that trained it. Drift is measured against this."""


class ShardRef(Value):
    """A shard's files and counts. Only the `deleted` fields ever change."""

    name: str
    files: dict[str, FileRef]
    """By part: keys, text, filters, bm25, and maxsim and splade where it has them."""
    documents: int
    chunks: int
    key_range: tuple[int, int] = (0, 2**64 - 1)
    """The lowest and highest key of its ids. A build's shards hardly overlap, so a lookup opens few of them."""
    vectors: int = 0
    codebook: str | None = None
    distortion: float = 0.0
    norms: tuple[float, float] | None = None
    """Of a user's own vectors: the usual length, and the greatest."""
    built: bool = False
    """Whether a full build wrote it. Those are cut for workers and partitions, so only `compact` merges them."""
    deleted: FileRef | None = None
    """A bitmap over the documents."""
    deleted_documents: int = 0
    deleted_chunks: int = 0
    deleted_vectors: int = 0


def joint_norms(shards: Iterable[ShardRef]) -> tuple[float, float] | None:
    norms = [shard.norms for shard in shards if shard.norms]
    return (min(usual for usual, _ in norms), max(greatest for _, greatest in norms)) if norms else None


class Manifest(Value):
    version: int = 0
    """Set by the commit; the first version is 1."""
    settings: IndexSettings
    shards: tuple[ShardRef, ...] = ()
    codebooks: dict[str, CodebookRef] = Field(default_factory=dict)
    """By name, oldest first."""
    source_read_at: float = 0.0
    """When the newest published build or sync began, so that an older one can tell it has been overtaken."""

    def files(self) -> list[FileRef]:
        """Every file that a reader of this version may need."""
        return [
            *(codebook.file for codebook in self.codebooks.values()),
            *(file for shard in self.shards for file in shard.files.values()),
            *(shard.deleted for shard in self.shards if shard.deleted),
        ]
