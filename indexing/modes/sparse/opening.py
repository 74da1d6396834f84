"""Where one mode's postings of a version lie: in files that span shards, or else in the shards' own."""

from collections.abc import Callable, Hashable
from functools import partial
from typing import TypeVar

from lateshard.indexing.core.ragged import Arrays
from lateshard.indexing.modes.mode import VersionFiles
from lateshard.indexing.modes.sparse.listing import runs_of

T = TypeVar("T")


class PostingFiles:
    def __init__(self, version: VersionFiles, mode: str) -> None:
        self._version = version
        self._mode = mode
        self._runs = [*runs_of(version.manifest, mode)]
        self.chunk_base = version.chunk_base[[*(run.start for run in self._runs), -1]]
        alone = iter(version.parts(mode, [run.start for run in self._runs if len(run) == 1]))
        self.arrays = [next(alone) if len(run) == 1 else self._shared(run) for run in self._runs]

    def _shared(self, run: range) -> Arrays:
        first = self._version.manifest.shards[run.start]
        file = first.lists[self._mode].file
        return self._version.derived(first, f"{self._mode} lists", file, partial(self._version.arrays, file))

    def _find(self, chunk: int) -> tuple[range, int]:
        number = int(self.chunk_base.searchsorted(chunk, "right")) - 1
        return self._runs[number], chunk - int(self.chunk_base[number])

    def state(self, chunk: int) -> Hashable:
        """It is the same in two versions only if the window that starts at a chunk has the same live rows."""
        run, place = self._find(chunk)
        refs = self._version.manifest.shards[run.start : run.stop]
        return place, *((ref.name, ref.deleted and ref.deleted.key) for ref in refs)

    def once(self, chunk: int, make: Callable[[], T]) -> T:
        """Made once for each `state`."""
        run, place = self._find(chunk)
        first = self._version.manifest.shards[run.start]
        return self._version.derived(first, f"{self._mode} from {place}", self.state(chunk), make)
