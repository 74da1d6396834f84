"""k-means and nearest centroids, in torch, on whichever device holds the vectors.

Most of the work is many small problems, one for each token id (the idea is from the Tachiom paper, SIGIR
2026). Sorting by group lets one small matrix product serve several groups at once.
"""

import importlib.util
import sys
import warnings

import numpy as np
import torch

from lateshard.indexing.ragged import offsets_of, spread

_LARGE_PROBLEM = 4_000_000  # vectors x centroids, above which faiss repays its import
_SCORES_AT_ONCE = 1 << 22


def best_device() -> str:
    return "cuda" if torch.cuda.is_available() else "cpu"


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
    if len(centroids) == 0:
        return best, nearness
    groups, order = torch.sort(groups, stable=True)
    centroid_groups, centroid_order = torch.sort(centroid_groups, stable=True)
    centroids = centroids[centroid_order]
    offsets = -0.5 * centroids.square().sum(1)

    tile = 256 if vectors.device.type == "cpu" else 8192
    starts = torch.arange(0, len(vectors), tile, device=vectors.device)
    lasts = (starts + tile).clamp(max=len(vectors)) - 1
    lows = torch.searchsorted(centroid_groups, groups[starts])
    highs = torch.searchsorted(centroid_groups, groups[lasts], right=True)
    for start, low, high in torch.stack([starts, lows, highs], 1).tolist():
        if low == high:
            continue
        rows = order[start : start + tile]
        scores = torch.addmm(offsets[low:high], vectors[rows], centroids[low:high].T)
        scores.masked_fill_(groups[start : start + tile, None] != centroid_groups[low:high], -torch.inf)
        nearness[rows], columns = scores.max(1)
        best[rows] = columns + low
    return centroid_order[best], nearness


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
        sums = torch.zeros_like(centroids).index_add_(0, members, vectors)
        used = population > 0  # Equal seeds leave all but one of them empty.
        centroids, centroid_groups = sums[used] / population[used, None], centroid_groups[used]
    return centroids, centroid_groups.cpu().numpy()


def kmeans(vectors: torch.Tensor, size: int) -> torch.Tensor:
    """Up to `size` centroids for all the vectors."""
    # On macOS, faiss and torch each bring an OpenMP runtime, and the two can crash one process.
    have_faiss = sys.platform != "darwin" and importlib.util.find_spec("faiss") is not None
    if len(vectors) * size < _LARGE_PROBLEM or not have_faiss:
        return kmeans_by_group(vectors, np.zeros(len(vectors), np.int64), np.array([size]), rounds=8)[0]

    import faiss

    faiss.omp_set_num_threads(torch.get_num_threads())
    limits = {"min_points_per_centroid": 1, "max_points_per_centroid": 64}
    trainer = faiss.Kmeans(vectors.shape[1], size, niter=8, seed=0, gpu=faiss.get_num_gpus() > 0, **limits)
    trainer.train(vectors.cpu().numpy())
    return torch.from_numpy(trainer.centroids).to(vectors.device)
