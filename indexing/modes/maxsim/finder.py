"""For a write: vectors' nearest centroids and subcentroids, in a time that does not grow with the codebook."""

from collections.abc import Callable, Sequence

import numpy as np
import torch

from lateshard.indexing.core.ragged import spread
from lateshard.indexing.modes.maxsim.centroids import Centroids, Grouping
from lateshard.indexing.modes.maxsim.clustering import as_tensor, from_stored, nearest_in_group
from lateshard.indexing.modes.maxsim.codebook import Codebook
from lateshard.indexing.modes.maxsim.codes import Added


class _Part:
    def __init__(self, centroids: Centroids, first: int, device: str) -> None:
        self.centroids = centroids
        self.first = first
        self.end = first + len(centroids)
        self.rows, self.scales = (as_tensor(array).to(device) for array in (centroids.rows, centroids.scales))


class Finder:
    """Centroids are numbered through three parts: the codebook's, those of earlier writes, and this write's."""

    def __init__(self, codebook: Codebook, earlier: Sequence[Centroids], device: str) -> None:
        self._codebook = codebook
        self._device = device
        none = codebook.trained.take(slice(0))
        self._parts = [_Part(codebook.trained, 0, device)]
        for centroids in (Centroids.concat([none, *earlier]), none):
            self._parts.append(_Part(centroids, self._parts[-1].end, device))

    def add(self, centroids: Centroids) -> int:
        """Gives the number of the first."""
        own = self._parts[-1]
        self._parts[-1] = _Part(Centroids.concat([own.centroids, centroids]), own.first, self._device)
        return own.end

    def added(self, numbers: np.ndarray) -> tuple[np.ndarray, Added | None]:
        """The added centroids among some numbers, and the numbers as they are if only those are kept."""
        first = len(self._codebook)
        places = np.flatnonzero(numbers >= first)
        used, numbers = np.unique(numbers[places]), numbers.astype(np.uint32)
        numbers[places] = first + used.searchsorted(numbers[places])
        taken = [
            part.centroids.take(used[(part.first <= used) & (used < part.end)] - part.first)
            for part in self._parts
        ]
        return numbers, Added(first, Centroids.concat(taken)) if len(used) else None

    def nearest(
        self, stored: torch.Tensor, groups: torch.Tensor, grouping: Callable[[Centroids], Grouping]
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """As `nearest_in_group`."""
        wanted, best = groups.unique().cpu().numpy(), torch.zeros_like(groups)
        nearness = torch.full((len(groups),), -torch.inf, device=self._device)
        for part in self._parts:
            own, numbers = (
                torch.from_numpy(each).to(self._device) for each in grouping(part.centroids).of(wanted)
            )
            if len(numbers):
                rows, scales = part.rows.index_select(0, numbers), part.scales[numbers]
                places, theirs = nearest_in_group(stored, groups, rows, own, scales)
                best, nearness = (
                    best.where(nearness >= theirs, part.first + numbers[places]),
                    nearness.maximum(theirs),
                )
        return best, nearness

    def vectors(self, numbers: torch.Tensor) -> torch.Tensor:
        trained, *added = self._parts
        own = numbers.clamp(max=trained.end - 1)
        vectors = from_stored(trained.rows.index_select(0, own), trained.scales[own])
        for part in filter(lambda part: part.end > part.first, added):
            places = ((part.first <= numbers) & (numbers < part.end)).nonzero()[:, 0]
            own = numbers[places] - part.first
            vectors[places] = from_stored(part.rows[own], part.scales[own])
        return vectors

    def subcentroids(self, stored: torch.Tensor, numbers: torch.Tensor) -> torch.Tensor:
        """As `Codes` has them. They may be too many for a GPU, so only those that are needed go there."""
        codebook, offsets = self._codebook, self._codebook.subcentroid_offsets
        used = (
            numbers[numbers < len(codebook)].unique().cpu().numpy() if offsets[-1] else np.zeros(0, np.int64)
        )
        starts, counts = offsets[used].astype(np.int64), (offsets[used + 1] - offsets[used]).astype(np.int64)
        if not counts.any():
            return torch.zeros(len(numbers), dtype=torch.uint8)
        places, ranks = spread(starts, counts), spread(np.ones_like(starts), counts).astype(np.uint8)
        arrays = (
            codebook.subcentroids.take(places, 0),
            np.repeat(used, counts),
            codebook.subcentroid_scales[places],
        )
        found, nearness = nearest_in_group(
            stored, numbers, *(torch.from_numpy(each).to(self._device) for each in arrays)
        )
        return torch.from_numpy(ranks).to(self._device)[found] * (nearness > -torch.inf)
