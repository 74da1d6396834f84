"""Token pooling: a chunk's similar vectors become one (Clavié, Chaffin and Adams, 2024)."""

from itertools import pairwise

import numpy as np

from lateshard.indexing.core.ragged import Ragged, offsets_of

_WINDOW = 1024
"""Clustering takes time and memory in the square of its vectors, so a longer chunk is pooled in parts."""


def _clusters(vectors: np.ndarray, count: int) -> np.ndarray:
    """Each vector's cluster by Ward's method, numbered from 0. Repeated vectors may leave fewer than `count`."""
    from scipy.cluster.hierarchy import fcluster, linkage
    from scipy.spatial.distance import squareform

    if len(vectors) < 2:
        return np.zeros(len(vectors), np.int64)
    products = vectors @ vectors.T
    squares = products.diagonal()[:, None] + products.diagonal() - 2 * products
    distances = np.sqrt(np.maximum(squareform(squares, checks=False), 0))
    return fcluster(linkage(distances, "ward"), count, "maxclust") - 1


def _pool_window(vectors: np.ndarray, factor: int) -> tuple[np.ndarray, np.ndarray]:
    """Each cluster's mean, as long as its members are, and the place of the member most like it, ascending."""
    clusters = _clusters(vectors, -(-len(vectors) // factor))
    members = np.arange(clusters.max() + 1)[:, None] == clusters
    shares = members / members.sum(axis=1, keepdims=True, dtype=np.float32)
    means, lengths = shares @ vectors, shares @ np.linalg.norm(vectors, axis=1)
    means *= (lengths / np.maximum(np.linalg.norm(means, axis=1), 1e-20))[:, None]
    places = np.where(members, means @ vectors.T, -np.inf).argmax(axis=1)
    return means[places.argsort()], np.sort(places)


def pool(rows: Ragged, factor: int) -> Ragged:
    """Rows of `vectors` and `token_ids`, with about one in `factor` left.

    A new column, `places`, says which of its chunk's tokens each vector stands for. It has that token's id.
    """
    if factor == 1:
        return rows
    vectors, positions, places, lengths = [rows["vectors"][:0]], [], [], []
    for start, end in pairwise(rows.offsets.tolist()):
        kept = []
        for first in range(start, end, _WINDOW):
            window = rows["vectors"][first : min(first + _WINDOW, end)]
            means, chosen = _pool_window(window.astype(np.float32), factor)
            vectors.append(means.astype(window.dtype))
            kept += (first + chosen).tolist()
        positions += kept
        places += [position - start for position in kept]
        lengths.append(len(kept))
    columns = {"vectors": np.concatenate(vectors), "token_ids": rows["token_ids"][positions]}
    return Ragged(offsets_of(lengths), {**columns, "places": np.array(places, np.uint32)})
