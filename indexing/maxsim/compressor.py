"""Turning token vectors into codes, on whichever device holds them. `codes.py` describes the result."""

import numpy as np
import torch

from lateshard.indexing.maxsim.clustering import as_tensor, best_device, nearest, nearest_in_group
from lateshard.indexing.maxsim.codebook import NO_TOKEN, Codebook
from lateshard.indexing.maxsim.fixed_point import BLOCK, ROW_ZERO, residual_gain, residual_levels
from lateshard.indexing.ragged import Ragged

_PARENTS_TRIED = 4
_VECTORS_AT_ONCE = 1 << 15
ALONG_WEIGHT = 8.0
"""How much more an error along a vector costs than one across it. The query vectors that a vector is the
best match for point its way, so that is where errors change scores (as in ScaNN: Guo et al., 2020)."""


class Compressor:
    def __init__(self, codebook: Codebook, bits: int) -> None:
        self._bits = bits
        self._device = device = best_device()
        self._book = {name: as_tensor(array).to(device) for name, array in codebook.arrays().items()}
        self._levels = torch.tensor(residual_levels(bits, codebook.width), device=device)
        self._gain = residual_gain(codebook.width)

    def _centroids(self, numbers: torch.Tensor) -> torch.Tensor:
        return (self._book["centroids"][numbers].float() - ROW_ZERO) * self._book["scales"][numbers, None]

    def _nearest(
        self, stored: torch.Tensor, groups: torch.Tensor, centroid_groups: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        wanted = torch.isin(centroid_groups, groups.unique())
        wanted[0] = True  # Gives a vector whose group has no centroid something to point at.
        numbers = wanted.nonzero()[:, 0]
        best, nearness = nearest_in_group(stored, groups, self._centroids(numbers), centroid_groups[numbers])
        return numbers[best], nearness

    def _nearest_through_parents(self, stored: torch.Tensor) -> torch.Tensor:
        parents = (self._book["parents"].float() - ROW_ZERO) * self._book["parent_scales"][:, None]
        tried = nearest(stored, parents, _PARENTS_TRIED)
        found = [self._nearest(stored, parent, self._book["parent_of"].long()) for parent in tried.T]
        numbers, nearness = (torch.stack(column) for column in zip(*found, strict=True))
        return numbers.gather(0, nearness.argmax(0, keepdim=True))[0]

    def _assign(self, stored: torch.Tensor, token_ids: torch.Tensor) -> torch.Tensor:
        own_token = token_ids.masked_fill(token_ids == NO_TOKEN, NO_TOKEN - 1)  # NO_TOKEN is not a group.
        numbers, nearness = self._nearest(stored, own_token, self._book["tokens"])
        strangers = nearness.isinf()
        if strangers.any():
            numbers[strangers] = self._nearest_through_parents(stored[strangers])
        return numbers

    def _pack(self, levels: torch.Tensor) -> torch.Tensor:
        planes = levels.to(torch.uint8).view(len(levels), -1, 8 // self._bits, BLOCK * self._bits // 8)
        shifts = torch.arange(0, 8, self._bits, dtype=torch.uint8, device=self._device)
        return (planes << shifts[:, None]).sum(2, dtype=torch.uint8).flatten(1)

    def _compress(self, vectors: torch.Tensor, token_ids: torch.Tensor) -> dict[str, torch.Tensor]:
        stored = (vectors.to(self._device, torch.float32) - self._book["mean"]) @ self._book["basis"]
        numbers = self._assign(stored, token_ids.to(self._device))
        residuals = stored - self._centroids(numbers)

        size = residuals.norm(dim=1, keepdim=True)
        in_levels = residuals / size.clamp(min=1e-30) * (self._gain * stored.shape[1] ** 0.5)
        levels = torch.bucketize(in_levels, (self._levels[1:] + self._levels[:-1]) / 2)
        values = self._levels[levels]

        # The scale that minimises |error|^2 + ALONG_WEIGHT * (error . direction)^2.
        direction = torch.nn.functional.normalize(stored, dim=1, eps=1e-30)
        values_along, residuals_along = (values * direction).sum(1), (residuals * direction).sum(1)
        agreement = (values * residuals).sum(1) + ALONG_WEIGHT * values_along * residuals_along
        scales = agreement / (values.square().sum(1) + ALONG_WEIGHT * values_along.square())
        return {
            "centroids": numbers.int(),
            "scales": scales.clamp(min=0).bfloat16().view(torch.uint16),
            "residuals": self._pack(levels),
        }

    def compress(self, vectors: torch.Tensor, token_ids: torch.Tensor) -> dict[str, np.ndarray]:
        """The columns of `codes.py`, a row for each vector. Only these leave the device."""
        batches = zip(vectors.split(_VECTORS_AT_ONCE), token_ids.split(_VECTORS_AT_ONCE), strict=True)
        parts = [self._compress(*batch) for batch in batches]
        return {name: np.concatenate([part[name].cpu().numpy() for part in parts]) for name in parts[0]}

    def compress_rows(self, rows: Ragged) -> Ragged:
        """Codes for rows of `vectors` and `token_ids`."""
        return Ragged(rows.offsets, self.compress(as_tensor(rows["vectors"]), as_tensor(rows["token_ids"])))
