"""Turning token vectors into codes, on whichever device holds them. `codes.py` describes the result."""

import logging

import numpy as np
import torch

from lateshard.indexing.encoders.memory import is_out_of_memory
from lateshard.indexing.errors import ModelError
from lateshard.indexing.maxsim.clustering import as_tensor, best_device, is_gpu, nearest, nearest_in_group
from lateshard.indexing.maxsim.codebook import NO_TOKEN, Codebook
from lateshard.indexing.maxsim.fixed_point import BLOCK, ROW_ZERO, residual_gain, residual_levels
from lateshard.indexing.ragged import Ragged

log = logging.getLogger("lateshard.maxsim")

_PARENTS_TRIED = 4
_LEAST_EXPLAINED = 0.1
"""A vector that its own token's centroids explain less of than this tries the others too, so that token ids
which mean nothing cannot hide a document."""
_CPU_VECTORS_AT_ONCE = 1 << 15
_GPU_VECTORS_AT_ONCE = 1 << 17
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
        self._at_once = _GPU_VECTORS_AT_ONCE if is_gpu(device) else _CPU_VECTORS_AT_ONCE

    def _centroids(self, numbers: torch.Tensor | slice) -> torch.Tensor:
        return (self._book["centroids"][numbers].float() - ROW_ZERO) * self._book["scales"][numbers, None]

    def _nearest(
        self, stored: torch.Tensor, groups: torch.Tensor, centroid_groups: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        if is_gpu(self._device):  # Picking out the centroids would cost more, in waits, than it saves.
            return nearest_in_group(stored, groups, self._centroids(slice(None)), centroid_groups)
        wanted = torch.isin(centroid_groups, groups.unique())
        wanted[0] = True  # Gives a vector whose group has no centroid something to point at.
        numbers = wanted.nonzero()[:, 0]
        best, nearness = nearest_in_group(stored, groups, self._centroids(numbers), centroid_groups[numbers])
        return numbers[best], nearness

    def _nearest_through_parents(self, stored: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        parents = (self._book["parents"].float() - ROW_ZERO) * self._book["parent_scales"][:, None]
        tried = nearest(stored, parents, _PARENTS_TRIED)
        # A GPU tries all the parents in one go.
        turns = tried.T.split(_PARENTS_TRIED if is_gpu(self._device) else 1)
        parent_of = self._book["parent_of"].long()
        found = [self._nearest(stored.repeat(len(turn), 1), turn.flatten(), parent_of) for turn in turns]
        numbers, nearness = (torch.cat(column).view(-1, len(stored)) for column in zip(*found, strict=True))
        best = nearness.argmax(0, keepdim=True)
        return numbers.gather(0, best)[0], nearness.gather(0, best)[0]

    def _assign(self, stored: torch.Tensor, token_ids: torch.Tensor) -> torch.Tensor:
        own_token = token_ids.masked_fill(token_ids == NO_TOKEN, NO_TOKEN - 1)  # NO_TOKEN is not a group.
        numbers, nearness = self._nearest(stored, own_token, self._book["tokens"])
        # Twice the nearness is how much of a vector's squared length its centroid accounts for.
        strangers = (2 * nearness < _LEAST_EXPLAINED * stored.square().sum(1)).nonzero()[:, 0]
        if len(strangers):
            others, their_nearness = self._nearest_through_parents(stored[strangers])
            numbers[strangers] = numbers[strangers].where(nearness[strangers] > their_nearness, others)
        return numbers

    def _pack(self, levels: torch.Tensor) -> torch.Tensor:
        planes = levels.to(torch.uint8).view(len(levels), -1, 8 // self._bits, BLOCK * self._bits // 8)
        shifts = torch.arange(0, 8, self._bits, dtype=torch.uint8, device=self._device)
        return (planes << shifts[:, None]).sum(2, dtype=torch.uint8).flatten(1)

    def _compress(self, vectors: torch.Tensor, token_ids: torch.Tensor) -> dict[str, torch.Tensor]:
        stored = (vectors.to(self._device).float() - self._book["mean"]) @ self._book["basis"]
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
        scales = agreement / (values.square().sum(1) + ALONG_WEIGHT * values_along.square()).clamp(min=1)
        return {
            "centroids": numbers.int(),
            "scales": scales.clamp(min=0).bfloat16().view(torch.uint16),
            "residuals": self._pack(levels),
        }

    def compress(self, vectors: torch.Tensor, token_ids: torch.Tensor) -> dict[str, np.ndarray]:
        """The columns of `codes.py`, a row for each vector. Only these leave the device."""
        parts: list[dict[str, np.ndarray]] = []
        done = 0
        while done < len(vectors) or not parts:
            batch = slice(done, done + self._at_once)
            try:
                columns = self._compress(vectors[batch], token_ids[batch])
            except (MemoryError, RuntimeError) as error:
                self._shrink(error, len(vectors[batch]))
                continue
            parts.append({name: values.cpu().numpy() for name, values in columns.items()})
            done = batch.stop
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

    def _shrink(self, error: Exception, count: int) -> None:
        if not is_out_of_memory(error):
            raise error
        if count <= 1:
            raise ModelError("There is not enough memory to compress vectors. Use fewer workers.") from error
        self._at_once = count // 2
        log.warning("Out of memory: going on compressing %d vectors at a time", self._at_once)

    def compress_rows(self, rows: Ragged) -> Ragged:
        """Codes for rows of `vectors` and `token_ids`."""
        return Ragged(rows.offsets, self.compress(as_tensor(rows["vectors"]), as_tensor(rows["token_ids"])))
