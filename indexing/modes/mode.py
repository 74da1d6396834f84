"""The interface of a way of searching. Shards, snapshots, search and explanations loop over its implementations.

To add a mode, implement `Mode` and list it in `registry.MODES`. Commands that only need a mode's name import it too,
so it leaves NumPy and its kernels for its methods to import.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, Protocol, Self, TypeVar

if TYPE_CHECKING:
    import numpy as np

    from lateshard.indexing.chunking.chunker import Passage
    from lateshard.indexing.core.ragged import Arrays
    from lateshard.indexing.core.settings import IndexSettings, ModelPin
    from lateshard.indexing.models.loaded import Models
    from lateshard.indexing.modes.encoding import Chunks, Encoding
    from lateshard.indexing.modes.explanation import Explanation
    from lateshard.indexing.modes.maxsim.codebook import Codebook
    from lateshard.indexing.modes.scorer import Scorer, Selection
    from lateshard.indexing.storage.manifest import FileRef, Manifest, ShardRef

T = TypeVar("T")
Opened = TypeVar("Opened")
"""What a mode keeps of one version between queries. It never changes, so threads may share it."""


class ChunkRows(Protocol):
    """What a mode holds for some chunks, a row for each, as `Ragged` does. Merging shards is `take` and `concat`."""

    def __len__(self) -> int: ...

    def take(self, rows: np.ndarray, /) -> Self: ...

    def among(self, present: np.ndarray, /) -> Self:
        """With an empty row wherever `present` is false."""

    @staticmethod
    def concat(parts: Sequence[Any], /) -> Any: ...


class ShardFiles(Protocol):
    ref: ShardRef
    bits: int

    def part(self, name: str) -> Arrays: ...

    def codebook(self) -> Codebook: ...

    def derived(self, name: str, make: Callable[[], T]) -> T:
        """Made once, for every version that holds the shard."""


class VersionFiles(Protocol):
    """Chunks are numbered across a version: shard after shard, from each one's entry in `chunk_base`."""

    manifest: Manifest
    chunk_base: np.ndarray

    @property
    def shards(self) -> Sequence[ShardFiles]: ...

    def parts(self, name: str, numbers: Sequence[int] | None = None) -> list[Arrays | None]: ...

    def codebook(self, name: str) -> Codebook: ...

    def arrays(self, file: FileRef) -> Arrays: ...

    def derived(self, shard: ShardRef, name: str, made_from: Hashable, make: Callable[[], T]) -> T: ...


class Stored(NamedTuple):
    parts: dict[str, Arrays]
    facts: Mapping[str, Any] = {}
    """Fields of the shard's `ShardRef`."""
    vector_offsets: np.ndarray | None = None
    """Where each chunk's token vectors start, if the mode has any."""


class DocumentSizes(NamedTuple):
    """For each document of a shard: the bytes of its title and text, and its numbers of chunks and vectors."""

    title: np.ndarray
    text: np.ndarray
    chunks: np.ndarray
    vectors: np.ndarray


@dataclass(slots=True)
class Query:
    mode: str
    modes: tuple[str, ...]
    """The one mode, or those that hybrid search fuses."""
    text: str | None
    encoded: dict[str, Any]
    """For each mode that needs a model: the user's own vectors, or once the model has run, its."""
    weights: Mapping[str, float] | None = None
    """In hybrid search, those that take the place of the modes' own."""


class Explaining(NamedTuple):
    query: Query
    scorer: Any
    models: Models
    heat_map: bool


class Mode(ABC, Generic[Opened]):
    name: str
    """Also that of its part of a shard."""
    weight: float
    """Its default say in hybrid search."""
    merge_bytes: int
    """How large a merge may make its part. Building one takes several times that in memory."""
    without_model: str | None = None
    """For a mode that needs a model, what to tell a user whose index lacks one."""
    prunes = True
    """Whether its default search may differ from an exact one."""
    has_statistics = False
    """Whether a chunk's score depends on the other chunks."""

    def model(self, settings: IndexSettings) -> ModelPin | None:
        """Where there is one, a chunk that has not changed keeps its row."""
        return None

    def is_in(self, manifest: Manifest) -> bool:
        return True

    def stored_bytes(self, manifest: Manifest) -> int:
        lists = sum(file.size for file in manifest.list_files(self.name))
        return lists + sum(shard.size(self.name) for shard in manifest.shards)

    @abstractmethod
    def encode(self, chunks: Chunks, encoding: Encoding) -> ChunkRows | None:
        """None if the chunks have nothing for this mode."""

    @abstractmethod
    def store(self, rows: Any, codebook: str | None, bits: int) -> Stored: ...

    @abstractmethod
    def load(self, shard: ShardFiles, chunks: np.ndarray) -> ChunkRows:
        """Some rows exactly as they were stored, from a shard that has this mode's part."""

    def shares(self, sizes: DocumentSizes) -> np.ndarray:
        """In proportion to what each document takes of the mode's part, so that a merge can keep within bounds."""
        return sizes.chunks

    def plan_lists(self, manifest: Manifest, is_asked: bool) -> list[list[ShardRef]]:
        """The shards of each file of inverted lists that should be written. Unasked, upkeep must stay brief."""
        return []

    def lists(self, refs: Sequence[ShardRef], shards: Iterable[ShardFiles]) -> tuple[Arrays, int]:
        """Such a file's arrays, and its `ListsRef.total`."""
        raise NotImplementedError

    def listed(self, shard: ShardRef) -> int:
        """What a shard adds to that total."""
        return shard.chunks

    def own_query(self, manifest: Manifest, given: Mapping[str, Any]) -> Any:
        """What a search's `vectors`, `token_ids` and `sparse` hold for this mode, checked, or None."""
        return None

    def encode_queries(self, texts: Sequence[str], models: Models) -> Sequence[Any]:
        """For `Query.encoded`. Only a mode that has a model is asked."""
        raise NotImplementedError

    @abstractmethod
    def open(self, version: VersionFiles, live: np.ndarray | None) -> Opened:
        """`live` has a bool for each chunk, or is None where nothing is deleted."""

    def warm(self, opened: Opened) -> None:
        """Load the kernels that a first query would wait for."""

    def censuses(self, opened: Opened, known: Set[Hashable]) -> dict[Hashable, Any]:
        """For a mode whose scores depend on the whole index: what each piece of a partition adds to that.

        A key stands for the same census in every version. One that is `known` has None.
        """
        return {}

    def statistics(self, censuses: Sequence[Any], settings: IndexSettings) -> Callable[[Query], Any]:
        """From all partitions' censuses, what a partition's `scorer` must be told for a query."""
        return lambda query: None

    def statistics_among(self, opened: Opened, query: Query, visible: Selection) -> Any:
        """The same for a caller who may see only some chunks, whose scores must tell nothing of the others."""
        return None

    def joined_statistics(self, parts: Sequence[Any]) -> Any:
        """From each partition's `statistics_among`."""
        return None

    @abstractmethod
    def scorer(self, opened: Opened, query: Query, statistics: Any) -> Scorer: ...

    @abstractmethod
    def explain(
        self, opened: Opened, asked: Explaining, chunks: Sequence[tuple[int, Passage]]
    ) -> Iterator[Explanation]:
        """One for each chunk."""

    @abstractmethod
    def explanation_bytes(
        self, scorer: Any, chunks: np.ndarray, explain: bool, heat_map: bool
    ) -> np.ndarray | int:
        """About how much JSON explaining each chunk would give, without doing so."""
