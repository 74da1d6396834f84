"""Training a codebook in steps that workers can share: measure, plan, train parts, assemble."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from lateshard.indexing.core.ragged import Ragged, offsets_of
from lateshard.indexing.core.vectors import NO_TOKEN
from lateshard.indexing.modes.maxsim.clustering import (
    as_tensor,
    kmeans,
    kmeans_by_group,
    nearest,
    nearest_in_group,
)
from lateshard.indexing.modes.maxsim.codebook import MAX_CENTROIDS, MOST_SUBCENTROIDS, Codebook
from lateshard.indexing.modes.maxsim.fixed_point import padded
from lateshard.indexing.modes.maxsim.integers import to_rows

DENSITY = 1 / 3
"""A token seen n times gets about DENSITY * sqrt(n) centroids."""
OUTLYING = np.array([0.85, 0.42])
"""An outlier's squared distance from its centroid is over this share of the sample's variance: the first with a
token id, and the second with none, where nothing else gives a rare word a centroid of its own."""
UNUSUAL = 1.5
"""It is also over this many times the sample's mean. Vectors with no structure would otherwise all be outliers."""
LIST_VECTORS = 140
"""A subcentroid stands for about this many of the corpus's vectors."""
SPLIT_FROM = 1 << 22
"""A corpus with fewer vectors has short lists already, and gets no subcentroids."""
_LEAST_MEMBERS = 6
"""Of the sample's vectors, for each subcentroid."""
_UNTOKENED_DENSITY = 16
_CHILDREN = 16
_MAX_PARENTS = 4096
_AT_ONCE = 1 << 13
_MEASURED = 1 << 14


@dataclass(frozen=True)
class Moments:
    """What planning needs to know of some vectors, in a size that does not grow with them."""

    count: int
    mean: np.ndarray
    second: np.ndarray
    tokens: np.ndarray
    token_counts: np.ndarray


@dataclass(frozen=True)
class Blueprint:
    mean: np.ndarray
    basis: np.ndarray
    query_basis: np.ndarray
    tokens: np.ndarray
    """Ascending. Other token ids count as NO_TOKEN."""
    sizes: np.ndarray
    untokened_size: int
    members: float
    """How many of the sample's vectors make one subcentroid."""


@dataclass(frozen=True)
class Clusters:
    centroids: np.ndarray
    tokens: np.ndarray
    subcentroids: Ragged
    """The `rows` and `scales` of each centroid's."""
    count: int
    variance: float
    error: float
    """The mean squared distance of its `count` vectors from the corpus's mean, and from their centroids."""


def measure(vectors: np.ndarray, token_ids: np.ndarray) -> Moments:
    some = vectors[:: len(vectors) // _MEASURED + 1].astype(np.float64)
    tokens, counts = np.unique(token_ids, return_counts=True)
    return Moments(len(vectors), some.mean(0), some.T @ some / len(some), tokens, counts)


def _bases(mean: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A fixed rotation, which makes components near Gaussian, after a stretch along the mean.

    Where vectors crowd round their mean, queries are long in that direction and centred vectors are short.
    Shrinking one side and stretching the other keeps every product, and spends the bits where they count.
    """
    dimensions, length = len(mean), max(float(np.linalg.norm(mean)), 1e-30)
    direction = mean / length
    deviation = max(direction @ second @ direction - length**2, 0.0) ** 0.5
    shrink = float(np.clip((deviation / length) ** 0.5, 0.1, 1.0))
    width = padded(dimensions)
    rotation = np.linalg.qr(np.random.default_rng(0).standard_normal((width, width)))[0][:dimensions]
    along = np.outer(direction, direction @ rotation)
    basis, query_basis = rotation + (1 / shrink - 1) * along, rotation + (shrink - 1) * along
    return basis.astype(np.float32), query_basis.astype(np.float32)


def _allot(
    tokens: np.ndarray, counts: np.ndarray, growth: float, room: int
) -> tuple[np.ndarray, np.ndarray, int]:
    """Share at most `room` centroids: which tokens get their own, how many each, and how many the rest."""
    named = np.flatnonzero(tokens != NO_TOKEN)
    kept = np.sort(named[np.argsort(-counts[named], kind="stable")[: room // 2]])
    rest = int(counts.sum() - counts[kept].sum())
    wanted = np.append(DENSITY * np.sqrt(growth * counts[kept]), _UNTOKENED_DENSITY * (growth * rest) ** 0.5)
    wanted = np.minimum(wanted, np.append(counts[kept], rest) / 4)
    sizes = np.maximum(np.rint(wanted), 1)
    if sizes.sum() > room:
        sizes = 1 + np.floor(wanted * (room - len(wanted)) / wanted.sum())
    return tokens[kept], sizes[:-1].astype(np.int64), int(sizes[-1])


def plan(sample: Sequence[Moments], growth: float = 1.0) -> Blueprint:
    """`growth` is how many times larger the corpus is than the sample."""
    weights = [moments.count for moments in sample]
    mean = np.average([moments.mean for moments in sample], axis=0, weights=weights)
    second = np.average([moments.second for moments in sample], axis=0, weights=weights)
    tokens, where = np.unique(np.concatenate([moments.tokens for moments in sample]), return_inverse=True)
    counts = np.bincount(where, np.concatenate([moments.token_counts for moments in sample]))
    basis, query_basis = _bases(mean, second)
    members = max(LIST_VECTORS / growth, _LEAST_MEMBERS) if growth * sum(weights) >= SPLIT_FROM else np.inf
    allotted = _allot(tokens, counts, growth, MAX_CENTROIDS)
    return Blueprint(mean.astype(np.float32), basis, query_basis, *allotted, members)


def share_of(plan: Blueprint, token_ids: np.ndarray, shares: int) -> np.ndarray:
    """Which of so many workers' `shares` each vector belongs to."""
    return np.where(np.isin(token_ids, plan.tokens), token_ids % shares, 0)


def cluster(plan: Blueprint, vectors: np.ndarray, token_ids: np.ndarray, device: str) -> Clusters:
    """Centroids for some tokens, given all the sample's vectors of those tokens."""
    mean, basis = torch.tensor(plan.mean, device=device), torch.tensor(plan.basis, device=device)
    stored = torch.empty(len(vectors), basis.shape[1], device=device)
    for given, out in zip(as_tensor(vectors).split(_AT_ONCE), stored.split(_AT_ONCE), strict=True):
        torch.matmul(given.to(device).float() - mean, basis, out=out)

    groups, tokens, sizes = np.searchsorted(plan.tokens, token_ids), plan.tokens, plan.sizes
    untokened = ~np.isin(token_ids, plan.tokens)
    if untokened.any():
        # Coarse clusters stand in for the missing token ids.
        rest = stored[torch.from_numpy(untokened)]
        coarse = nearest(rest, kmeans(rest, _parent_count(plan.untokened_size)))[:, 0].cpu().numpy()
        counts = np.bincount(coarse)
        groups[untokened] = len(tokens) + coarse
        tokens = np.append(tokens, np.full(len(counts), NO_TOKEN))
        sizes = np.append(sizes, 1 + counts * (plan.untokened_size - len(counts)) // len(coarse))
    centroids, centroid_groups = kmeans_by_group(stored, groups, sizes)

    stride = 1 if plan.members < np.inf else len(stored) // _MEASURED + 1
    some, own = stored[::stride], torch.tensor(groups[::stride], device=device)
    numbers, nearness = nearest_in_group(some, own, centroids, torch.tensor(centroid_groups, device=device))
    variance = float(some.norm(dim=1).square().mean())
    error = variance - 2 * float(nearness.mean())
    subcentroids = _split(some, numbers.cpu().numpy(), len(centroids), plan.members)
    return Clusters(
        centroids.cpu().numpy(), tokens[centroid_groups], subcentroids, len(stored), variance, error
    )


def _split(vectors: torch.Tensor, numbers: np.ndarray, centroids: int, members: float) -> Ragged:
    """The subcentroids of some centroids, from vectors and the number of each one's centroid."""
    sizes = np.minimum(np.bincount(numbers, minlength=centroids) / members, MOST_SUBCENTROIDS).astype(
        np.int64
    )
    sizes[sizes < 2] = 0
    found, owners = (
        kmeans_by_group(vectors, numbers, sizes, rounds=3) if sizes.any() else (vectors[:0], numbers[:0])
    )
    rows, scales = to_rows(found.cpu().numpy())
    return Ragged(offsets_of(np.bincount(owners, minlength=centroids)), {"rows": rows, "scales": scales})


def _parent_count(centroids: int) -> int:
    return min(-(-centroids // _CHILDREN), _MAX_PARENTS)


def _train_parents(centroids: np.ndarray, device: str) -> dict[str, np.ndarray]:
    children = torch.from_numpy(centroids).to(device)
    parents = kmeans(children, _parent_count(len(children)))
    used, parent_of = nearest(children, parents)[:, 0].unique(return_inverse=True)
    rows, scales = to_rows(parents[used].cpu().numpy())
    return {"parents": rows, "parent_scales": scales, "parent_of": parent_of.cpu().numpy().astype(np.uint16)}


def assemble(plan: Blueprint, parts: Sequence[Clusters], device: str) -> Codebook:
    centroids = np.concatenate([part.centroids for part in parts])
    tokens = np.concatenate([part.tokens for part in parts]).astype(np.int64)
    tree = _train_parents(centroids, device)
    order = np.argsort(tree["parent_of"], kind="stable")  # A search reads a parent's children together.
    tree["parent_of"] = tree["parent_of"][order]
    fits, counts = [(part.variance, part.error) for part in parts], [part.count for part in parts]
    variance, error = np.average(fits, axis=0, weights=counts)
    arrays = plan.mean, plan.basis, plan.query_basis, *to_rows(centroids[order]), tokens[order]
    limits = np.maximum(OUTLYING * variance, UNUSUAL * error).astype(np.float32)
    split = Ragged.concat([part.subcentroids for part in parts]).take(order)
    tree |= {"subcentroids": split["rows"], "subcentroid_scales": split["scales"]}
    return Codebook(*arrays, **tree, subcentroid_offsets=split.offsets.astype(np.uint32), error_limits=limits)
