"""On a GPU, each vector's nearest centroid among those of its own group.

Both sides are sorted by group. A block of vectors then needs only a run of the centroids, and runs are cut into
equal blocks, so that one product scores thousands of them.
"""

import torch

_BLOCK = 128
_BLOCKS_AT_ONCE = 2048


def _blocks(groups: torch.Tensor, centroid_groups: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Which sorted vectors and centroids each block compares, as two arrays [blocks, _BLOCK]."""
    starts = torch.arange(0, len(groups), _BLOCK, device=groups.device)
    lasts = (starts + _BLOCK).clamp(max=len(groups)) - 1
    lows = torch.searchsorted(centroid_groups, groups[starts])
    counts = (torch.searchsorted(centroid_groups, groups[lasts], right=True) - lows + _BLOCK - 1) // _BLOCK
    tiles = torch.repeat_interleave(counts)  # The only wait for the device.
    within = torch.arange(len(tiles), device=tiles.device) - (counts.cumsum(0) - counts)[tiles]
    lanes = torch.arange(_BLOCK, device=tiles.device)
    rows = (starts[tiles, None] + lanes).clamp(max=len(groups) - 1)
    return rows, ((lows[tiles] + within * _BLOCK)[:, None] + lanes).clamp(max=len(centroid_groups) - 1)


def assign_in_blocks(
    vectors: torch.Tensor, groups: torch.Tensor, centroids: torch.Tensor, centroid_groups: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    """As `clustering.nearest_in_group`. Of equals, the first wins."""
    groups, order = torch.sort(groups, stable=True)
    centroid_groups, centroid_order = torch.sort(centroid_groups, stable=True)
    centroids = centroids[centroid_order]
    offsets = -0.5 * centroids.square().sum(1)

    def peaks_of(rows: torch.Tensor, columns: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        scores = torch.baddbmm(offsets[columns][:, None], vectors[order[rows]], centroids[columns].mT)
        scores.masked_fill_(groups[rows][:, :, None] != centroid_groups[columns][:, None], -torch.inf)
        peaks, lanes = scores.max(2)
        return peaks.flatten(), columns.gather(1, lanes).flatten()

    rows, columns = _blocks(groups, centroid_groups)
    parts = map(peaks_of, rows.split(_BLOCKS_AT_ONCE), columns.split(_BLOCKS_AT_ONCE))
    peaks, found = (torch.cat(column) for column in zip(*parts, strict=True))

    places = order[rows.flatten()]
    nearness = peaks.new_full(order.shape, -torch.inf).scatter_reduce_(0, places, peaks, "amax")
    winners = found.where(peaks == nearness[places], len(centroids) - 1)
    best = torch.zeros_like(order).scatter_reduce_(0, places, winners, "amin", include_self=False)
    return centroid_order[best], nearness
