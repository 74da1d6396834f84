"""k-means and nearest centroids, in torch, on whichever device holds the vectors.

Most of the work is many small problems, one for each token id (the idea is from the Tachiom paper, SIGIR
2026).
"""

import importlib.util
import sys
import warnings

import numpy as np
import torch

from lateshard.indexing.core.ragged import offsets_of, spread
from lateshard.indexing.modes.maxsim.assigning import assign
from lateshard.indexing.modes.maxsim.assigning_on_gpu import assign_in_blocks
from lateshard.indexing.modes.maxsim.fixed_point import ROW_ZERO

_LARGE_PROBLEM = 4_000_000  # vectors x centroids, above which faiss repays its import
_SCORES_AT_ONCE = 1 << 22
_MEMBERS_EACH = 128
"""More vectors than this for each centroid of a group barely move them."""


def is_gpu(device: torch.device | str) -> bool:
    return torch.device(device).type != "cpu"


def as_tensor(array: np.ndarray) -> torch.Tensor:
    """Shares the array's memory, to be read only. torch warns of mapped files because it cannot enforce that."""
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        return torch.from_numpy(array)


def nearest_in_group(
    vectors: torch.Tensor,
    groups: torch.Tensor,
    centroids: torch.Tensor,
    centroid_groups: torch.Tensor,
    scales: torch.Tensor | None = None,
) -> tuple[torch.Tensor, torch.Tensor]:
    """For each vector, the nearest centroid of its own group, and `v . c - |c|^2 / 2`: larger is nearer.

    The second is minus infinity where the group has no centroid. With `scales`, centroids are stored rows.
    """
    if is_gpu(vectors.device) and len(centroids) and len(vectors):
        floats = centroids if scales is None else from_stored(centroids, scales)
        return assign_in_blocks(vectors, groups, floats, centroid_groups)
    zero, scales = (0, torch.ones(len(centroids))) if scales is None else (ROW_ZERO, scales)
    arrays = (
        each.cpu().contiguous().numpy() for each in (vectors, groups, centroids, scales, centroid_groups)
    )
    members, member_groups, rows, factors, row_groups = arrays
    sides = (
        members,
        member_groups,
        member_groups.argsort(),
        rows,
        zero,
        factors,
        row_groups,
        row_groups.argsort(),
    )
    best, nearness = assign(*sides)
    return torch.from_numpy(best).to(vectors.device), torch.from_numpy(nearness).to(vectors.device)


def from_stored(rows: torch.Tensor, scales: torch.Tensor) -> torch.Tensor:
    return rows.float().sub_(ROW_ZERO).mul_(scales[:, None])


def nearest(vectors: torch.Tensor, centroids: torch.Tensor, count: int = 1) -> torch.Tensor:
    """Each vector's `count` nearest centroids, nearest first."""
    offsets = -0.5 * centroids.square().sum(1)
    tiles = vectors.split(_SCORES_AT_ONCE // len(centroids) + 1)
    # One buffer serves every tile. glibc may fail to reuse a freed one, and then keeps gigabytes for good.
    scores, count = vectors.new_empty(len(tiles[0]), len(centroids)), min(count, len(centroids))
    each = (torch.addmm(offsets, tile, centroids.T, out=scores[: len(tile)]) for tile in tiles)
    return torch.cat([own.topk(count).indices for own in each])


def kmeans_by_group(
    vectors: torch.Tensor, groups: np.ndarray, sizes: np.ndarray, rounds: int = 5
) -> tuple[torch.Tensor, np.ndarray]:
    """Up to `sizes[g]` centroids for the vectors of each group `g`, and each centroid's group."""
    counts = np.bincount(groups, minlength=len(sizes))
    sizes = np.minimum(sizes, counts)
    shuffled = np.random.default_rng(0).permutation(len(groups))
    by_group = shuffled[np.argsort(groups[shuffled], kind="stable")]
    kept = np.minimum(counts, _MEMBERS_EACH * sizes)
    chosen = by_group[spread(offsets_of(counts)[:-1], kept)]
    vectors = vectors.index_select(0, torch.from_numpy(chosen).to(vectors.device))
    vector_groups = torch.from_numpy(groups[chosen]).to(vectors.device)

    seeds = torch.from_numpy(spread(offsets_of(kept)[:-1], sizes))
    centroids, centroid_groups = vectors[seeds], vector_groups[seeds]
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
    trainer = faiss.Kmeans(vectors.shape[1], size, niter=6, seed=0, gpu=vectors.is_cuda, **limits)
    trainer.train(vectors.cpu().numpy())
    return torch.from_numpy(trainer.centroids).to(vectors.device)


def _faiss_runs_on(device: torch.device) -> bool:
    # On macOS, faiss and torch each bring an OpenMP runtime, and the two can crash one process.
    if sys.platform == "darwin" or importlib.util.find_spec("faiss") is None:
        return False
    import faiss

    return not is_gpu(device) or faiss.get_num_gpus() > 0
