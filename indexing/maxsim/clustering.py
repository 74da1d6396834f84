"""k-means and nearest centroids, in torch, on whichever device holds the vectors.

Most of the work is many small problems, one for each token id (the idea is from the Tachiom paper, SIGIR
2026). Sorting by group lets one small matrix product serve several groups at once.
"""

import importlib.util
import sys
import warnings
from dataclasses import dataclass
from itertools import starmap

import numpy as np
import torch

from lateshard.indexing.ragged import offsets_of, spread

_LARGE_PROBLEM = 4_000_000  # vectors x centroids, above which faiss repays its import
_SCORES_AT_ONCE = 1 << 22
_TILE = 256
_BLOCK = 128
_BLOCKS_AT_ONCE = 2048


def best_device() -> str:
    return "cuda" if torch.cuda.is_available() else "cpu"


def is_gpu(device: torch.device | str) -> bool:
    return torch.device(device).type != "cpu"


def as_tensor(array: np.ndarray) -> torch.Tensor:
    """Shares the array's memory, to be read only. torch warns of mapped files because it cannot enforce that."""
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        return torch.from_numpy(array)


def nearest_in_group(
    vectors: torch.Tensor, groups: torch.Tensor, centroids: torch.Tensor, centroid_groups: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    """For each vector, the nearest centroid of its own group, and `v . c - |c|^2 / 2`: larger is nearer.

    The second is minus infinity where the group has no centroid.
    """
    best = torch.zeros(len(vectors), dtype=torch.int64, device=vectors.device)
    nearness = torch.full((len(vectors),), -torch.inf, device=vectors.device)
    if len(centroids) == 0 or len(vectors) == 0:
        return best, nearness
    groups, order = torch.sort(groups, stable=True)
    centroid_groups, centroid_order = torch.sort(centroid_groups, stable=True)
    centroids = centroids[centroid_order]
    tiles = _Tiles(vectors, order, groups, centroids, centroid_groups, -0.5 * centroids.square().sum(1))
    best[order], nearness[order] = tiles.together() if is_gpu(vectors.device) else tiles.in_turn()
    return centroid_order[best], nearness


@dataclass(frozen=True)
class _Tiles:
    """Runs of vectors in the order of their groups, each to be compared with a run of the sorted centroids.

    Both ways give the nearest centroids and their nearness in that order. Of equals, the first wins.
    """

    vectors: torch.Tensor
    order: torch.Tensor
    groups: torch.Tensor
    centroids: torch.Tensor
    centroid_groups: torch.Tensor
    offsets: torch.Tensor

    def _runs(self, size: int) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        starts = torch.arange(0, len(self.order), size, device=self.order.device)
        lasts = (starts + size).clamp(max=len(self.order)) - 1
        lows = torch.searchsorted(self.centroid_groups, self.groups[starts])
        return starts, lows, torch.searchsorted(self.centroid_groups, self.groups[lasts], right=True)

    def in_turn(self) -> tuple[torch.Tensor, torch.Tensor]:
        """A product for each tile, which stays in a CPU's cache."""
        best, nearness = torch.zeros_like(self.order), self.offsets.new_full(self.order.shape, -torch.inf)
        for start, low, high in torch.stack(self._runs(_TILE), 1).tolist():
            if low == high:
                continue
            rows, run = slice(start, start + _TILE), slice(low, high)
            scores = torch.addmm(self.offsets[run], self.vectors[self.order[rows]], self.centroids[run].T)
            scores.masked_fill_(self.groups[rows, None] != self.centroid_groups[run], -torch.inf)
            nearness[rows], columns = scores.max(1)
            best[rows] = columns + low
        return best, nearness

    def together(self) -> tuple[torch.Tensor, torch.Tensor]:
        """Runs are cut into equal blocks, so that a GPU scores thousands of them in one product."""
        starts, lows, highs = self._runs(_BLOCK)
        counts = (highs - lows + _BLOCK - 1) // _BLOCK
        tiles = torch.repeat_interleave(counts)  # The only wait for the device.
        within = torch.arange(len(tiles), device=tiles.device) - (counts.cumsum(0) - counts)[tiles]
        lanes = torch.arange(_BLOCK, device=tiles.device)
        rows = (starts[tiles, None] + lanes).clamp(max=len(self.order) - 1)
        columns = ((lows[tiles] + within * _BLOCK)[:, None] + lanes).clamp(max=len(self.centroids) - 1)
        blocks = zip(rows.split(_BLOCKS_AT_ONCE), columns.split(_BLOCKS_AT_ONCE), strict=True)
        peaks, found = (torch.cat(parts) for parts in zip(*starmap(self._blocks, blocks), strict=True))

        rows = rows.flatten()
        nearness = peaks.new_full(self.order.shape, -torch.inf).scatter_reduce_(0, rows, peaks, "amax")
        winners = found.where(peaks == nearness[rows], len(self.centroids) - 1)
        return torch.zeros_like(self.order).scatter_reduce_(
            0, rows, winners, "amin", include_self=False
        ), nearness

    def _blocks(self, rows: torch.Tensor, columns: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        scores = torch.baddbmm(
            self.offsets[columns][:, None], self.vectors[self.order[rows]], self.centroids[columns].mT
        )
        scores.masked_fill_(
            self.groups[rows][:, :, None] != self.centroid_groups[columns][:, None], -torch.inf
        )
        peaks, lanes = scores.max(2)
        return peaks.flatten(), columns.gather(1, lanes).flatten()


def nearest(vectors: torch.Tensor, centroids: torch.Tensor, count: int = 1) -> torch.Tensor:
    """Each vector's `count` nearest centroids, nearest first."""
    offsets = -0.5 * centroids.square().sum(1)
    tiles = vectors.split(_SCORES_AT_ONCE // len(centroids) + 1)
    count = min(count, len(centroids))
    return torch.cat([torch.addmm(offsets, tile, centroids.T).topk(count).indices for tile in tiles])


def kmeans_by_group(
    vectors: torch.Tensor, groups: np.ndarray, sizes: np.ndarray, rounds: int = 5
) -> tuple[torch.Tensor, np.ndarray]:
    """Up to `sizes[g]` centroids for the vectors of each group `g`, and each centroid's group."""
    counts = np.bincount(groups, minlength=len(sizes))
    sizes = np.minimum(sizes, counts)
    shuffled = np.random.default_rng(0).permutation(len(groups))
    by_group = shuffled[np.argsort(groups[shuffled], kind="stable")]
    seeds = by_group[spread(offsets_of(counts)[:-1], sizes)]

    centroids = vectors[torch.from_numpy(seeds)]
    vector_groups = torch.from_numpy(groups).to(vectors.device)
    centroid_groups = vector_groups[torch.from_numpy(seeds)]
    for _ in range(rounds):
        members, _ = nearest_in_group(vectors, vector_groups, centroids, centroid_groups)
        population = torch.bincount(members, minlength=len(centroids))
        sums = torch.zeros_like(centroids)
        if is_gpu(vectors.device):  # There, `index_add_` adds in an order that changes from run to run.
            sums.index_put_((members,), vectors, accumulate=True)
        else:
            sums.index_add_(0, members, vectors)
        used = population > 0  # Equal seeds leave all but one of them empty.
        centroids, centroid_groups = sums[used] / population[used, None], centroid_groups[used]
    return centroids, centroid_groups.cpu().numpy()


def kmeans(vectors: torch.Tensor, size: int) -> torch.Tensor:
    """Up to `size` centroids for all the vectors."""
    if len(vectors) * size < _LARGE_PROBLEM or not _faiss_runs_on(vectors.device):
        return kmeans_by_group(vectors, np.zeros(len(vectors), np.int64), np.array([size]), rounds=8)[0]

    import faiss

    faiss.omp_set_num_threads(torch.get_num_threads())
    limits = {"min_points_per_centroid": 1, "max_points_per_centroid": 64}
    trainer = faiss.Kmeans(vectors.shape[1], size, niter=8, seed=0, gpu=vectors.is_cuda, **limits)
    trainer.train(vectors.cpu().numpy())
    return torch.from_numpy(trainer.centroids).to(vectors.device)


def _faiss_runs_on(device: torch.device) -> bool:
    # On macOS, faiss and torch each bring an OpenMP runtime, and the two can crash one process.
    if sys.platform == "darwin" or importlib.util.find_spec("faiss") is None:
        return False
    import faiss

    return not is_gpu(device) or faiss.get_num_gpus() > 0
